//! Traffic as servers, spreadsheets and people write it.

use std::fs::File;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::work_dir::{Run, WorkDir};

const POLICY: &str = "rule a { per user_agent; limit 1/min }";
const CSV: &str = "time,user_agent\n1767225600,\"a, b\"\n1767225601,c\n1767225602,\"a, b\"\n";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_form_gives_the_same_result() {
    let log = |second, agent| {
        format!("h - - [01/Jan/2026:01:00:0{second} +0100] \"GET /\" 200 1 \"-\" \"{agent}\"\n")
    };
    let json = r#"{"time":1767225600,"user_agent":"a, b","more":[{}]}
        {"User-Agent":"c","Time":"2026-01-01T00:00:01Z"}
        {"time":1.767225602e9,"user_agent":"a\u002c b"}"#;
    let forms = [
        CSV.to_owned(),
        format!("\u{feff}{}", CSV.replace('\n', "\r\n")),
        CSV.replace('\n', "\r"),
        CSV.replace('\n', ",\n\n,,\n  \n"),
        CSV.replace("time,user_agent", "TIME , User Agent"),
        CSV.replace(",\"", ", \""),
        format!("Monday's \"traffic,\nTime,12:00\n,\n{CSV}"),
        "sep=;\nuser_agent;time\na, b;1767225600\nc;1767225601\na, b;1767225602".to_owned(),
        "time\tuser_agent\n1767225600\ta, b\n1767225601\t\"c\n1767225602\t\"a, b\"".to_owned(),
        json.to_owned(),
        [log(0, "a, b"), log(1, "c"), log(2, r"a\x2C b")].concat(),
    ];
    for form in forms {
        let run = WorkDir::new(POLICY, &form).run("replay p t").succeeds();
        assert!(!run.err.contains("read"), "{form}: {}", run.err);
        run.prints("3 requests from 2026-01-01 00:00:00 to 2026-01-01 00:00:02")
            .prints("a 3 2 1 0 1\n")
            .prints(" a a, b\n");
    }
}

#[test]
fn gzip_of_several_members_may_come_through_standard_input() {
    let dir = WorkDir::new(POLICY, [gzip(&CSV[..30]), gzip(&CSV[30..])].concat());
    assert_eq!(dir.verdicts(""), "2:ok 3:ok 4:limited");
    let piped = dir.command("replay p -").stdin(File::open(dir.path("t")).unwrap()).output().unwrap();
    Run::from(piped).succeeds().prints("p on standard input\n3 requests");
}

#[test]
fn zeros_may_follow_a_gzip_member_and_other_bytes_may_not() {
    let dir =
        WorkDir::new(POLICY, [gzip(&CSV[..30]), vec![0; 3], gzip(&CSV[30..]), vec![0; 300_000]].concat());
    assert_eq!(dir.verdicts(""), "2:ok 3:ok 4:limited");
    WorkDir::new(POLICY, [gzip(CSV), vec![0; 9], CSV.into()].concat()).run("replay p t").fails(1, "damaged");
}

#[test]
fn bad_lines_are_counted_and_named_and_cost_no_others() {
    let long = "x".repeat(2 << 20);
    let rows =
        format!("1,a,,\nsoon,b,,\n3,\"c,,\n4,d\n5,e,-1,\n6,f,,maybe\n7,{long},,\n8,\"g\nh\",,\n,i,,\n");
    let traffic = [b"time,user_agent,duration,failed\n", rows.as_bytes(), b"9,\xe9,,\n10,a,,"].concat();
    let dir = WorkDir::new(&format!("{POLICY}\nrule b {{ breaker 50% of 20 }}"), traffic);
    assert_eq!(dir.verdicts(""), "2:ok 9:ok 13:limited");
    dir.run("replay p t")
        .says("t: line 3: the time `soon` is neither")
        .says("line 4: a quote is never closed")
        .says("line 5: the header has 4 cells, and this row 2")
        .says("line 6: the duration `-1`")
        .says("line 7: `failed` is `maybe`")
        .says("line 8: it is longer than the bound of 1 MiB")
        .says("line 11: it has no time")
        .says("line 12: `user_agent` is not UTF-8")
        .says("8 lines could not be read");
}

