//! Generated timelines through `Limiter` and `PolicyLimiter`.
//!
//! The store kit holds `MemoryStore` to a naive model. These tests hold a limiter in memory to one that takes the
//! same store for a remote one.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use smol::block_on;
use throttlex::store::{Amendment, Charges, Few, Receipt, Verdict};
use throttlex::{
    Limit, Limiter, Limits, ManualClock, MemoryStore, Period, PolicyLimiter, Request, Store, StoreError,
    async_trait,
};

/// A store in memory that a limiter does not know for one.
struct Opaque(MemoryStore);

#[async_trait]
impl Store for Opaque {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        self.0.decide(charges).await
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        self.0.amend(amendment).await
    }
}

#[derive(Clone, Debug)]
enum Step {
    Advance(u64),
    Check(u64),
    CheckUnder(u64, Limits),
    Settle(u64, u64),
    Block(u64),
    SetLimits(Limits),
}

fn amount() -> impl Strategy<Value = u64> {
    prop_oneof![12 => 0..12_u64, 2 => 900..3_000_u64, 1 => 0..=1_000_000_000_000_000_u64]
}

fn limit() -> impl Strategy<Value = Limit> {
    let period = prop::sample::select(vec![1_000, 1_000_000, 1_000_000, 7_000_001, 366 * 86_400_000_000]);
    (0..6, amount(), period.prop_map(Duration::from_micros), amount()).prop_map(
        |(kind, count, period, burst)| match kind {
            0 => Limit::sliding(count, period),
            1 => Limit::fixed(count, period),
            2 => Limit::fixed(count, Period::Month),
            3 => Limit::leaky(count, period),
            4 => Limit::bucket(count, period),
            _ => Limit::bucket(count, period).burst(burst),
        },
    )
}

fn limits() -> impl Strategy<Value = Limits> {
    let list = prop_oneof![4 => prop::collection::vec(limit(), 1), 1 => prop::collection::vec(limit(), 2..4)];
    list.prop_filter_map("the list is not valid", |list| Limits::new(list).ok())
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let time = || prop_oneof![0..2_000_u64, 0..2_000_000_u64, 0..20_000_000_u64];
    let step = prop_oneof![
        20 => time().prop_map(Step::Advance),
        30 => Just(Step::Check(1)),
        20 => amount().prop_map(Step::Check),
        2 => (amount(), limits()).prop_map(|(cost, limits)| Step::CheckUnder(cost, limits)),
        3 => (amount(), amount()).prop_map(|(cost, actual)| Step::Settle(cost, actual)),
        1 => time().prop_map(Step::Block),
        1 => limits().prop_map(Step::SetLimits),
    ];
    prop::collection::vec(step, 1..80)
}

