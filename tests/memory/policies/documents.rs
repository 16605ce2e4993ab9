//! Every policy that the project shows loads.

use std::fs;
use std::path::{Path, PathBuf};

use throttlex::Policy;
use throttlex::policy::TestFile;

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// The fenced blocks that are marked `throttle` or `throttle-test`, or are plain text that starts a rule.
fn policies_in(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| {
        let (language, text) = block.split_once('\n')?;
        let has_rule = text.lines().any(|line| line.starts_with("rule ") && line.contains('{'));
        (language.starts_with("throttle") || language.trim() == "text" && has_rule).then_some(text)
    })
}

#[test]
fn in_the_readme_and_the_docs() {
    let mut shown = 0;
    for page in files(".", "md").into_iter().chain(files("docs", "md")) {
        for text in policies_in(&fs::read_to_string(&page).unwrap()) {
            text.parse::<TestFile>().unwrap_or_else(|error| panic!("{}: {error}", page.display()));
            shown += 1;
        }
    }
    assert!(shown >= 2, "the policies in the reference were not found");
}

#[test]
fn in_the_examples_and_with_no_warning() {
    let examples = files("examples/policies", "throttle");
    assert!(examples.len() >= 3);
    for path in examples {
        assert_eq!(Policy::from_file(&path).unwrap().warnings(), [], "{}", path.display());
    }
}

/// Rustdoc hides a line that starts with `# `, but a Markdown viewer shows it, and pasted it does not compile.
#[test]
fn rust_blocks_are_doctests_with_no_hidden_lines() {
    for path in files(".", "md").into_iter().chain(files("docs", "md")) {
        let (page, name) = (fs::read_to_string(&path).unwrap(), path.file_name().unwrap().display());
        for block in page.split("```").skip(1).step_by(2).filter(|block| block.starts_with("rust")) {
            assert!(include_str!("../../guides.rs").contains(&format!("/{name}")), "{name} is not tested");
            let hidden = block.lines().find(|line| line.split_whitespace().next() == Some("#"));
            assert_eq!(hidden, None, "in {name}");
        }
    }
}
