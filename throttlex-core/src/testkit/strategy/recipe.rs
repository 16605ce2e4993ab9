//! Random rules, and random steps on them.

use std::time::Duration;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::Union;

use super::{changed, cost, extreme_quota, quota};
use crate::amendment::Action;
use crate::key::Key;
use crate::key_bytes::KeyBytes;
use crate::limit::{Algorithm, Limit};
use crate::name::Name;
use crate::quota::{MAX_COUNT, Quota};
use crate::request::{Charge, Few, Mode, Part, Scope, Ticket};
use crate::testkit::Step;
use crate::time::{CENTURY, DAY, MILLISECOND, Micros, SECOND};

/// What a property's timelines are made of.
#[derive(Clone, Copy, Default)]
pub(super) struct TimelineSpec {
    /// Several rules in a request, and several limits in a rule.
    pub(super) lists: bool,
    /// Counts, bursts and periods that change between requests.
    pub(super) changes: bool,
    /// Rules with a `ban`, blocks and unblocks.
    pub(super) bans: bool,
    /// Holds, and the amendments that follow them.
    pub(super) permits: bool,
    /// Charges that may take more than their cost.
    pub(super) leases: bool,
    /// A clock that steps back.
    pub(super) steps_back: bool,
    /// Numbers at the stated bounds.
    pub(super) extremes: bool,
}

impl TimelineSpec {
    pub(super) fn steps(self) -> BoxedStrategy<Vec<Step>> {
        self.with_rules(|recipe, rules| vec(recipe.step(rules), 10..40))
    }

    /// Draws the rules that a timeline keeps coming back to, and then its steps.
    pub(super) fn with_rules<S>(self, steps: fn(Self, &[Part]) -> S) -> BoxedStrategy<Vec<Step>>
    where
        S: Strategy<Value = Vec<Step>> + 'static,
    {
        // Two rules on one key are in one group even where a store spreads its keys.
        let subjects = [("a", "k"), ("b", "k"), ("a", "l")]
            .map(|(rule, key)| (Scope::new(Name::new(""), Name::new(rule)), key.to_key_bytes()));
        let rules = (1..=if self.lists { 3_usize } else { 1 }).prop_flat_map(move |count| {
            subjects[..count].iter().map(|subject| self.rule(*subject)).collect::<Vec<_>>()
        });
        rules.prop_flat_map(move |rules| steps(self, &rules)).boxed()
    }

    fn rule(self, (scope, key): (Scope, KeyBytes)) -> impl Strategy<Value = Part> + use<> {
        let quotas = match self {
            Self { extremes: true, .. } => extreme_quota().boxed(),
            Self { leases: true, .. } => (quota(), select(vec![1, 30, 700])).prop_map(scaled).boxed(),
            _ => quota().boxed(),
        };
        let quotas = quotas.prop_filter("nothing would hold it", move |quota| {
            self.permits || self.lists || quota.algorithm() != Algorithm::Concurrent
        });
        let names = weighted(0.3, select(vec!["tokens", "Tokens"]).prop_map(Name::new));
        let limits = vec((quotas, names, 0..4), 1..=if self.lists { 3 } else { 1 });
        (limits, weighted(0.6, self.length())).prop_map(move |(limits, ban)| {
            let mut charges = Few::<Charge>::new();
            for (quota, cost_name, die) in limits {
                // Some limits differ only in the name of their cost.
                let quota = charges.first().filter(|_| die == 0).map_or(quota, |first| first.quota);
                if !charges.iter().any(|other| other.quota.same_shape(&quota) && other.cost_name == cost_name)
                {
                    charges.push(Charge { cost_name, ..Charge::new(quota, 1) });
                }
            }
            Part { scope, key, ban: ban.filter(|_| self.bans), charges }
        })
    }

    pub(super) fn step(self, rules: &[Part]) -> BoxedStrategy<Step> {
        let amend = |action: BoxedStrategy<Action>| {
            (select(rules.to_vec()), action)
                .prop_map(|(rule, action)| Step::Amend(rule.scope, rule.key, action))
        };
        let permit = || prop_oneof![2 => Just(0), 2 => 0..6_usize];
        let percent = prop_oneof![Just(100), 1..100_u8];
        let give_back = (permit(), percent).prop_map(|(permit, percent)| Step::GiveBack { permit, percent });
        let back = prop_oneof![
            1..10 * SECOND,
            select(vec![1, 10 * SECOND, 10 * SECOND + 1]),
            10 * SECOND..100 * SECOND,
            10 * SECOND..40 * DAY,
        ];
        let choices = [
            (true, 40, self.decide(rules)),
            (true, 8, advance(rules).boxed()),
            (true, 5, to_end().boxed()),
            (true, 10, Just(Step::Retry).boxed()),
            (self.bans || self.permits, 1, amend(Just(Action::Reset).boxed()).boxed()),
            (self.bans, 2, amend(self.length().prop_map(Action::Block).boxed()).boxed()),
            (self.bans, 3, amend(Just(Action::Unblock).boxed()).boxed()),
            (self.permits, 6, self.add(rules).boxed()),
            (self.permits, 10, give_back.boxed()),
            (self.permits, 3, permit().prop_map(Step::Undo).boxed()),
            (self.permits, 4, permit().prop_map(Step::Release).boxed()),
            (
                self.permits,
                4,
                (permit(), self.length()).prop_map(|(permit, ttl)| Step::Renew(permit, ttl)).boxed(),
            ),
            (self.steps_back, 8, back.prop_map(Step::StepBack).boxed()),
        ];
        let chosen = choices.into_iter().filter(|(wanted, ..)| *wanted);
        Union::new_weighted(chosen.map(|(_, weight, step)| (weight, step)).collect()).boxed()
    }

