//! The script against `Record`, answer for answer, where the kit's short timelines do not reach: full
//! batches, runs of equal checks, long logs, many slots, and centuries of months.

use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::{LocalBoxFuture, join_all};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use throttlex::redis::RedisStore;
use throttlex::store::{Action, Charge, Mode, Part, Record, Refund, Scope, Ticket, Verdict};
use throttlex::{Clock, KeyBytes, Limit, ManualClock, Period, Store};
use throttlex_test_support::Redis;

use crate::calls::{YEAR, amendment, assert_every_key_expires, charges, part};

const MINUTE: Duration = Duration::from_secs(60);
const MOST: u64 = 1_000_000_000_000_000;

/// Sends calls without waiting for their answers, so that they share batches, and compares them later.
struct Race {
    redis: Redis,
    store: RedisStore,
    clock: ManualClock,
    records: HashMap<(Scope, KeyBytes), Record>,
    pending: Vec<LocalBoxFuture<'static, ()>>,
    tickets: u64,
}

impl Race {
    fn new() -> Self {
        let (redis, clock) = (Redis::start(), ManualClock::at(UNIX_EPOCH + 56 * YEAR));
        let store = block_on(RedisStore::builder(redis.url()).clock(clock.clone()).connect()).unwrap();
        Self { redis, store, clock, records: HashMap::new(), pending: Vec::new(), tickets: 0 }
    }

    fn ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket(self.tickets)
    }

    fn decide(&mut self, mode: Mode, parts: &[Part]) -> Verdict {
        let known = |part: &Part| self.records.get(&(part.scope, part.key)).cloned().unwrap_or_default();
        let (mut records, now): (Vec<_>, _) = (parts.iter().map(known).collect(), self.clock.now());
        let expected = Record::decide_all(&mut records, parts, mode, now);
        if mode != Mode::Peek {
            self.records.extend(parts.iter().map(|part| (part.scope, part.key)).zip(records));
        }
        let (store, charges, verdict) = (self.store.clone(), charges(mode, parts.to_vec()), expected.clone());
        self.start(async move {
            assert_eq!(store.decide(&charges).await.unwrap(), expected, "{charges:?} at {now}")
        });
        verdict
    }

    fn amend(&mut self, part: &Part, action: Action) {
        let expected =
            self.records.entry((part.scope, part.key)).or_default().amend(&action, self.clock.now());
        let (store, amendment) = (self.store.clone(), amendment(part, action));
        self.start(
            async move { assert_eq!(store.amend(&amendment).await.unwrap(), expected, "{amendment:?}") },
        );
    }

    fn start(&mut self, comparison: impl Future<Output = ()> + 'static) {
        let mut comparison = comparison.boxed_local();
        if (&mut comparison).now_or_never().is_none() {
            self.pending.push(comparison);
        }
    }

    /// Compares the answers to the calls so far. The next call then starts a batch.
    fn wait(&mut self) {
        block_on(join_all(self.pending.drain(..)));
    }

    fn finish(mut self) {
        self.wait();
        assert_every_key_expires(&[self.redis]);
    }

    /// Plays random calls on parts that `choose` makes, with up to `pause` between them.
    fn play(mut self, steps: usize, pause: Duration, mut choose: impl FnMut(&mut StdRng) -> Vec<Part>) {
        let (mut random, mut held) = (StdRng::seed_from_u64(4), Vec::new());
        for _ in 0..steps {
            // The script treats a key's first call in a batch differently from the later ones.
            if random.random_bool(0.3) {
                self.wait();
            }
            let parts = choose(&mut random);
            let micros = random.random_range(0..=pause.as_micros() as u64) >> random.random_range(0..4);
            self.clock.advance(Duration::from_micros(if random.random_bool(0.2) { 0 } else { micros }));
            match random.random_range(0..100) {
                0..30 => {
                    let run = if random.random_bool(0.01) { 300 } else { random.random_range(1..4) };
                    (0..run).for_each(|_| drop(self.decide(Mode::Check, &parts)));
                }
                30..35 => drop(self.decide(Mode::Peek, &parts)),
                35..37 => drop(self.decide(Mode::Denied, &parts)),
                37..40 => {
                    let action = Action::Add { ticket: self.ticket(), charges: parts[0].charges.clone() };
                    self.amend(&parts[0], action);
                }
                40..60 if !held.is_empty() => {
                    let (part, ticket, refunds) = held.swap_remove(random.random_range(0..held.len()));
                    let action = match random.random_range(0..4) {
                        0 => Action::GiveBack(refunds),
                        1 => Action::Undo { ticket, refunds },
                        2 => Action::Renew { ticket, ttl: 30_000_000 },
                        _ => Action::Release(ticket),
                    };
                    self.amend(&part, action);
                }
                _ => {
                    let (ticket, ttl) =
                        (self.ticket(), *[30_000_000, 5_000_000].choose(&mut random).unwrap());
                    let verdict = self.decide(Mode::Hold { ticket, ttl: Some(ttl) }, &parts);
                    let refunds =
                        parts[0].charges.iter().zip(&verdict[0].outcomes).map(|(charge, outcome)| {
                            let (charged, receipt) = (outcome.taken, outcome.receipt);
                            let amount = random.random_range(0..=charged.saturating_mul(2)).min(charged);
                            Refund {
                                quota: charge.quota,
                                cost_name: charge.cost_name,
                                receipt,
                                charged,
                                amount,
                            }
                        });
                    held.push((parts[0].clone(), ticket, refunds.collect()));
                }
            }
        }
        self.amend(&choose(&mut random)[0], Action::Block(1_000_000));
        self.finish();
    }
}

