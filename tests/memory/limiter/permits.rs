//! Holding, settling and refunding.

use smol::block_on;
use throttlex::{Limiter, ManualClock, PolicyLimiter, Reason, Request};

use crate::{SECOND, limiter};

fn left(limiter: &Limiter) -> Vec<u64> {
    let peek = limiter.peek(()).cost(0).cost_of("tokens", 0).blocking();
    let limits = peek.as_ref().map_or_else(|denied| denied.limits(), |allowed| allowed.limits());
    limits.iter().map(|limit| limit.remaining()).collect()
}

#[test]
fn dropping_frees_the_slot_and_keeps_the_charge() {
    let (limiter, _clock) = limiter("10/min, 2 concurrent");
    let (first, _second) = (limiter.acquire(()).blocking().unwrap(), limiter.acquire(()).blocking().unwrap());
    assert_eq!(limiter.check(()).blocking().unwrap_err().reason(), Reason::Busy);
    std::thread::spawn(move || drop(first)).join().unwrap();
    limiter.check(()).blocking().unwrap();
    assert_eq!(left(&limiter), [7, 1]);
}

#[test]
fn settling_can_be_repeated_in_both_directions() {
    for algorithm in ["sliding", "fixed", "bucket"] {
        let (limiter, _clock) = limiter(&format!("100/min {algorithm}"));
        let permit = limiter.acquire(()).cost(40).blocking().unwrap();
        for actual in [10, 70, 90, 50, 0, 25] {
            block_on(permit.settle(actual));
            assert_eq!(left(&limiter), [100 - actual], "{algorithm}");
        }
        block_on(permit.refund());
        assert_eq!(left(&limiter), [100]);
    }
}

#[test]
fn each_settlement_reaches_only_its_own_limits() {
    let (limiter, _clock) = limiter("100/min, 100/hour cost 5, 1000/min cost tokens");
    let permit = limiter.acquire(()).cost_of("tokens", 400).blocking().unwrap();
    block_on(permit.settle_of("tokens", 120));
    block_on(permit.settle_of("other", 1));
    // The peek that looks counts its own fixed cost of 5.
    assert_eq!(left(&limiter), [99, 90, 880]);
    block_on(permit.settle(7));
    assert_eq!(left(&limiter), [93, 90, 880]);
    block_on(permit.refund());
    assert_eq!(left(&limiter), [100, 95, 1000]);
}

#[test]
fn later_requests_wait_out_a_debt() {
    let (limiter, _clock) = limiter("10/s bucket");
    block_on(limiter.acquire(()).cost(0).blocking().unwrap().settle(50));
    assert_eq!(limiter.check(()).cost(0).blocking().unwrap_err().retry_after(), Some(4 * SECOND));
    let permit = limiter.acquire("huge").blocking().unwrap();
    block_on(permit.settle(u64::MAX));
    assert!(limiter.check("huge").blocking().unwrap_err().retry_after().unwrap() <= 36_525 * 86_400 * SECOND);
}

#[test]
fn a_set_cost_applies_when_the_permit_drops() {
    let (limiter, _clock) = limiter("100/min, 1000/min cost tokens");
    let permit = limiter.acquire(()).cost(10).cost_of("tokens", 10).blocking().unwrap();
    permit.set_cost(20);
    permit.set_cost(3);
    permit.set_cost_of("tokens", 600);
    assert_eq!(left(&limiter), [90, 990]);
    drop(permit);
    assert_eq!(left(&limiter), [97, 400]);
}

#[test]
fn a_refund_never_gives_more_than_the_charge_still_weighs() {
    for (limits, after) in [("10/10s sliding", 7), ("10/10s fixed", 7), ("10/10s bucket", 7)] {
        let (limiter, clock) = limiter(limits);
        let permit = limiter.acquire(()).cost(5).blocking().unwrap();
        clock.advance(10 * SECOND);
        limiter.check(()).cost(3).blocking().unwrap();
        block_on(permit.refund());
        assert_eq!(left(&limiter), [after], "{limits}");
    }
}

#[test]
fn nothing_comes_back_after_a_reset() {
    let (limiter, _clock) = limiter("10/min, 1 concurrent");
    let old = limiter.acquire(()).cost(5).blocking().unwrap();
    block_on(limiter.reset(())).unwrap();
    let _new = limiter.acquire(()).cost(5).blocking().unwrap();
    block_on(old.refund());
    assert_eq!(left(&limiter), [5, 0]);
}

#[test]
fn one_rule_can_be_refunded_alone() {
    let policy = "rule address { limit 10/min }\nrule name { limit 5/min }".parse().unwrap();
    let limiter = PolicyLimiter::builder(policy).clock(ManualClock::new()).build().unwrap();
    let request = Request::new();
    block_on(limiter.acquire(&request).blocking().unwrap().refund_rule("name"));
    let allowed = limiter.check(&request).blocking().unwrap();
    assert_eq!(allowed.limits().iter().map(|limit| limit.remaining()).collect::<Vec<_>>(), [8, 4]);
}

#[test]
fn a_key_with_one_permit_at_a_time_takes_no_more_memory_than_one_that_is_checked() {
    for limits in ["100/hour bucket", "100/hour fixed"] {
        let [checked, acquired] = [false, true].map(|acquires| {
            let (store, clock) = (throttlex::MemoryStore::new(), ManualClock::new());
            let limiter = Limiter::builder(limits)
                .name("test")
                .store(store.clone())
                .clock(clock.clone())
                .build()
                .unwrap();
            for _ in 0..5 {
                clock.advance(SECOND);
                match acquires {
                    true => drop(limiter.acquire("key").blocking().unwrap()),
                    false => drop(limiter.check("key").blocking().unwrap()),
                }
            }
            store.stats().bytes
        });
        assert_eq!(acquired, checked, "{limits}");
    }
}