    pub(super) fn decide(self, rules: &[Part]) -> BoxedStrategy<Step> {
        let hold = weighted(0.9, self.length()).prop_map(move |ttl| match self.permits {
            true => Mode::Hold { ticket: Ticket(1), ttl },
            false => Mode::Check,
        });
        let modes =
            prop_oneof![6 => hold, 3 => Just(Mode::Check), 1 => Just(Mode::Peek), 1 => Just(Mode::Denied)];
        (modes, self.parts(rules)).prop_map(|(mode, parts)| Step::Decide(mode, parts)).boxed()
    }

    pub(super) fn add(self, rules: &[Part]) -> impl Strategy<Value = Step> + use<> {
        let times = if self.extremes { vec![1, 3, MAX_COUNT] } else { vec![1, 1, 3] };
        (self.parts(rules), select(times)).prop_map(|(mut parts, times)| {
            let Part { scope, key, mut charges, .. } = parts.swap_remove(0);
            charges
                .iter_mut()
                .for_each(|charge| charge.cost = charge.cost.saturating_mul(times).min(MAX_COUNT));
            Step::Amend(scope, key, Action::Add { ticket: Ticket(1), charges })
        })
    }

    pub(super) fn parts(self, rules: &[Part]) -> impl Strategy<Value = Few<Part>> + use<> {
        let all: Vec<_> = rules.iter().map(|rule| self.part(rule)).collect();
        let some = subsequence(Vec::from_iter(0..rules.len()), 1..=rules.len()).prop_shuffle();
        (all, some).prop_map(|(all, some)| some.into_iter().map(|index| all[index].clone()).collect())
    }

    fn part(self, rule: &Part) -> impl Strategy<Value = Part> + use<> {
        let Part { scope, key, ban, .. } = *rule;
        let charges: Vec<_> = rule.charges.iter().map(|charge| self.charge(*charge)).collect();
        (charges, 0..12_usize).prop_map(move |(mut charges, die)| {
            // A tier or a reload can leave a limit out.
            if die < charges.len() && (self.lists || self.bans) {
                charges.remove(die);
            }
            Part { scope, key, ban, charges: charges.into() }
        })
    }

    fn charge(self, charge: Charge) -> impl Strategy<Value = Charge> + use<> {
        let usual = charge.quota;
        (changed(usual), cost(usual), 0..=usual.capacity() / 4, 0..20).prop_map(
            move |(other, cost, up_to, die)| {
                let quota = match die {
                    0..6 if self.changes => other,
                    6 if self.changes && !self.lists && usual.period() > 0 => {
                        let period = Some(Duration::from_micros(usual.period() + 1).into());
                        Limit { period, ..usual.limit() }.quota().unwrap_or(usual)
                    }
                    _ => usual,
                };
                let leased = self.leases
                    && die % 2 == 0
                    && !matches!(usual.algorithm(), Algorithm::Leaky | Algorithm::Concurrent);
                if leased {
                    Charge { quota, cost: cost.min(3), up_to, ..charge }
                } else {
                    Charge { quota, cost, ..charge }
                }
            },
        )
    }

    /// How long a ban, a block or a slot lasts.
    fn length(self) -> impl Strategy<Value = Micros> + use<> {
        let longest = if self.extremes { CENTURY } else { 3_600 * SECOND };
        prop_oneof![MILLISECOND..5 * SECOND, select(vec![MILLISECOND, 30 * SECOND, longest])]
    }
}

fn scaled((quota, times): (Quota, u64)) -> Quota {
    let limit = quota.limit();
    let burst = limit.burst.map(|burst| burst * times);
    Limit { count: limit.count * times, burst, ..limit }.quota().unwrap_or(quota)
}

pub(super) fn advance(rules: &[Part]) -> impl Strategy<Value = Step> + use<> {
    let periods = rules.iter().flat_map(|rule| &rule.charges).map(|charge| match charge.quota.period() {
        0 if charge.quota.algorithm() == Algorithm::Fixed => 31 * DAY,
        0 => 10 * SECOND,
        period => period,
    });
    let lengths = select(periods.collect::<Vec<_>>()).prop_flat_map(
        |period| prop_oneof![4 => 1..period / 8, 2 => 1..period, 1 => period - 1..=period + 1, 1 => Just(1)],
    );
    lengths.prop_map(Step::Advance)
}

fn to_end() -> impl Strategy<Value = Step> {
    (prop_oneof![3 => Just(0), 1 => 0..8_usize], any::<bool>())
        .prop_map(|(nth, short)| Step::AdvanceToEnd { nth, short })
}