fn rates(count: u64, period: Duration) -> [Limit; 4] {
    [
        Limit::sliding(count, period),
        Limit::fixed(count, period),
        Limit::bucket(count, period),
        Limit::leaky(count, period),
    ]
}

#[test]
fn batches_of_every_kind_of_call() {
    Race::new().play(12_000, Duration::from_millis(300), |random| {
        let (rules, key) = (random.random_range(1..=2), random.random_range(0..6_usize));
        let limits = [&rates(random.random_range(37..40), MINUTE)[..], &[Limit::concurrent(7)]].concat();
        let rule = |rule| {
            let mut part = part(["a", "b"][rule], key, limits[key % 5], random.random_range(0..4));
            if key == 5 {
                let named = |limit: &Limit| Charge {
                    cost_name: Some("c:\0".into()),
                    ..Charge::new(limit.quota().unwrap(), 1)
                };
                part.charges.extend(limits.iter().filter(|_| random.random_bool(0.5)).map(named));
            }
            part.charges[0].up_to = if random.random_bool(0.1) { 3 } else { 0 };
            Part { ban: random.random_bool(0.05).then_some(700_000), ..part }
        };
        (0..rules).map(rule).collect()
    });
}

#[test]
fn lone_checks_on_many_keys() {
    let (mut race, mut random) = (Race::new(), StdRng::seed_from_u64(5));
    for round in 0..700 {
        race.clock
            .advance(Duration::from_micros(random.random_range(0..4_000_000) >> random.random_range(0..12)));
        for key in 0..24 {
            let (count, period) =
                [(11, MINUTE), (300, MINUTE / 8), (700, 100 * MINUTE), (40, MINUTE / 20)][key / 6];
            let limit = rates(if round / 100 == 3 { count / 2 } else { count }, period)[key % 3];
            let cost = if key % 2 == 0 { 1 } else { random.random_range(1..count / 3) };
            let part = Part { ban: (key % 5 == 0).then_some(2_000_000), ..part("lone", key, limit, cost) };
            race.decide(Mode::Check, &[part]);
        }
        race.wait();
    }
}

#[test]
fn groups_of_lists_and_rules_on_many_keys() {
    let (mut race, mut random) = (Race::new(), StdRng::seed_from_u64(7));
    let [sliding, fixed, bucket, leaky] = rates(9, MINUTE);
    let slots = Limit::concurrent(4);
    let lists = [&[bucket, fixed][..], &[fixed, sliding, slots], &[slots], &[sliding, leaky], &[bucket]];
    let mut held = Vec::new();
    for round in 0..600 {
        race.clock.advance(Duration::from_micros(random.random_range(0..4_000_000)));
        for (part, ticket) in held.extract_if(.., |_| random.random_bool(0.3)).collect::<Vec<_>>() {
            race.amend(&part, Action::Release(ticket));
        }
        for key in (0..20_usize).filter(|_| random.random_bool(0.7)) {
            // Every other hundred rounds, a key's limits come in the opposite order.
            let list = |rule: usize| {
                let mut limits = lists[(key + rule) % 5].to_vec();
                limits.rotate_left(round / 100 % 2);
                let charges = limits.iter().map(|limit| Charge::new(limit.quota().unwrap(), 1)).collect();
                let ban = (key % 10 == 0).then_some(9_000_000);
                Part { charges, ban, ..part(["a", "b"][rule], key, bucket, 1) }
            };
            let (parts, ticket): (Vec<_>, _) = ((0..=key / 10).map(list).collect(), race.ticket());
            let mode =
                if round % 2 == 0 { Mode::Check } else { Mode::Hold { ticket, ttl: Some(30_000_000) } };
            race.decide(mode, &parts);
            held.extend(parts.into_iter().filter(|_| mode != Mode::Check).map(|part| (part, ticket)));
        }
        race.wait();
    }
}

