use crate::desk::Desk;

#[test]
fn a_good_policy_is_summed_up_with_what_it_needs() {
    let policy = "rule a { when country(ip) == \"DE\"; per user; limit 5/min cost tokens; ban 1h; store eu }";
    Desk::new(policy, "")
        .run("check p")
        .succeeds()
        .prints("p: ok, 1 rule\nrule a: 5/min sliding cost tokens; ban 1h; store eu\n")
        .prints("attributes: ip, user, tokens\nfunctions: country\nstores: eu\n");
}

#[test]
fn every_file_is_checked_and_any_bad_one_fails() {
    let desk = Desk::new("rule a { limit 1/s }", "").with("bad", "rule a {\n limit 1/s slidng\n}");
    let run =
        desk.run("check bad absent p").fails(1, "bad:2:12").says("`sliding`").says("cannot read absent");
    run.prints("p: ok");
}

#[test]
fn a_warning_fails_nothing() {
    let policy = "tier pro when has plan\nrule a { limit 1/s, 9/day fixed; tier pro: 5/s }";
    Desk::new(policy, "").run("check p").succeeds().says("warning");
}

#[test]
fn a_wrong_call_exits_with_2() {
    let desk = Desk::new("rule a { limit 1/s }", "");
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
        desk.run(call).fails(2, "--help");
    }
    desk.run("--help").succeeds().prints("replay");
}

#[test]
fn a_closed_pipe_hides_no_bad_file() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let desk = Desk::new("rule a { limit 1/s }", "nonsense");
    let mut command = desk.command("check p t");
    assert_eq!(command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code(), Some(1));
}
