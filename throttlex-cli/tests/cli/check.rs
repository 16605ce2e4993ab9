use serde_json::{Value, json};

use crate::work_dir::WorkDir;

#[test]
fn a_good_policy_is_summed_up_with_what_it_needs() {
    let policy = "rule a { when country(ip) == \"DE\"; per user; limit 5/min cost tokens; ban 1h; store eu }";
    WorkDir::new(policy, "")
        .run("check p")
        .succeeds()
        .prints("p: ok, 1 rule\nrule a: 5/min sliding cost tokens; ban 1h; store eu\n")
        .prints("attributes: ip, user, tokens\nfunctions: country\nstores: eu\n");
}

#[test]
fn every_file_is_checked_and_any_bad_one_fails() {
    let dir = WorkDir::new("rule a { limit 1/s }", "").with("bad", "rule a {\n limit 1/s slidng\n}");
    let run = dir.run("check bad absent p").fails(1, "bad:2:12").says("`sliding`").says("cannot read absent");
    run.prints("p: ok");
}

#[test]
fn a_warning_fails_nothing() {
    let policy = "tier pro when has plan\nrule a { limit 1/s, 9/day fixed; tier pro: 5/s }";
    WorkDir::new(policy, "").run("check p").succeeds().says("warning");
}

#[test]
fn a_wrong_call_exits_with_2() {
    let dir = WorkDir::new("rule a { limit 1/s }", "");
    for call in [
        "",
        "check",
        "check p --fix",
        "replay p",
        "replay p t --decisions --against p",
        "explain p user",
        "explain p --name shop",
        "explain p --redis unix:///absent",
        "reset p a",
        "block p a --redis unix:///absent --name shop",
        "block p a --redis unix:///absent --name shop --for 10",
        "block p a --redis unix:///absent --name shop --for 0s",
    ] {
        dir.run(call).fails(2, "--help");
    }
    dir.run("--help").succeeds().prints("replay");
}

#[test]
fn a_closed_pipe_hides_no_bad_file() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let dir = WorkDir::new("rule a { limit 1/s }", "nonsense");
    let mut command = dir.command("check p t");
    assert_eq!(command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code(), Some(1));
}

#[test]
fn an_attribute_that_nothing_supplies_can_fail() {
    let policy = "rule a { when status == 404 and has header.x-a and has query.b and path == \"/\"; per usr or ip; limit 1/s }";
    let dir = WorkDir::new(policy, "");
    dir.run("check p").succeeds();
    let run =
        dir.run("check p --http").fails(1, "unknown attribute `status`").says("unknown attribute `usr`");
    assert_eq!((run.err.matches("error:").count(), &*run.out), (2, ""));
    dir.run("check p --attributes user,status").fails(1, "did you mean `user`?");
    dir.run("check p --http --attributes usr --attributes status").succeeds();
}

#[test]
fn a_status_needs_no_supplier_after_count_when() {
    let dir = WorkDir::new("rule a { per ip; limit 1/s; count when status == 404 }", "");
    dir.run("check p --http").succeeds().prints("count when status == 404\n");
}

#[test]
fn a_warning_can_fail() {
    let dir = WorkDir::new("rule a { limit 10r/m burst=5 }", "rule a { limit 10/min burst 6 }");
    dir.run("check p").succeeds().says("for nginx's meaning write `10/min burst 6`");
    dir.run("check p t --deny-warnings").fails(1, "p has 1 warning").prints("t: ok");
    dir.run("check t --deny-warnings").succeeds();
}

#[test]
fn json_has_one_object_for_each_file() {
    let policy =
        "tier pro when has plan\nrule a { per f(user); limit 10r/m; tier pro: 9/s; shadow; store eu }";
    let run = WorkDir::new(policy, "rule a {\n limit 1/s slidng }").run("check p t --json").fails(1, "");
    let [good, bad]: [Value; 2] = std::array::from_fn(|at| run.out.lines().nth(at).unwrap().parse().unwrap());
    let rule = json!({
        "name": "a", "when": null, "count_when": null, "per": "f(user)", "limits": "10/min sliding", "terms": "10/min sliding; shadow",
        "tiers": [{ "name": "pro", "limits": "9/s sliding" }], "store": "eu",
    });
    assert_eq!(
        [&good["ok"], &good["rules"], &good["warnings"][0]["line"]],
        [&json!(true), &json!([rule]), &json!(2)]
    );
    assert_eq!([&good["attributes"], &good["functions"]], [&json!(["plan", "user"]), &json!(["f"])]);
    let error = json!({ "message": "unknown word `slidng`", "help": "did you mean `sliding`?", "line": 2, "column": 12 });
    assert_eq!([&bad["file"], &bad["ok"], &bad["errors"]], [&json!("t"), &json!(false), &json!([error])]);
    assert_eq!(run.err, "");
}

#[test]
fn a_plug_in_algorithm_is_listed_and_cannot_be_replayed() {
    let dir =
        WorkDir::new("rule a { limit 9/s using warmup(over = 30s), 90/min using warmup(over = 1h) }", "");
    dir.run("check p").succeeds().prints("functions: none\nalgorithms: warmup\nstores: none\n");
    dir.run("replay p t").fails(1, "cannot run the algorithm `warmup`");
}
