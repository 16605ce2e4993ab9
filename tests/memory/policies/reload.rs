//! A reload changes the rules and nothing else.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use futures::FutureExt;
use throttlex::{Event, MemoryStore, PolicyLimiter, Reason, Request};

use crate::{clock, exhaust, limiter, policy, request};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn usage_follows_the_rules_name_and_the_limits_shape() {
    let (limiter, _) = limiter("rule api { per user; limit 100/min }");
    let ada = request(&[("user", "ada")]);
    limiter.check(&ada).blocking().unwrap();
    for (text, left) in [
        ("rule first { limit 1k/s }\nrule api { when has user; per user; limit 10/min }", 9),
        ("rule api { per user; limit 1k/day fixed, 15/min }", 5),
        ("rule api { per user; limit 15/min fixed }", 15),
        ("rule renamed { per user; limit 15/min }", 15),
        ("rule api { per user; limit 16/min }", 1),
    ] {
        limiter.reload(policy(text)).unwrap();
        assert_eq!((limiter.policy(), exhaust(&limiter, &ada).0), (policy(text), left));
    }
}

#[test]
fn bans_and_blocks_are_kept() {
    let (limiter, clock) = limiter("rule login { per ip; limit 1/min; ban 1h }");
    let (banned, blocked) = (request(&[("ip", "192.0.2.1")]), request(&[("ip", "192.0.2.2")]));
    assert_eq!(exhaust(&limiter, &banned), (1, "login", Reason::Banned));
    let rule = limiter.rule("login").unwrap();
    smol::block_on(rule.block(&blocked, 90 * MINUTE)).unwrap();

    limiter.reload(policy("rule login { per ip; limit 50/s bucket; ban 1min }")).unwrap();
    clock.advance(30 * MINUTE);
    let wait = |request| limiter.check(request).blocking().err().and_then(|denied| denied.retry_after());
    assert_eq!([wait(&banned), wait(&blocked)], [Some(30 * MINUTE), Some(60 * MINUTE)]);
    smol::block_on(rule.unblock(&banned)).unwrap();
    assert_eq!(wait(&banned), None);
}

#[test]
fn held_permits_still_count_settle_and_release() {
    let (limiter, _) = limiter("rule jobs { limit 3 concurrent, 100/min cost size }");
    let job = Request::new().with("size", 30);
    let mut permits: Vec<_> = (0..3).map(|_| limiter.acquire(&job).blocking().unwrap()).collect();

    limiter
        .reload(policy("rule new { limit 1k/s }\nrule jobs { limit 120/min cost size, 2 concurrent }"))
        .unwrap();
    permits.pop();
    assert_eq!(exhaust(&limiter, &job), (0, "jobs", Reason::Busy));
    smol::block_on(permits.pop().unwrap().settle_of("size", 0));
    assert_eq!(exhaust(&limiter, &job), (2, "jobs", Reason::Limited));
}

#[test]
fn waiters_keep_their_order_and_see_the_new_limits() {
    let (limiter, _) = limiter("rule api { limit 1/hour }");
    let request = Request::new();
    limiter.check(&request).blocking().unwrap();
    let mut waiters = [(); 3].map(|()| Box::pin(limiter.check(&request).wait().into_future()));
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));

    limiter.reload(policy("rule api { limit 2/hour }")).unwrap();
    let [first, second, third] = &mut waiters;
    assert!(third.now_or_never().is_none() && second.now_or_never().is_none());
    assert!(first.now_or_never().unwrap().is_ok());
    assert!(second.now_or_never().is_none());

    limiter.reload(policy("rule other { when has a; limit 1/hour }")).unwrap();
    assert!(second.now_or_never().unwrap().is_ok() && third.now_or_never().unwrap().is_ok());
}

#[test]
fn a_waiter_is_refused_once_a_deny_line_matches_it() {
    let (limiter, _) = limiter("rule api { limit 1/hour }");
    let request = request(&[("user", "mallory")]);
    limiter.check(&request).blocking().unwrap();
    let mut waiter = pin!(limiter.check(&request).wait().into_future());
    assert!(waiter.as_mut().now_or_never().is_none());
    limiter.reload(policy("deny when user == \"mallory\"\nrule api { limit 1/hour }")).unwrap();
    assert_eq!(waiter.now_or_never().unwrap().unwrap_err().reason(), Reason::Forbidden);
}

