//! `count when`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use throttlex::{Event, Permit, PolicyLimiter, Reason, Request};

use crate::{clock, exhaust, limiter, policy};

fn rule(limits: &str) -> String {
    format!("rule login {{ limit {limits}; count when status == 401; ban 1h }}")
}

fn acquire(limiter: &PolicyLimiter) -> Result<Permit, Reason> {
    limiter.acquire(&Request::new()).blocking().map_err(|denied| denied.reason())
}

#[test]
fn only_requests_that_have_counted_lead_to_a_ban() {
    for limits in ["3/min", "3/min fixed", "3/min bucket", "6/min cost 2", "3/min, 9/day, 5 concurrent"] {
        let (limiter, clock) = limiter(&rule(limits));
        let [failed, right, cut_off] = [(); 3].map(|()| acquire(&limiter).unwrap());
        failed.set_status(401);
        failed.set_status(200);
        drop(cut_off);
        assert_eq!(acquire(&limiter).unwrap_err(), Reason::Limited, "{limits}");

        right.set_status(200);
        right.set_cost(1);
        drop(right);
        acquire(&limiter).unwrap().set_status(401);
        assert_eq!(limiter.peek(&Request::new()).blocking().unwrap_err().reason(), Reason::Limited);
        assert_eq!(acquire(&limiter).unwrap_err(), Reason::Banned, "{limits}");
        clock.advance(Duration::from_secs(3_599));
        assert_eq!(acquire(&limiter).unwrap_err(), Reason::Banned, "{limits}");
        clock.advance(Duration::from_secs(1));
        assert!(acquire(&limiter).is_ok());
    }
}

#[test]
fn a_client_that_stays_within_the_limit_is_never_banned() {
    let (limiter, clock) = limiter(&rule("2/min"));
    for _ in 0..10 {
        acquire(&limiter).unwrap().set_status(401);
        clock.advance(Duration::from_secs(30));
    }
}

#[test]
fn a_check_counts_and_a_refunded_permit_does_not() {
    let (limiter, _) = limiter(&rule("2/min"));
    for _ in 0..3 {
        smol::block_on(acquire(&limiter).unwrap().refund());
    }
    let held = [(); 2].map(|()| acquire(&limiter).unwrap());
    assert_eq!(acquire(&limiter).unwrap_err(), Reason::Limited);
    held.iter().for_each(|permit| permit.set_status(200));
    assert_eq!(exhaust(&limiter, &Request::new()), (2, "login", Reason::Banned));
}

#[test]
fn other_rules_keep_their_charge_and_their_denial_counts_for_nothing() {
    let (limiter, clock) = limiter(&format!("{}\nrule all {{ limit 3/s }}", rule("2/min")));
    (0..3).for_each(|_| acquire(&limiter).unwrap().set_status(200));
    (0..5).for_each(|_| assert_eq!(acquire(&limiter).unwrap_err(), Reason::Limited));
    clock.advance(Duration::from_secs(1));
    let _held = [(); 2].map(|()| acquire(&limiter).unwrap());
    assert_eq!(acquire(&limiter).unwrap_err(), Reason::Limited);
}

#[test]
fn a_shadow_rule_reports_what_it_would_deny() {
    let bans = Arc::new(AtomicUsize::new(0));
    let heard = bans.clone();
    let builder = PolicyLimiter::builder(policy(&rule("2/min; shadow"))).clock(clock());
    let builder = builder.on_event(move |event| {
        if let Event::ShadowDenied { denied, .. } = event {
            assert_eq!(denied.reason(), Reason::Banned);
            heard.fetch_add(1, SeqCst);
        }
    });
    let limiter = builder.build().unwrap();
    for status in [200, 200, 200, 401, 401, 200] {
        acquire(&limiter).unwrap().set_status(status);
    }
    assert_eq!(bans.load(SeqCst), 1);
}