/// The body of a policy's rule.
fn rule() -> impl Strategy<Value = String> {
    let pick = |choices: &[&'static str]| prop::sample::select(choices.to_vec());
    let more = pick(&["", "", ", 2 concurrent", ", 9/3s cost tokens", ", 7/5s fixed cost 2"]);
    (pick(&["", "per user; "]), limits(), more, pick(&["", "", "; ban 2s"]))
        .prop_map(|(per, limits, more, ban)| format!("{per}limit {limits}{more}{ban}"))
}

/// What is done, by whom, at which costs, and how long after the move before.
fn moves() -> impl Strategy<Value = Vec<(u8, u8, u64, Option<u64>, u64)>> {
    let (tokens, time) = (prop::option::weighted(0.95, 0..6_u64), prop_oneof![Just(0), 0..400_000_u64]);
    prop::collection::vec((0..8_u8, 0..2_u8, prop_oneof![4 => Just(1), 1 => amount()], tokens, time), 1..60)
}

fn take(limiter: &Limiter, step: &Step) -> Option<Result<throttlex::Allowed, throttlex::Denied>> {
    match step {
        Step::Advance(_) => {}
        Step::Check(cost) => return Some(limiter.check("key").cost(*cost).blocking()),
        Step::CheckUnder(cost, limits) => {
            return Some(limiter.check("key").cost(*cost).limits(limits).blocking());
        }
        Step::Settle(cost, actual) => {
            if let Ok(permit) = limiter.acquire("key").cost(*cost).blocking() {
                block_on(permit.settle(*actual));
            }
        }
        Step::Block(length) => block_on(limiter.block("key", Duration::from_micros(*length))).unwrap(),
        Step::SetLimits(limits) => limiter.set_limits(limits).unwrap(),
    }
    None
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_limiter_in_memory_answers_as_on_any_other_store(limits in limits(), steps in steps()) {
        let clock = ManualClock::new();
        let builder = || Limiter::builder(&limits).name("test").clock(clock.clone()).nodes(1);
        let short = builder().build().unwrap();
        let general = builder().store(Opaque(MemoryStore::new().clock(clock.clone()))).build().unwrap();
        for step in &steps {
            if let Step::Advance(by) = step {
                clock.advance(Duration::from_micros(*by));
            }
            prop_assert_eq!(take(&short, step), take(&general, step), "{:?}", step);
        }
    }

    #[test]
    fn rules_in_memory_answer_as_on_any_other_store(rules in prop::collection::vec(rule(), 1..4), moves in moves()) {
        let text: String = rules.iter().enumerate().map(|(index, rule)| format!("rule r{index} {{ {rule} }}\n")).collect();
        let clock = ManualClock::new();
        let builder = || PolicyLimiter::builder(text.parse().unwrap()).name("test").clock(clock.clone()).nodes(1);
        let general = builder().store(Opaque(MemoryStore::new().clock(clock.clone())));
        let mut sides = [builder(), general].map(|builder| (builder.build().unwrap(), Vec::new()));
        for (kind, user, cost, tokens, time) in moves {
            clock.advance(Duration::from_micros(time));
            let request = Request::new().with("user", user).with("tokens", tokens).cost(cost);
            let [short, general] = sides.each_mut().map(|(limiter, permits)| match kind {
                0 => limiter.peek(&request).blocking(),
                1 => limiter.check(&request).wait_at_most(Duration::ZERO).blocking(),
                2 | 3 => limiter.acquire(&request).blocking().map(|permit| {
                    let allowed = (*permit).clone();
                    permits.push(permit);
                    allowed
                }),
                4 => {
                    permits.pop().inspect(|permit| block_on(permit.settle(cost)));
                    limiter.peek(&request).blocking()
                }
                _ => limiter.check(&request).blocking(),
            });
            prop_assert_eq!(short, general, "{}", text);
        }
    }

    #[test]
    fn permits_that_overlap_settle_as_on_any_other_store(
        limits in prop::sample::select(vec!["9/s bucket", "9/s leaky", "9/s fixed", "9/s sliding", "9/s bucket, 20/3s fixed, 3 concurrent"]),
        moves in prop::collection::vec((0..9_u8, 0..4_u64, 0..3_usize, prop_oneof![Just(0), 0..300_000_u64]), 1..50),
    ) {
        let clock = ManualClock::new();
        let builder = || Limiter::builder(limits).name("test").clock(clock.clone()).nodes(1);
        let opaque = builder().store(Opaque(MemoryStore::new().clock(clock.clone())));
        let mut sides = [builder(), opaque].map(|builder| (builder.build().unwrap(), Vec::new()));
        for (kind, cost, which, time) in moves {
            clock.advance(Duration::from_micros(time));
            let [memory, opaque] = sides.each_mut().map(|(limiter, permits)| {
                match kind {
                    0..3 => permits.extend(limiter.acquire(()).cost(cost).blocking()),
                    3 | 4 if which < permits.len() => drop(permits.remove(which)),
                    5 | 6 if which < permits.len() => block_on(permits[which].settle(cost)),
                    7 => block_on(limiter.reset(())).unwrap(),
                    _ => drop(limiter.check(()).cost(cost).blocking()),
                }
                limiter.peek(()).cost(0).blocking()
            });
            prop_assert_eq!(memory, opaque);
        }
    }

    #[test]
    fn retry_after_passes_on_the_microsecond_and_not_before(limits in limits(), steps in steps()) {
        let clock = ManualClock::new();
        let limiter = Limiter::builder(&limits).clock(clock.clone()).build().unwrap();
        for step in &steps {
            if let (Step::Check(cost), Some(Err(denied))) = (step, take(&limiter, step))
                && let Some(wait) = denied.retry_after()
            {
                clock.advance(wait - Duration::from_micros(1));
                let early = limiter.check("key").cost(*cost).blocking();
                prop_assert_eq!(early.err().and_then(|denied| denied.retry_after()), Some(Duration::from_micros(1)));
                clock.advance(Duration::from_micros(1));
                prop_assert!(limiter.check("key").cost(*cost).blocking().is_ok());
            }
        }
    }
}

#[test]
fn a_clock_that_steps_back_creates_no_allowance_and_locks_nobody_out() {
    for algorithm in ["sliding", "fixed", "bucket", "leaky"] {
        for (back, wait) in [(5, 65), (3_600, 60)] {
            let (limiter, clock) = crate::limiter(&format!("1/min {algorithm}"));
            limiter.check("key").blocking().unwrap();
            clock.set(clock.time() - back * crate::SECOND);
            assert_eq!(
                limiter.check("key").blocking().unwrap_err().retry_after(),
                Some(wait * crate::SECOND)
            );
            clock.advance(wait * crate::SECOND);
            assert!(limiter.check("key").blocking().is_ok());
        }
    }
}

#[test]
fn a_step_back_across_a_fixed_windows_boundary_creates_no_allowance() {
    const DAY: u32 = 86_400;
    // Seconds past a boundary, the step back, and the wait.
    let cases = [
        ("1/day", 5, 11, DAY + 6),
        ("1/day", 5, 400 * DAY + 11, DAY + 6),
        ("1/day", 43_200, 3_600, 46_800),
        ("1/min", 0, 30, 90),
        ("1/min", 50, 3_630, 40),
        ("1/month", 5, 11, 31 * DAY + 6),
    ];
    for (limit, past, back, wait) in cases {
        let (limiter, clock) = crate::limiter(&format!("{limit} fixed"));
        clock.advance(past * crate::SECOND);
        limiter.check("key").blocking().unwrap();
        clock.set(clock.time() - back * crate::SECOND);
        for (pause, left) in [(0, wait), (6, wait - 6), (wait - 7, 1)] {
            clock.advance(pause * crate::SECOND);
            let denied = limiter.check("key").blocking().unwrap_err();
            assert_eq!(denied.retry_after(), Some(left * crate::SECOND), "{limit}, {back} s back");
        }
        clock.advance(crate::SECOND);
        assert!(limiter.check("key").blocking().is_ok());
    }
}
