//! Units, and values that cannot be what their attribute means.

use crate::work_dir::WorkDir;

const PER_IP: &str = "rule a { per ip; limit 2/min }";
const SLOT: &str = "rule a { limit 1 concurrent }";

/// JSON Lines, a second apart, in which `field` has each of these values.
fn lines(field: &str, values: &[&str]) -> String {
    let line = |(value, time)| format!("{{\"time\":{time},\"{field}\":{value}}}\n");
    values.iter().zip(1_767_603_600..).map(line).collect()
}

#[test]
fn a_time_since_the_epoch_shows_its_unit() {
    for zeros in ["", "000", "000000", "000000000"] {
        let dir = WorkDir::new(
            "rule a { limit 1/2s }",
            format!("time\n1767603600{zeros}\n1767603601{zeros}\n1767603602{zeros}"),
        );
        assert_eq!(dir.verdicts(""), "2:ok 3:limited 4:ok");
        assert_eq!(dir.run("replay p t").prints("from 2026-01-05 09:00:00").err, "");
    }
}

#[test]
fn a_small_time_is_asked_for_its_unit() {
    let dir = WorkDir::new("rule a { limit 2/min }", "time\n0\n200\n400");
    dir.run("replay p t").succeeds().says("--field time=time:ms");
    assert_eq!(dir.verdicts("--field time=time:ms"), "2:ok 3:ok 4:limited");
    assert_eq!(dir.run("replay p t --field time=time:s").succeeds().prints("denied 0").err, "");
}

#[test]
fn a_date_may_have_a_column_of_its_own() {
    let dir = WorkDir::new(
        "rule a { limit 1/min }",
        "date,time\n2026-01-05,23:59:59\n06.01.2026,0:00:01\n2026-01-07,0:00:01",
    );
    assert_eq!(dir.verdicts(""), "2:ok 3:limited 4:ok");
    dir.run("replay p t").says("read as UTC");
    assert_eq!(dir.run("replay p t --utc").succeeds().err, "");
}

#[test]
fn a_duration_in_whole_numbers_is_asked_for_its_unit() {
    for (unit, values) in [("ms", ["999", "1001", "5"]), ("ns", ["999000000", "1001000000", "5"])] {
        let dir = WorkDir::new(SLOT, lines("Duration", &values));
        dir.run("replay p t").succeeds().says("--field duration=duration:ms");
        assert_eq!(dir.verdicts(&format!("--field duration=Duration:{unit}")), "1:ok 2:ok 3:busy");
    }
    assert_eq!(WorkDir::new(SLOT, lines("duration", &["1", "0.5"])).run("replay p t").succeeds().err, "");
}

#[test]
fn a_field_that_the_policy_does_not_need_drops_no_line() {
    for field in ["duration", "failed", "status", "ip", "date"] {
        let traffic =
            lines(field, &["4200000000", "\"n/a n/a\"", "[{}]"]).replace("{\"time", "{\"user\":1,\"time");
        let dir = WorkDir::new("rule a { per user; limit 2/min }", traffic);
        for options in [String::new(), format!("--field {field}={field}")] {
            assert_eq!(
                dir.run(&format!("replay p t {options}")).succeeds().prints("a 3 2 1").err,
                "",
                "{field}"
            );
        }
    }
}

#[test]
fn a_dash_is_no_value() {
    let policy = "rule a { when has user; limit 0/min }";
    assert_eq!(WorkDir::new(policy, lines("user", &["\"-\""])).verdicts(""), "1:ok");
    assert_eq!(WorkDir::new(policy, "time,user\n1,-").verdicts(""), "2:ok");
}

#[test]
fn an_address_may_have_a_port() {
    for addresses in [
        ["\"192.0.2.1:1\"", "\"192.0.2.1:2\"", "\"::ffff:192.0.2.1\""],
        ["\"[::1]:1\"", "\"[::1]\"", "\"::1\""],
    ] {
        assert_eq!(WorkDir::new(PER_IP, lines("ip", &addresses)).verdicts(""), "1:ok 2:ok 3:limited");
    }
}

#[test]
fn what_is_no_address_is_named() {
    for value in ["192.0.2.1, 10.0.0.1", "access.log:192.0.2.1", "192.0.2", "3221225985"] {
        let dir = WorkDir::new(PER_IP, lines("client", &[&format!("{value:?}")]));
        dir.run("replay p t --field ip=client")
            .fails(1, &format!("`ip` (from `client`) is `{value}`, which is no address"));
    }
    let named = WorkDir::new(PER_IP, lines("ip", &["\"a.example\""; 3]));
    named
        .run("replay p t")
        .succeeds()
        .prints("a 3 2 1")
        .says("line 1: `ip` is `a.example`, which is no address");
}

#[test]
fn the_client_is_found_behind_trusted_proxies() {
    let lists = ["\"1.1.1.1, 192.0.2.1, 10.0.0.1\"", "\"192.0.2.1,10.0.0.2, 10.0.0.3\"", "\"192.0.2.1\""];
    let dir = WorkDir::new(PER_IP, lines("ip", &lists));
    assert_eq!(dir.verdicts("--trust 10.0.0.0/8"), "1:ok 2:ok 3:limited");
    assert_eq!(dir.verdicts("--field ip=ip:last"), "1:ok 2:ok 3:ok");
    dir.run("replay p t --field ip=ip:last").says("--trust");

    let line =
        |peer| format!("{peer} - - [05/Jan/2026:09:00:00 +0000] \"GET /\" 200 1 \"-\" \"-\" \"192.0.2.1\"\n");
    let dir = WorkDir::new(PER_IP, ["10.0.0.1", "10.0.0.2", "198.51.100.1", "10.0.0.3"].map(line).concat());
    assert_eq!(dir.verdicts("--format nginx-main --trust 10.0.0.0/8"), "1:ok 2:ok 3:ok 4:limited");
    dir.run("replay p t --trust 10.0.0.0/8").says("--trust has no effect").says("--format nginx-main");
}

#[test]
fn a_number_is_never_guessed() {
    let run = |policy, value| WorkDir::new(policy, format!("time;n\n1;{value}")).run("replay p t");
    let cost = "rule a { limit 5000/min cost n }";
    for value in ["12.000", "1,200", "1 200", "1.234.567"] {
        run(cost, value).fails(1, &format!("line 2: `n` is `{value}`, which could be thousands"));
    }
    for value in ["1.5", "-1", "many"] {
        run(cost, value)
            .succeeds()
            .prints("1 invalid")
            .says(&format!("`n` is `{value}`, which is not a whole number"));
    }
    assert_eq!(run(cost, "1200.0").succeeds().prints("admitted 1").err, "");
    run("rule a { when n > 1000; limit 0/s }", "1,200")
        .succeeds()
        .says("`n` is `1,200`, which is not a number");
    assert_eq!(run("rule a { when n > 1; limit 0/s }", "1.200").succeeds().prints("denied 1").err, "");
    let breaker = WorkDir::new("rule a { breaker 50% of 2 }", "time,status\n1,OK");
    breaker.run("replay p t").fails(1, "`status` is `OK`, which is no HTTP status");
}