#[test]
fn an_amendment_that_lists_one_limit_twice() {
    let mut race = Race::new();
    for (key, limit) in rates(50, MINUTE).into_iter().enumerate() {
        let (part, ticket) = (part("twice", key, limit, 8), race.ticket());
        let (charge, parts) = (part.charges[0], std::slice::from_ref(&part));
        let receipt = race.decide(Mode::Hold { ticket, ttl: None }, parts)[0].outcomes[0].receipt;
        let refund = Refund { quota: charge.quota, cost_name: None, receipt, charged: 8, amount: 2 };
        let add = Action::Add { ticket: race.ticket(), charges: [charge; 2].into() };
        for action in [Action::GiveBack([refund; 2].into()), add] {
            race.wait();
            race.amend(&part, action);
            race.decide(Mode::Peek, parts);
        }
    }
    race.finish();
}

#[test]
fn many_permits_on_one_key_at_one_time() {
    let mut race = Race::new();
    let named = Charge {
        cost_name: Some("gpus".into()),
        ..Charge::new(Limit::concurrent(5_000).quota().unwrap(), 2)
    };
    let mut both = part("both", (), Limit::concurrent(900), 1);
    both.charges.push(named);
    for part in [part("one", (), Limit::concurrent(900), 1), both] {
        let tickets: Vec<_> = (0..1_000).map(|_| race.ticket()).collect();
        for &ticket in &tickets {
            race.decide(Mode::Hold { ticket, ttl: Some(30_000_000) }, std::slice::from_ref(&part));
        }
        for (step, ttl) in [(2, Some(30_000_000)), (3, None), (1, Some(5_000_000)), (5, Some(9_000_000))] {
            race.clock.advance(Duration::from_secs(4));
            for &ticket in tickets.iter().step_by(step) {
                race.amend(&part, ttl.map_or(Action::Release(ticket), |ttl| Action::Renew { ticket, ttl }));
            }
            race.decide(Mode::Peek, std::slice::from_ref(&part));
        }
    }
    race.finish();
}

#[test]
fn full_logs_whose_count_changes() {
    let mut step = 0;
    Race::new().play(12_000, Duration::from_millis(60), |random| {
        step += 1;
        let (count, cost) =
            [(200, 1), (1_000, 1), (90_000, 40), (1_000, 1), (MOST, MOST / 4_000), (900, 1)][step / 2_001];
        vec![part("log", (), Limit::sliding(count, MINUTE), random.random_range(1..=cost))]
    });
}

#[test]
fn hundreds_of_slots() {
    Race::new().play(6_000, Duration::from_millis(60), |random| {
        vec![part("slots", (), Limit::concurrent(600), random.random_range(1..3))]
    });
}

#[test]
fn the_largest_counts_and_periods() {
    for (period, pause) in [
        (YEAR + Duration::from_micros(7), 1_000 * MINUTE),
        (Duration::from_micros(1_009), Duration::from_micros(9)),
    ] {
        Race::new().play(5_000, pause, |random| {
            let (key, count) = (
                random.random_range(0..4_usize),
                *[MOST, MOST - 11, MOST / 3, 1_000_003].choose(random).unwrap(),
            );
            vec![part(
                "large",
                key,
                rates(count, period)[key],
                random.random_range(1..=MOST) >> random.random_range(0..50),
            )]
        });
    }
}

#[test]
fn months_until_the_clock_is_out_of_range() {
    let mut race = Race::new();
    let month = [part("month", (), Limit::fixed(1_000, Period::Month), 1)];
    for day in (0..282 * 365).step_by(13) {
        race.clock.set(UNIX_EPOCH + day * 1_440 * MINUTE);
        race.decide(Mode::Check, &month);
    }
    race.clock.advance(2 * YEAR);
    let error = block_on(race.store.decide(&charges(Mode::Check, month))).unwrap_err();
    assert!(error.to_string().contains("past the year 2252"), "{error}");
    race.finish();
}

#[test]
fn a_request_of_ten_thousand_rules() {
    let mut race = Race::new();
    let parts: Vec<_> = (0..10_000).map(|key| part("many", key, Limit::fixed(1, MINUTE), 1)).collect();
    assert!(race.decide(Mode::Check, &parts[9_999..])[0].admits());
    race.decide(Mode::Check, &parts);
    assert!(race.decide(Mode::Check, &parts[..9_999])[0].admits());
    race.finish();
}