#[test]
fn traffic_that_cannot_be_replayed_is_an_error_with_its_cause() {
    let utf_16: Vec<_> = "\u{feff}time\n1".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cut = gzip(CSV);
    for (traffic, cause) in [
        (&b"\n \n"[..], "it is empty"),
        (b"time,user_agent\n", "no requests"),
        (b"time,user_agent\n17672256000,a", "name its unit"),
        (b"time,user_agent\n2026-01-01 00:00:00,a", "--utc"),
        (b"stamp,user_agent\n1,a", "--field time=COLUMN"),
        (br#"{"ts":1,"user_agent":"a"}"#, "--field time=FIELD"),
        (b"time,agent\n1,a", "the columns are: time, agent"),
        (br#"{"time":1,"agent":"a"}"#, "`user_agent`"),
        (br#"{"time":1,"user_agent":["a"]}"#, "not one value"),
        (br#"h - - [01/Jan/2026:00:00:00 +0000] "GET /" 200 1"#, "a Combined one"),
        (b"time,User Agent,USER_AGENT\n1,a,b", "two fields"),
        (b"[\n {\"time\": 1}\n]", "one JSON array"),
        (&utf_16, "it is not UTF-8 text: save the file as UTF-8"),
        (&cut[..cut.len() - 12], "cut short or damaged"),
    ] {
        assert_eq!(WorkDir::new(POLICY, traffic).run("replay p t").fails(1, cause).out, "");
    }
}

#[test]
fn fields_can_be_renamed_and_nested() {
    let line =
        |second, key| format!(r#"{{"ts":"2026-01-01 00:00:0{second}","header":{{"X-Key":{key}}}}}"#) + "\n";
    let traffic = [line(0, "7"), line(1, "\"7\""), line(2, "null"), line(3, "\"\"")].concat();
    let dir = WorkDir::new("rule a { per header.x-key; limit 1/min }", traffic);
    assert_eq!(dir.verdicts("--field time=ts --utc"), "1:ok 2:limited 3:ok 4:limited");
    dir.run("replay p t --field time=ts --utc --field duration=took").fails(1, "`took`");
    dir.run("replay p t --field tme=ts").fails(1, "`tme`");
}

#[test]
fn an_access_log_has_the_path_that_the_server_served() {
    let line =
        |target| format!("192.0.2.1 - al [01/Jan/2026:00:00:00 +0000] \"POST {target} HTTP/1.1\" 200 -\n");
    let policy =
        r#"rule a { when method == "POST" and path == "/login" and bytes == 0; per username; limit 1/s }"#;
    let dir = WorkDir::new(policy, ["/login?next=/", "//login", "/%6cogin", "/logins"].map(line).concat());
    assert_eq!(dir.verdicts("--field username=user"), "1:ok 2:limited 3:limited 4:ok");
}

#[test]
fn text_in_another_encoding_comes_with_the_cure() {
    let cure = |what| format!("{what} is not UTF-8 text: save the file as UTF-8");
    for (traffic, options, what) in [
        (&b"time,user_agent\n1,Jos\xe9"[..], "", "line 2: `user_agent`"),
        (b"time,Pr\xe9nom\n1,a", "--field user_agent=Prénom", "the header"),
        (b"{\"time\":1,\"user_agent\":\"Jos\xe9\"}", "", "line 1: it"),
        (b"a,b\nJos\xe9,c", "--function f=t", "table t: line 2"),
        (b"\xff\xfea\0,\0b\0", "--function f=t", "table t: line 1"),
    ] {
        WorkDir::new(POLICY, traffic).run(&format!("replay p t {options}")).fails(1, &cure(what));
    }
}

#[test]
fn times_that_may_be_serial_dates_get_a_warning() {
    for (times, warns) in [
        ("46027.375\n46027.379", true),
        ("36526\n60000.5", true),
        ("0\n1.5\n60\n86400", false),
        ("0\n46027", false),
        ("46027\n86400", false),
        ("1767225600", false),
    ] {
        let dir = WorkDir::new("rule a { limit 1/s }", format!("time\n{times}"));
        for call in ["replay p t", "replay p t --decisions"] {
            assert_eq!(dir.run(call).succeeds().err.contains("serial dates"), warns, "{times}");
        }
    }
}

#[test]
fn a_constant_stands_in_for_a_field() {
    let policy = "tier pro when plan == \"pro\"\nrule a { when has plan; limit 1/min; tier pro: 2/min }";
    let log = "h - - [01/Jan/2026:00:00:00 +0000] \"GET /\" 200 1\n".repeat(3);
    let dir = WorkDir::new(policy, &log);
    dir.run("replay p t").fails(1, "needs: `plan`").says("--set plan=VALUE");
    assert_eq!(dir.verdicts("--set plan=free"), "1:ok 2:limited 3:limited");
    assert_eq!(dir.verdicts("--set plan=pro"), "1:ok 2:ok 3:limited");
    assert_eq!(dir.run("replay p t --set plan=").succeeds().prints("3 under no rule").err, "");
    for (options, cause) in [
        ("--set plna=pro", "--set names `plna`"),
        ("--set time=1", "cannot give the time"),
        ("--set plan=a --set plan=b", "given twice"),
        ("--set plan=a --field plan=user", "given twice"),
        ("--field plan=ip --field plan=user", "given twice"),
    ] {
        dir.run(&format!("replay p t {options}")).fails(1, cause);
    }
    assert_eq!(WorkDir::new(policy, "time,plan\n1,free\n2,").verdicts("--set plan=pro"), "2:ok 3:ok");
    assert_eq!(WorkDir::new(policy, r#"{"time":1,"plan":[]}"#).verdicts("--set plan=pro"), "1:ok");
    let slots = WorkDir::new("rule a { limit 1 concurrent }", &log);
    assert_eq!(slots.verdicts("--set duration=1"), "1:ok 2:busy 3:busy");
}

#[test]
fn the_help_names_every_field_of_the_replay() {
    WorkDir::new("", "").run("replay --help").succeeds().prints("time, duration, failed or status");
}
