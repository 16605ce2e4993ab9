//! The timelines of each property.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::recipe::{TimelineSpec, advance};
use super::{look_alikes, quota, sizes};
use crate::amendment::Action;
use crate::key_bytes::KeyBytes;
use crate::limit::Limit;
use crate::name::Name;
use crate::request::{Charge, Few, Mode, Part, Scope, Ticket};
use crate::testkit::{Property, Step, Timeline};
use crate::time::{DAY, SECOND};

/// The timelines that the kit plays for `property`.
pub fn timeline(property: Property) -> impl Strategy<Value = Timeline> {
    let plain = TimelineSpec::default();
    let rich = TimelineSpec { lists: true, bans: true, permits: true, ..plain };
    let steps = match property {
        Property::ExactDecisions => plain.steps(),
        Property::Expiry => rich.with_rules(expiry),
        Property::Reclaiming => rich.with_rules(|recipe, rules| {
            vec(recipe.step(rules), 3..8).prop_map(|steps| [steps, vec![Step::Reclaim]].concat())
        }),
        Property::Lists => TimelineSpec { lists: true, ..plain }.steps(),
        Property::KeyIsolation => isolation().boxed(),
        Property::LimitChanges => TimelineSpec { changes: true, ..plain }.steps(),
        Property::Bans => TimelineSpec { bans: true, ..plain }.steps(),
        Property::Permits => TimelineSpec { permits: true, ..plain }.with_rules(permits),
        Property::Leases => TimelineSpec { leases: true, permits: true, ..plain }.steps(),
        Property::ClockSteps => TimelineSpec { steps_back: true, lists: false, ..rich }.steps(),
        Property::Bounds => {
            TimelineSpec { extremes: true, changes: true, leases: true, lists: false, ..rich }.steps()
        }
        Property::FullLogs => full_log().boxed(),
        Property::Races => rich.with_rules(races),
        Property::DroppedFutures => TimelineSpec { lists: true, ..plain }.with_rules(|recipe, rules| {
            let abandon =
                (0..4_usize, recipe.parts(rules)).prop_map(|(polls, parts)| Step::Abandon { polls, parts });
            vec(prop_oneof![abandon, recipe.step(rules)], 4..16)
        }),
        Property::Mixed => TimelineSpec { changes: true, leases: true, steps_back: true, ..rich }.steps(),
        Property::LongLives => sizes::long_lives().boxed(),
        Property::ManyLimits => sizes::many_limits().boxed(),
        Property::ManyKeys => sizes::many_keys().boxed(),
        Property::LargeValues => sizes::large_values().boxed(),
        Property::Sweeps => sizes::sweeps().boxed(),
    };
    // From 2001 to 2021, at any microsecond or at midnight before the end of a February or a year.
    let days = select(vec![11_381, 12_476, 12_783, 18_320, 18_627]).prop_map(|day| day * DAY);
    let start = match property {
        // In 1971, which leaves 54 years before the horizon.
        Property::LongLives => (365 * DAY..730 * DAY).boxed(),
        _ => prop_oneof![11_323 * DAY..18_628 * DAY, days].boxed(),
    };
    (start, steps).prop_map(|(start, steps)| Timeline { start, steps })
}

/// Now and then a permit outlives the state that it was charged to, and is refunded to the next.
fn permits(recipe: TimelineSpec, rules: &[Part]) -> impl Strategy<Value = Vec<Step>> + use<> {
    let hold = Step::Decide(Mode::Hold { ticket: Ticket(1), ttl: Some(SECOND) }, rules.into());
    let reset = Step::Amend(rules[0].scope, rules[0].key, Action::Reset);
    let late =
        select(vec![reset, Step::AdvanceToEnd { nth: usize::MAX, short: false }]).prop_map(move |end| {
            vec![hold.clone(), end, hold.clone(), Step::GiveBack { permit: 1, percent: 100 }]
        });
    let run = prop_oneof![3 => vec(recipe.step(rules), 5), 1 => late];
    vec(run, 2..8).prop_map(|runs| runs.concat())
}

/// A few calls, and then a look at everything on both sides of each end.
fn expiry(recipe: TimelineSpec, rules: &[Part]) -> impl Strategy<Value = Vec<Step>> + use<> {
    let edge = [true, false].map(|short| [Step::AdvanceToEnd { nth: 0, short }, Step::Look]).concat();
    vec(recipe.step(rules), 2..8).prop_map(move |steps| [steps, vec![edge.clone(); 4].concat()].concat())
}

/// Every key is charged twice, and one is blocked and another reset in between.
fn isolation() -> impl Strategy<Value = Vec<Step>> {
    (look_alikes(), quota()).prop_map(|(subjects, quota)| {
        let checks = subjects.iter().map(|&(scope, key)| {
            let part = Part { scope, key, ban: None, charges: Few::from_elem(Charge::new(quota, 1), 1) };
            Step::Decide(Mode::Hold { ticket: Ticket(1), ttl: Some(SECOND) }, Few::from_elem(part, 1))
        });
        let amendments = subjects.iter().zip([Action::Block(SECOND), Action::Reset]);
        checks.chain(amendments.map(|(&(scope, key), action)| Step::Amend(scope, key, action))).collect()
    })
}

/// Fills a log of 1,000 at moments of their own, and then goes on under a higher count.
fn full_log() -> impl Strategy<Value = Vec<Step>> {
    (SECOND..100 * SECOND, 1_001..1_100_u64).prop_flat_map(|(period, higher)| {
        let (scope, key) = (Scope::new(Name::new(""), Name::new("a")), KeyBytes::UNIT);
        let rule = move |count| {
            let quota = Limit::sliding(count, Duration::from_micros(period)).quota();
            [Part {
                scope,
                key,
                ban: None,
                charges: quota.into_iter().map(|quota| Charge::new(quota, 1)).collect(),
            }]
        };
        let checks = move |count, times| {
            let check = Step::Decide(Mode::Check, rule(count)[..].into());
            vec(1..period / 700, times).prop_map(move |gaps| {
                Vec::from_iter(
                    gaps.into_iter().flat_map(|gap| [Step::Advance(gap), check.clone(), Step::Retry]),
                )
            })
        };
        let anything = vec(TimelineSpec { permits: true, ..TimelineSpec::default() }.step(&rule(higher)), 40);
        (checks(1_000, 1_030), checks(higher, 150), anything).prop_map(|steps| <[_; 3]>::from(steps).concat())
    })
}

fn races(recipe: TimelineSpec, rules: &[Part]) -> impl Strategy<Value = Vec<Step>> + use<> {
    let racer = prop_oneof![4 => recipe.decide(rules), 1 => recipe.add(rules)];
    let race = (4..32_usize, any::<bool>(), racer.prop_map(Box::new));
    let race = race.prop_map(|(callers, threads, step)| Step::Race { callers, threads, step });
    vec((race, advance(rules)).prop_map(<[Step; 2]>::from), 2..6).prop_map(|steps| steps.concat())
}
