//! The report of a replay, in the terminal and as a page.

use std::fs;

use crate::work_dir::WorkDir;

const POLICY: &str = r#"exempt when user == "root"
deny when user == "eve"
rule each { when has user; per user; limit 2/min }
rule all { when has user; limit 4/min }
rule trial { when has user; per user; limit 1/min; shadow }"#;
const TRAFFIC: &str = "time,user\n0,al\n1,al\n2,al\n3,al\n4,bo\n5,cy\n6,di\n7,root\n8,eve\n9,\n";

#[test]
fn each_denial_counts_for_one_rule_and_one_key() {
    WorkDir::new(POLICY, TRAFFIC)
        .run("replay p t")
        .succeeds()
        .prints("10 requests from 1970-01-01 00:00:00 to 1970-01-01 00:00:09 UTC")
        .prints("admitted 6 60.0% 1 exempt, 1 under no rule\ndenied 4 40.0% 1 forbidden, 3 limited\n")
        .prints("00:00:01 1 0 ░")
        .prints("00:00:02 0 1 █")
        .prints("each 7 4 2 1 1\nall 7 4 1 2 1\ntrial (shadow) 7 3 1 3 1\n")
        .prints("2 4 each al\n1 8 all (everybody)\n1 10 (deny line) user=eve\n")
        .prints("would deny most\ndenied first line rule key\n1 3 trial (shadow) al\n");
}

#[test]
fn against_names_who_is_treated_differently() {
    let dir = WorkDir::new(POLICY, TRAFFIC).with("q", "rule strict { per user; limit 1/min }");
    dir.run("replay p t --against q")
        .succeeds()
        .prints("p 6 4 2 2\nq 7 3 1 1\n")
        .prints(
            "Denied only by p\ndenied first line rule key\n1 8 all (everybody)\n1 10 (deny line) user=eve\n",
        )
        .prints("Denied only by q\ndenied first line rule key\n1 3 strict al\n");
    dir.run("replay p t --against p").succeeds().prints("nobody is treated differently");
    dir.with("q", "rule a { per org; limit 1/s }").run("replay p t --against q").fails(1, "`org`");
}

#[test]
fn text_from_the_traffic_stays_text() {
    let short = r"<script>x</script>\u001b[2J\u202e\n";
    let long = format!(r"</td><img src=x>&amp;\u009b\u0007{}", "y".repeat(70_000));
    let line = |user| format!("{{\"time\":1,\"user\":\"{user}\"}}\n").repeat(2);
    let dir = WorkDir::new(
        "rule a { per user; limit 1/s }",
        line(short) + &line(&long) + r#"{"time":"\u001b]0;x"}"#,
    );
    let run = dir.run("replay p t --html page").succeeds().says(r"\u{1b}]0;x");
    let run =
        run.prints(r"<script>x</script>\u{1b}[2J\u{202e}\n").prints(r"user=</td><img src=x>&amp;\u{9b}");
    let page = fs::read_to_string(dir.path("page")).unwrap();
    assert!(page.contains("&lt;script&gt;x") && page.contains("&lt;img src=x&gt;&amp;amp;"));
    assert!(!page.contains("<script") && !page.contains("<img") && !page.contains("http:"));
    for text in [run.out, run.err, page] {
        assert!(text.len() < 10_000 && !text.contains(['\u{1b}', '\u{9b}', '\u{7}', '\u{202e}']));
    }
}

#[test]
fn the_page_replaces_no_input() {
    let dir = WorkDir::new(POLICY, TRAFFIC);
    dir.run("replay p t --html ./t").fails(1, "it is an input");
    dir.run("replay p t --html p").fails(1, "it is an input");
    dir.run("replay p t --html absent/page").fails(1, "folder does not exist");
    assert_eq!(fs::read_to_string(dir.path("t")).unwrap(), TRAFFIC);
}

#[test]
fn requests_that_lack_their_key_are_pointed_out() {
    WorkDir::new("rule a { per user; limit 1/min }", "time,user\n1,\n2,\n")
        .run("replay p t")
        .succeeds()
        .prints("1 3 a (no user)")
        .says("no request has a value for: user")
        .says("2 of 2 requests lack");
}

#[test]
fn a_key_that_earns_a_ban_is_over_the_limit_that_it_exceeded() {
    let dir =
        WorkDir::new("rule a { per user; limit 2/hour, 10/day; ban 1h }", "time,user\n0,al\n1,al\n2,al");
    dir.run("replay p t")
        .succeeds()
        .prints("a 2/hour sliding 1 over over over 1 none\na 10/day sliding 1 2 2 2 0 80.0%\n");
}

#[test]
fn headroom_is_what_the_busiest_key_left_of_each_limit() {
    let policy = "tier pro when user == \"di\"
        rule a { per user; limit 3/min, 10/hour; tier pro: 8/min }
        rule trial { per user; limit 2/min, 5/day; shadow }";
    let traffic = "time,user\n0,al\n1,al\n2,al\n3,al\n70,al\n4,bo\n5,cy\n6,cy\n7,di\n8,di";
    let dir = WorkDir::new(policy, traffic);
    dir.run("replay p t --html page").succeeds().prints(
        "rule limit keys median 99th highest keys over headroom\n\
         a 3/min sliding 3 2 over over 1 none\n\
         a 10/hour sliding 3 2 4 4 0 60.0%\n\
         a 8/min sliding 1 2 2 2 0 75.0%\n\
         trial (shadow) 2/min sliding 4 2 over over 1 none\n\
         trial (shadow) 5/day sliding 4 2 3 3 0 40.0%\n",
    );
    let page = fs::read_to_string(dir.path("page")).unwrap();
    let chart = page.split("<figure>").find(|chart| chart.contains("<b>a: 3/min sliding</b>")).unwrap();
    for bar in ["a peak of 1: 1 within, 0 over", "a peak of 2: 1 within, 0 over", "over 3: 0 within, 1 over"]
    {
        assert!(chart.contains(bar), "{bar} is not in {chart}");
    }
}
