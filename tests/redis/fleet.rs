//! Several real processes on one Redis. Each is this test program, running [`member`].

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, SystemTime};

use futures::executor::block_on;
use futures::future::join_all;
use throttlex::redis::RedisStore;
use throttlex::{ManualClock, Reason};
use throttlex_test_support::Redis;

use crate::calls::{assert_every_key_expires, connect, keys, limiter};

struct Member(Child, BufReader<ChildStdout>);

impl Member {
    fn start(redis: &Redis) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["fleet::member", "--exact", "--ignored", "--nocapture"]).env("FLEET_URL", redis.url());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    fn race(&mut self, limit: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{limit}").unwrap();
    }

    fn admitted(&mut self) -> usize {
        let mut lines = (&mut self.1).lines().map(Result::unwrap);
        lines.find_map(|line| line.split_once("admitted ")?.1.parse().ok()).unwrap()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// For each limit that it reads, lets 250 callers race, and keeps their permits.
#[test]
#[ignore = "the other tests run it as a process"]
fn member() {
    let Ok(url) = std::env::var("FLEET_URL") else { return };
    let (store, mut permits) = (connect(&url), Vec::new());
    for limit in std::io::stdin().lines() {
        let limiter = limiter(&limit.unwrap(), &store);
        let results = block_on(join_all((0..250).map(|_| limiter.acquire("k"))));
        assert!(results.iter().all(|result| !result.as_ref().is_err_and(|denied| denied.degraded())));
        println!("admitted {}", results.iter().flatten().count());
        permits.push((limiter, results));
    }
}

#[test]
fn four_processes_of_250_callers_admit_exactly_the_limit() {
    let redis = Redis::start();
    let mut members = [(); 4].map(|()| Member::start(&redis));
    // A leaky bucket has no burst, so of callers that come at once it admits one.
    for (limit, admitted) in [
        ("100/365d sliding", 100),
        ("100/365d fixed", 100),
        ("100/365d bucket", 100),
        ("100/365d leaky", 1),
        ("100 concurrent", 100),
    ] {
        members.iter_mut().for_each(|member| member.race(limit));
        assert_eq!(members.iter_mut().map(Member::admitted).sum::<usize>(), admitted, "{limit}");
    }
    assert_every_key_expires(&[redis]);
}

#[test]
fn the_slots_of_a_killed_process_expire() {
    let redis = Redis::start();
    let mut member = Member::start(&redis);
    member.race("3 concurrent");
    assert_eq!(member.admitted(), 3);
    drop(member);

    let denied = limiter("3 concurrent", &connect(&redis.url())).check("k").blocking().unwrap_err();
    assert_eq!(denied.reason(), Reason::Busy);
    assert!((1..=31_000).contains(&redis.run::<i64>(&["PTTL", &keys(&redis)[0]])));
    let later = ManualClock::at(SystemTime::now() + Duration::from_secs(30));
    let limiter = limiter("3 concurrent", &RedisStore::builder(redis.url()).clock(later).lazy().unwrap());
    assert_eq!(limiter.check("k").blocking().unwrap().remaining(), 3);
}
