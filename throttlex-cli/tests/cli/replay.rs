//! What a replay decides, and in which order.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::work_dir::{Run, WorkDir};

#[test]
fn decisions_are_exact_and_have_nulls_where_nothing_applies() {
    let policy =
        "exempt when user == \"root\"\ndeny when user == \"eve\"\nrule a { per user; limit 1/s cost n }";
    let traffic = "time,user,n\n1767225600.000001,al,1\n1767225601,al,1\n1767225601.000001,al,1\n\
                   1767225602,root,\n1767225602,eve,\n1767225603,al,2\n1767225603,al,";
    let wanted = r#"{"line":2,"allowed":true,"rule":"a","reason":null,"remaining":0,"retry_after_us":null,"reset_after_us":1000000}
{"line":3,"allowed":false,"rule":"a","reason":"limited","remaining":0,"retry_after_us":1,"reset_after_us":1}
{"line":4,"allowed":true,"rule":"a","reason":null,"remaining":0,"retry_after_us":null,"reset_after_us":1000000}
{"line":5,"allowed":true,"rule":null,"reason":null,"remaining":null,"retry_after_us":null,"reset_after_us":null}
{"line":6,"allowed":false,"rule":null,"reason":"forbidden","remaining":null,"retry_after_us":null,"reset_after_us":null}
{"line":7,"allowed":false,"rule":"a","reason":"never","remaining":1,"retry_after_us":null,"reset_after_us":0}
{"line":8,"allowed":false,"rule":"a","reason":"invalid","remaining":1,"retry_after_us":null,"reset_after_us":0}
"#;
    let run = WorkDir::new(policy, traffic).run("replay p t --decisions").succeeds().says("first on line 8");
    assert_eq!(run.out, wanted);
}

#[test]
fn requests_run_in_time_order_and_ties_in_file_order() {
    let dir = WorkDir::new("rule a { limit 1/10s }", "time\n10\n0\n1970-01-01T01:00:05+01:00\n0\n10.0\n");
    assert_eq!(dir.verdicts(""), "3:ok 5:limited 4:limited 2:ok 6:limited");
}

#[test]
fn traffic_that_is_sorted_on_disk_keeps_its_order() {
    let rows = (0..400).map(|row| format!("{},{}\n", 399 - row, "x".repeat(100_000)));
    let dir =
        WorkDir::new("rule a { when has pad; limit 1/s }", format!("time,pad\n{}", rows.collect::<String>()));
    let wanted: Vec<_> = (2..402).rev().map(|line| format!("{line}:ok")).collect();
    assert_eq!(dir.verdicts(""), wanted.join(" "));
    let run = dir.command("replay p t").env("TMPDIR", dir.path("absent")).output().unwrap();
    Run::from(run).fails(1, "TMPDIR");
}

#[test]
fn functions_come_from_tables_and_named_stores_are_memory() {
    let policy = "rule a { per country(ip); limit 1/min; store eu }";
    let dir = WorkDir::new(policy, "time,ip\n1,192.0.2.1\n2,192.0.2.2\n3,192.0.2.3\n4,192.0.2.4");
    let dir = dir.with("c", "ip,country\r\n192.0.2.1,DE\r\n192.0.2.2,FR\r\n192.0.2.3,DE\r\n");
    dir.run("replay p t").fails(1, "--function country=FILE");
    assert_eq!(dir.verdicts("--function country=c"), "2:ok 3:ok 4:limited 5:ok");
    dir.run("replay p t --function country=c").says("country(192.0.2.4)");
}

#[test]
fn a_reader_that_leaves_early_is_no_error_and_loses_no_page() {
    let dir = WorkDir::new("rule a { limit 1/s }", format!("time\n{}", "5\n".repeat(5_000)));
    for call in ["replay p t --decisions", "replay p t --decisions --html page"] {
        let mut child = dir.command(call).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert_eq!(Run::from(child.wait_with_output().unwrap()).succeeds().err, "");
    }
    assert!(std::fs::read_to_string(dir.path("page")).unwrap().contains("4,999"));
}
