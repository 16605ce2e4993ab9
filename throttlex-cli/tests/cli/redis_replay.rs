//! `replay --redis`.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

use throttlex_test_support::{Cluster, Redis};

use crate::work_dir::{Run, WorkDir};

const POLICY: &str = r#"
rule sliding { when kind == 0; per user; limit 3/10s; ban 20s }
rule fixed { when kind == 1; per user; limit 40/min fixed cost size; lease 5s }
rule bucket { when kind == 2; per user; limit 1/3s burst 2, 30/hour; store eu }
rule leaky { when kind == 3; per user; limit 7/min leaky; store local }
rule slots { per user; limit 3 concurrent }
rule trial { limit 2/s; shadow }
store default { timeout 1ms; on failure allow }"#;

fn mixed() -> WorkDir {
    let row = |index: u64| {
        let noise = index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
        let (second, micros, user, kind) =
            (1_767_225_600 + noise % 199, noise % 999_983, noise % 5, noise % 4);
        format!("{second}.{micros:06},u{user},{kind},{},{}\n", noise % 13, noise % 7)
    };
    WorkDir::new(POLICY, format!("time,user,kind,size,duration\n{}", (0..800).map(row).collect::<String>()))
}

/// A replay that has keys in Redis, and cannot finish until its output is read.
fn under_way(redis: &Redis) -> (WorkDir, Child, BufReader<ChildStdout>) {
    let dir =
        WorkDir::new("rule a { limit 1/day; on failure allow }", format!("time\n{}", "5\n".repeat(20_000)));
    let mut command = dir.command(&format!("replay p t --decisions --redis {}", redis.url()));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut out = BufReader::new(child.stdout.take().unwrap());
    out.read_line(&mut String::new()).unwrap();
    assert_eq!(redis.run::<u64>(&["DBSIZE"]), 1);
    (dir, child, out)
}

#[test]
fn redis_gives_the_answers_of_memory_and_is_left_as_it_was() {
    let (dir, redis) = (mixed().with("q", "rule slots { per user; limit 2 concurrent }"), Redis::start());
    redis.run::<()>(&["SET", "throttlex:1:replay:slots:{u1}", "somebody else's"]);
    for call in ["replay p t --decisions", "replay p t --against q"] {
        let in_memory = dir.run(call).succeeds().prints("banned").prints("busy").prints("limited");
        assert_eq!(dir.run(&format!("{call} --redis {}", redis.url())).succeeds().out, in_memory.out);
        assert_eq!(redis.run::<u64>(&["DBSIZE"]), 1);
    }
}

#[test]
fn a_cluster_gives_them_too() {
    let (dir, cluster) = (mixed(), Cluster::start());
    let url = cluster.url();
    assert_eq!(dir.verdicts(&format!("--redis {url}")), dir.verdicts(""));
    assert!(cluster.nodes.iter().all(|node| node.run::<u64>(&["DBSIZE"]) == 0));
}

#[test]
fn a_redis_that_may_evict_the_state_gets_a_warning() {
    let dir = WorkDir::new("rule a { limit 1/day }", "time\n1767225600\n");
    let replay = |redis: Redis| dir.run(&format!("replay p t --redis {}", redis.url())).succeeds();
    replay(Redis::with("maxmemory 100mb\nmaxmemory-policy allkeys-lru")).says("allkeys-lru");
    assert_eq!(replay(Redis::start()).err, "");
}

#[test]
fn losing_redis_ends_the_replay_with_no_degraded_answer() {
    let mut redis = Redis::start();
    let (_desk, child, mut out) = under_way(&redis);
    redis.kill();
    let mut rest = String::new();
    out.read_to_string(&mut rest).unwrap();
    Run::from(child.wait_with_output().unwrap()).fails(1, "stopped at line").says("stay until they expire");
    assert!(rest.lines().all(|line| line.contains(r#""reason":"limited""#)));
}

#[test]
fn an_interrupted_replay_removes_its_keys() {
    let redis = Redis::start();
    let (_desk, child, mut out) = under_way(&redis);
    assert!(
        Command::new("sh").args(["-c", "kill -INT $0", &child.id().to_string()]).status().unwrap().success()
    );
    out.read_to_end(&mut Vec::new()).unwrap();
    Run::from(child.wait_with_output().unwrap()).fails(1, "interrupted");
    assert_eq!(redis.run::<u64>(&["DBSIZE"]), 0);

    let (_desk, child, out) = under_way(&redis);
    drop(out);
    Run::from(child.wait_with_output().unwrap()).succeeds();
    assert_eq!(redis.run::<u64>(&["DBSIZE"]), 0);
}