#[test]
fn a_policy_that_the_program_cannot_serve_changes_nothing() {
    let (sender, events) = mpsc::channel();
    let good = policy("rule api { per user; limit 2/min; store spare }");
    let limiter = PolicyLimiter::builder(good.clone())
        .name("shop")
        .clock(clock())
        .attributes(["user"])
        .named_store("spare", MemoryStore::new())
        .on_event(move |event| {
            if let Event::ReloadFailed { error } = event {
                sender.send(error.diagnostics()[0].message().to_owned()).unwrap();
            }
        })
        .build()
        .unwrap();
    for (statement, cause) in [
        ("per usr", "unknown attribute `usr`"),
        ("per f(user)", "unknown function `f`"),
        ("store s", "unknown store `s`"),
    ] {
        assert!(limiter.reload(policy(&format!("rule api {{ {statement}; limit 9/min }}"))).is_err());
        assert_eq!(events.try_recv().unwrap(), cause);
    }
    assert_eq!((limiter.policy(), exhaust(&limiter, &request(&[("user", "ada")])).0), (good, 2));
}

#[test]
fn a_check_does_not_hold_up_a_reload_or_another_check() {
    let ((entered, inside), (release, released)) = (mpsc::channel(), smol::channel::bounded::<()>(1));
    let limiter = PolicyLimiter::builder(policy("rule api { per stall(user); limit 1/min }"))
        .clock(clock())
        .function("stall", move |_| entered.send(()).is_ok() && released.recv_blocking().is_ok())
        .build()
        .unwrap();
    thread::scope(|scope| {
        let stalled = scope
            .spawn(|| limiter.check(&request(&[("user", "ada")])).blocking().map(|allowed| allowed.rule()));
        inside.recv().unwrap();
        limiter.reload(policy("rule new { limit 3/min }")).unwrap();
        assert_eq!(exhaust(&limiter, &Request::new()), (3, "new", Reason::Limited));
        drop(release);
        assert_eq!(stalled.join().unwrap().unwrap(), Some("api"));
    });
}

#[test]
fn a_thousand_reloads_under_load_admit_exactly_the_limit() {
    // The rule moves, gains and loses company, and goes from the engine's short path to its long one.
    let policies = [
        "rule api { per user; limit 900/hour }",
        "rule all { limit 1G/hour fixed }\nrule api { when has user; per user; limit 900/hour }",
        "tier t when has user\nrule api { per user; limit 1/s; tier t: 1G/day bucket, 900/hour }",
    ]
    .map(policy);
    let limiter = PolicyLimiter::builder(policies[0].clone()).clock(clock()).build().unwrap();
    let (checks, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let admitted = [const { AtomicU64::new(0) }; 4];
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    let user = checks.fetch_add(1, Ordering::Relaxed) as usize % admitted.len();
                    if limiter.check(&Request::new().with("user", user)).blocking().is_ok() {
                        admitted[user].fetch_add(1, Ordering::Relaxed);
                    }
                    // Otherwise the limit would be used up before more than a few reloads.
                    thread::yield_now();
                }
            });
        }
        for reload in 1..=1_000 {
            limiter.reload(policies[reload % policies.len()].clone()).unwrap();
            while checks.load(Ordering::Relaxed) < 4 * reload as u64 {
                thread::yield_now();
            }
        }
        done.store(true, Ordering::Relaxed);
    });
    assert_eq!(admitted.map(AtomicU64::into_inner), [900; 4]);
}

#[test]
fn a_ban_outlasts_its_statement() {
    let (limiter, _) = limiter("rule login { per user; limit 1/min; ban 1h }");
    let eve = request(&[("user", "eve")]);
    assert_eq!(exhaust(&limiter, &eve), (1, "login", Reason::Banned));
    limiter.reload(policy("rule login { per user; limit 5/min }")).unwrap();
    assert_eq!(exhaust(&limiter, &eve), (0, "login", Reason::Banned));
    smol::block_on(limiter.rule("login").unwrap().unblock(&eve)).unwrap();
    assert_eq!(exhaust(&limiter, &eve), (4, "login", Reason::Limited));
}
