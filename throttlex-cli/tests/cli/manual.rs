//! The examples in `docs/cli.md` are what the command prints.

use crate::work_dir::WorkDir;

#[test]
fn the_manual_shows_true_output() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cli.md")).unwrap();
    let blocks = |kind: &'static str| {
        manual.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(kind))
    };
    let dir = WorkDir::new("", "")
        .with("shop.throttle", blocks("throttle\n").next().unwrap())
        .with("shop.test", blocks("throttle-test\n").next().unwrap())
        .with("monday.csv", blocks("csv\n").next().unwrap());
    let mut shown = 0;
    for (call, output) in blocks("console\n$ throttlex ").filter_map(|block| block.split_once('\n')) {
        assert_eq!(dir.run(call).succeeds().out, output, "{call}");
        shown += 1;
    }
    assert_eq!(shown, 6);
}
