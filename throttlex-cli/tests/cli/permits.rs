//! Durations and outcomes, in memory and through Redis.

use throttlex_test_support::Redis;

use crate::work_dir::WorkDir;

#[track_caller]
fn verdicts(policy: &str, traffic: &str) -> String {
    let (dir, redis) = (WorkDir::new(policy, traffic), Redis::start());
    let in_memory = dir.verdicts("");
    assert_eq!(dir.verdicts(&format!("--redis {}", redis.url())), in_memory);
    in_memory
}

#[test]
fn a_permit_is_held_for_exactly_its_duration_however_long() {
    let traffic = "time,duration\n0,86400.5\n45,1\n86400.499999,1\n86400.5,\n86400.5,0\n86400.5,1\n86401,1";
    assert_eq!(
        verdicts("rule a { limit 1 concurrent }", traffic),
        "2:ok 3:busy 4:busy 5:ok 6:ok 7:ok 8:busy"
    );
}

#[test]
fn a_breaker_hears_of_a_failure_when_the_request_ends() {
    let policy = "rule a { breaker 100% of 2, open 10s }";
    let wanted = "2:ok 3:ok 4:ok 5:breaker_open 6:ok 7:ok";
    let failed = "time,duration,failed\n0,5,true\n1,4,TRUE\n4,9,false\n14.9,0,false\n15,0,false\n15,0,";
    assert_eq!(verdicts(policy, failed), wanted);
    let status = "time,duration,status\n0,5,500\n1,4,503\n4,9,200\n14.9,0,200\n15,0,499\n15,0,200";
    assert_eq!(verdicts(policy, status), wanted);
}

#[test]
fn a_breaker_learns_from_slowness_or_a_status_alone() {
    let slow = verdicts("rule a { breaker 100% of 2, slow 1s }", "time,duration\n0,0.5\n1,2\n3,2\n6,0");
    assert_eq!(slow, "2:ok 3:ok 4:ok 5:breaker_open");
    let line = |status| format!("::1 - - [01/Jan/2026:00:00:00 +0000] \"GET / HTTP/1.1\" {status} 0\n");
    let log = [500, 404, 502, 502, 200].map(line).concat();
    assert_eq!(verdicts("rule a { breaker 100% of 2 }", &log), "1:ok 2:ok 3:ok 4:ok 5:breaker_open");
}

#[test]
fn an_adaptive_limit_falls_when_calls_fail_or_are_slow() {
    let admitted = |ending: &str| {
        let rows: String =
            (0..600).map(|tick| format!("{}.{:02},{ending}\n", tick / 20, tick % 20 * 5)).collect();
        let policy = "rule a { limit 20/s adaptive 2..20 target 100ms }";
        verdicts(policy, &format!("time,duration,failed\n{rows}")).matches("ok").count()
    };
    assert_eq!(admitted("0.01,false"), 600);
    assert!(admitted("0.01,true") < 400 && admitted("0.9,false") < 400);
}

#[test]
fn a_request_counts_by_its_logged_status_and_is_reserved_until_it_ends() {
    let policy = "rule a { limit 2/min; count when status == 401 }";
    let traffic = "time,status\n0,200\n0,200\n0,200\n1,401\n2,200\n3,\n4,200";
    assert_eq!(verdicts(policy, traffic), "2:ok 3:ok 4:ok 5:ok 6:ok 7:ok 8:limited");
    let overlapping = "time,status,duration\n0,200,5\n1,200,5\n2,200,5\n5,200,5";
    assert_eq!(verdicts(policy, overlapping), "2:ok 3:ok 4:limited 5:ok");
    WorkDir::new(policy, "time\n1").run("replay p t").succeeds().says("`count when` counts them all");
}

#[test]
fn traffic_that_cannot_exercise_a_rule_is_pointed_out() {
    let dir = WorkDir::new("rule a { limit 1 concurrent; breaker 50% of 2 }", "time\n1\n1");
    dir.run("replay p t").succeeds().says("concurrency limits never fill").says("learn nothing");
}
