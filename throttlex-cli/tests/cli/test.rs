//! `throttlex test`.

use crate::work_dir::{Run, WorkDir};

const POLICY: &str = r#"deny when user == "eve"
tier pro when plan == "pro"
rule api { when path starts_with "/api/"; per user; limit 60/min, 100/day fixed; tier pro: 600/min }
"#;

fn run(policy: &str, steps: &str) -> Run {
    WorkDir::new(&format!("{policy}\ntest \"t\" {{\n{steps}\n}}"), "").run("test p")
}

#[test]
fn steps_run_on_a_virtual_clock() {
    let steps = r#"
        given user = "ada", plan = "free", path = "/api/items"
        expect 60 allowed
        expect denied by api
        after 59s
        expect 2 denied by api as limited
        after 1s
        expect 40 allowed every 1min
        after 23h
        expect denied by api
        after 20min
        expect allowed
        with plan = "pro", user = "bo"
        expect 600 allowed; expect denied
        given user = "bo"
        expect 1000 allowed
        given user = "eve"
        expect denied as forbidden"#;
    assert_eq!(run(POLICY, steps).succeeds().out, "p\n  ok      t\n1 passed, 0 failed\n");
}

#[test]
fn a_failure_shows_the_line_and_what_was_decided() {
    for (step, decided) in [
        (
            "expect 61 allowed",
            "request 61 of 61 was denied: limited (rule api: 60/min sliding); retry after 1m\n",
        ),
        ("expect denied", "the request was allowed, with 59 left under rule api\n"),
        ("expect 60 allowed; expect denied as banned", "the request was denied: limited"),
        ("expect 60 allowed; expect denied by apy", "the policy has no rule `apy` (it has: api)"),
        ("with path = \"/\"; expect denied", "rule api does not apply: `path starts_with"),
    ] {
        let run = run(POLICY, &format!("given user = \"ada\", path = \"/api/\"\n{step}")).fails(1, "");
        run.prints("FAILED t\n")
            .prints(decided)
            .prints("--> p:7:")
            .prints(&format!("7 | {step}\n"))
            .prints("0 passed, 1 failed");
    }
}

#[test]
fn each_test_starts_afresh_and_all_of_them_run() {
    let test = |name, count| format!("test \"{name}\" {{ expect {count} allowed }}\n");
    let dir = WorkDir::new(
        &["rule a { limit 2/min }\n".into(), test("a", 2), test("b\\u{1b}", 3), test("c", 2)].concat(),
        "",
    );
    dir.run("test p").fails(1, "").prints("ok a\nFAILED b\\u{1b}\n").prints("ok c\n2 passed, 1 failed");
}

#[test]
fn a_request_can_have_a_cost_a_duration_and_an_outcome() {
    let slots = "rule a { limit 2 concurrent }";
    run(slots, "given duration = 5s; expect 2 allowed; expect denied as busy; after 5s; expect allowed")
        .succeeds();
    run(slots, "expect 2 allowed; expect denied").fails(1, "").prints("only if it is given a `duration`");
    let breaker = "rule a { breaker 100% of 2, open 10s }";
    run(breaker, "given status = 503; expect 2 allowed; expect denied as breaker_open").succeeds();
    run(breaker, "given failed = false; expect 9 allowed").succeeds();
    run(breaker, "given status = \"bad\"; expect allowed").fails(1, "").prints("`status` is `bad`");
    let costs = "rule a { limit 10/min, 1000/hour cost tokens }";
    run(costs, "given cost = 5, tokens = 1; expect 2 allowed; expect denied; given cost = 1; expect denied as invalid").succeeds();
}

#[test]
fn a_function_is_given_and_never_guessed() {
    let policy = "rule a { when country(ip) == \"DE\"; limit 0/s }";
    run(policy, "given ip = 192.0.2.1, country(192.0.2.1) = \"DE\"; expect denied").succeeds();
    run(policy, "given ip = 192.0.2.1; expect allowed")
        .fails(1, "")
        .prints("only the program knows country(192.0.2.1)");
}

#[test]
fn a_value_that_the_policy_never_reads_is_pointed_out() {
    run(POLICY, "given pth = \"/api/\"; expect 99 allowed")
        .succeeds()
        .says("reads no attribute `pth`")
        .says("p:6:7");
}

#[test]
fn tests_may_lie_beside_their_policy() {
    let (rule, test) =
        (|count| format!("rule a {{ limit {count}/s }}"), "test \"t\" { expect allowed; expect denied }");
    let dir = WorkDir::new(&rule(2), test)
        .with("a.throttle", rule(1))
        .with("a.test", test)
        .with("a.more.test", test);
    for files in ["a.throttle", "a.test", "a.test ./a.throttle a.throttle"] {
        dir.run(&format!("test {files}")).succeeds().prints("1 passed, 0 failed");
    }
    dir.run("test a.more.test").succeeds().prints("a.throttle with a.more.test").prints("2 passed");
    dir.run("test p a.test").fails(1, "").prints("p with a.test\nFAILED");
    dir.run("test t").fails(1, "t has only tests, and needs a policy");
    dir.run("check a.test").fails(1, "only tests");
}

#[test]
fn no_test_and_a_bad_file_both_fail() {
    let dir = WorkDir::new(POLICY, "rule a { limit 1/s }\ntest \"t\" { expect allowed }")
        .with("bad", "test \"t\" { expct }");
    dir.run("test p").fails(1, "there are no tests");
    dir.run("test p t").succeeds().says("p has no tests");
    dir.run("test bad t").fails(1, "bad:1:12").prints("1 passed");
}

#[test]
fn every_example_policy_has_tests_that_pass() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/policies");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let policies: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == "throttle")).collect();
    assert!(policies.len() >= 3);
    for policy in policies {
        let run = Run::from(WorkDir::new("", "").command("test").arg(&policy).output().unwrap());
        assert!(run.code == Some(0) && run.err.is_empty(), "{}{}", run.out, run.err);
    }
}
