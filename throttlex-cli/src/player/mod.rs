//! One policy's limiter on a virtual clock, fed one request after another.

mod clock;
mod namespace;
mod rejection;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use anyhow::Result;
use futures_lite::future::block_on;
use throttlex::policy::{Evaluator, Flow, Rule};
use throttlex::store::{Micros, Quota};
use throttlex::{Allowed, Denied, Event, KeyBytes, Limit, Limits, MemoryStore, Name, Permit, Policy};
use throttlex::{PolicyLimiter, Reason, Request, Store};

use self::clock::ReplayClock;
use self::namespace::Namespace;
pub use self::rejection::Rejection;
use crate::functions::Functions;
use crate::live::peek;
use crate::needs::PermitNeeds;
use crate::sent_request::SentRequest;
use crate::traffic::RecordedOutcome;

/// The limiter's name.
const NAME: &str = "replay";
/// A memory budget that is never reached, as an eviction would change the answers.
const MEMORY: usize = usize::MAX / 2;

pub struct Player {
    /// Declared first so that it is dropped first. The permits that are dropped after it then write nothing.
    namespace: Option<Namespace>,
    evaluator: Evaluator,
    limiter: PolicyLimiter,
    store: Arc<dyn Store>,
    clock: ReplayClock,
    /// For each rule.
    needs: Vec<PermitNeeds>,
    /// Permits by their end and number.
    held: BTreeMap<(Micros, u64), (Box<Permit>, RecordedOutcome)>,
    shadow_denials: Receiver<&'static str>,
    /// The rules that applied to the latest request.
    applied: Vec<AppliedRule>,
    uses: Vec<LimitUse>,
}

/// When a request comes, and how it goes if it is admitted.
pub struct RequestTiming {
    pub time: Micros,
    /// Unique to the request, such as its line number.
    pub number: u64,
    pub outcome: RecordedOutcome,
}

/// What became of a request.
pub struct PlayedRequest<'a> {
    pub answer: Result<Allowed, Rejection>,
    pub flow: Flow,
    pub applied: &'a [AppliedRule],
    pub uses: &'a [LimitUse],
}

/// A rule that applied to a request.
pub struct AppliedRule {
    /// Its position in the policy.
    pub rule: usize,
    pub key: KeyBytes,
    /// Whether the denial is this rule's, or for a shadow rule would have been.
    pub denies: bool,
    pub lacks_key: bool,
    limits: Limits,
}

/// Where a request left its key under one limit.
pub struct LimitUse {
    /// The rule's place among those that applied.
    pub applied: usize,
    pub limit: Limit,
    pub capacity: u64,
    /// `None` if the limit had no room for the request.
    pub used: Option<u64>,
}

impl Player {
    /// Every store that the policy names is the Redis at `url`, or else memory.
    pub fn new(policy: Policy, functions: &Functions, url: Option<&str>) -> Result<Self> {
        let policy = on_one_store(policy)?;
        let (clock, (report, shadow_denials)) = (ReplayClock::new(), mpsc::channel());
        let namespace = url.map(|url| Namespace::connect(url, &clock)).transpose()?;
        let mut builder = functions.limiter(&policy).name(NAME).clock(clock.clone()).memory_budget(MEMORY);
        if policy.rules().iter().any(|rule| rule.terms().shadow) {
            builder = builder.on_event(move |event| {
                if let Event::ShadowDenied { denied, .. } = event {
                    let _replay_is_over = report.send(denied.rule().unwrap_or_default());
                }
            });
        }
        let store: Arc<dyn Store> = match &namespace {
            Some(namespace) => namespace.store.clone(),
            None => Arc::new(MemoryStore::for_replay()),
        };
        Ok(Self {
            namespace,
            evaluator: functions.evaluator(&policy)?,
            limiter: builder.store(store.clone()).build()?,
            store,
            clock,
            needs: policy.rules().iter().map(PermitNeeds::of).collect(),
            held: BTreeMap::new(),
            shadow_denials,
            applied: Vec::new(),
            uses: Vec::new(),
        })
    }

    pub fn policy(&self) -> &Policy {
        self.evaluator.policy()
    }

    pub fn evaluator(&self) -> &Evaluator {
        &self.evaluator
    }

    /// Calls must come in time order. Permits that end at a call's time end before it.
    /// `request` is a new one, and is left as the policy saw it.
    pub fn play<'a>(
        &'a mut self,
        call: &RequestTiming,
        sent: &'a SentRequest<'a>,
        request: &mut Request<'a>,
    ) -> Result<PlayedRequest<'a>> {
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= call.time) {
            let ((end, _), (permit, outcome)) = first.remove_entry();
            self.clock.advance_to(end);
            outcome.status.into_iter().for_each(|status| permit.set_status(status));
            if outcome.is_failure() == Some(true) { permit.fail() } else { permit.succeed() }
        }
        self.clock.advance_to(call.time);
        self.applied.clear();
        self.uses.clear();
        if let Err(why) = sent.read(&self.evaluator, request) {
            return Ok(PlayedRequest {
                answer: Err(Rejection::Unreadable(why)),
                flow: Flow::Invalid,
                applied: &[],
                uses: &[],
            });
        }

        let flow = self.evaluator.evaluate(request, |found| {
            let (lacks_key, limits) = (found.missing.is_some(), found.limits.clone());
            self.applied.push(AppliedRule {
                rule: found.rule,
                key: found.key,
                denies: false,
                lacks_key,
                limits,
            });
        });
        // A permit is taken only where a rule has a use for it.
        let answer =
            if self.applied.iter().any(|applied| wants_permit(self.needs[applied.rule], call.outcome)) {
                let duration = call.outcome.duration.unwrap_or(0);
                self.namespace.iter().for_each(|namespace| namespace.store.hold_for(duration));
                self.limiter.acquire(request).blocking().map(|permit| {
                    let allowed = Allowed::clone(&permit);
                    self.held.insert((call.time + duration, call.number), (Box::new(permit), call.outcome));
                    allowed
                })
            } else {
                self.limiter.check(request).blocking()
            };
        let rules = self.evaluator.policy().rules();
        for name in
            answer.as_ref().err().and_then(Denied::rule).into_iter().chain(self.shadow_denials.try_iter())
        {
            let position =
                self.applied.iter().position(|applied| rules[applied.rule].name().as_str() == name);
            position.into_iter().for_each(|position| self.applied[position].denies = true);
        }
        for (place, applied) in self.applied.iter().enumerate() {
            applied.measure(place, &rules[applied.rule], &answer, &*self.store, &mut self.uses)?;
        }
        if let Some(namespace) = &mut self.namespace {
            namespace.verify(call.time)?;
        }
        Ok(PlayedRequest {
            answer: answer.map_err(Rejection::Denied),
            flow,
            applied: &self.applied,
            uses: &self.uses,
        })
    }
}

impl AppliedRule {
    /// Adds what the key has used of each limit, except of one whose count adapts.
    fn measure(
        &self,
        place: usize,
        rule: &Rule,
        answer: &Result<Allowed, Denied>,
        store: &dyn Store,
        uses: &mut Vec<LimitUse>,
    ) -> Result<()> {
        let mut note = |(limit, quota): &(Limit, Quota), remaining: Option<u64>| {
            let (capacity, used) =
                (quota.capacity(), remaining.map(|left| quota.capacity().saturating_sub(left)));
            uses.extend(limit.adaptive.is_none().then_some(LimitUse {
                applied: place,
                limit: *limit,
                capacity,
                used,
            }));
        };
        let statuses = match answer {
            // A decision leaves shadow rules out, so the store is asked. The limit with least left has denied.
            Ok(_) if rule.terms().shadow => {
                let ruling =
                    block_on(store.decide(&peek(Name::new(NAME), rule, self.key, &self.limits)))?.pop();
                let left: Vec<_> =
                    ruling.iter().flat_map(|it| &it.outcomes).map(|it| it.standing.remaining).collect();
                for (entry, remaining) in self.limits.entries().iter().zip(&left) {
                    let has_denied = self.denies && left.iter().all(|other| other >= remaining);
                    note(entry, (!has_denied).then_some(*remaining));
                }
                return Ok(());
            }
            Ok(allowed) => allowed.limits(),
            Err(denied)
                if matches!(
                    denied.reason(),
                    Reason::Limited | Reason::Busy | Reason::Never | Reason::Banned
                ) =>
            {
                denied.limits()
            }
            Err(_) => &[],
        };
        let own = statuses.iter().filter(|status| status.rule() == rule.name().as_str());
        // Under a ban every limit shows nothing remaining, so only those that were exceeded are counted.
        let is_banned = answer.as_ref().is_err_and(|denied| denied.reason() == Reason::Banned);
        for (entry, status) in
            self.limits.entries().iter().zip(own).filter(|(_, it)| it.exceeded() || !is_banned)
        {
            note(entry, (!status.exceeded()).then(|| status.remaining()));
        }
        Ok(())
    }
}

fn wants_permit(needs: PermitNeeds, outcome: RecordedOutcome) -> bool {
    let lasts = outcome.duration.is_some();
    needs.slots && lasts
        || needs.outcomes && (lasts || outcome.is_failure().is_some())
        || needs.status && outcome.status.is_some()
}

/// The policy with all its rules on the default store, and with no leases. Those save a fleet round trips, and
/// memory ignores them, so only without them does Redis give the same answers.
fn on_one_store(policy: Policy) -> Result<Policy> {
    let is_plain = |rule: &Rule| rule.terms().lease.is_none() && rule.store().is_none();
    if policy.rules().iter().all(is_plain) && policy.stores().next().is_none() {
        return Ok(policy);
    }
    // A policy prints with one statement on each line, and its `store` blocks last.
    let text = policy.to_string();
    let lines = text.lines().take_while(|line| !line.starts_with("store ")).map(str::trim_start);
    let kept: Vec<_> =
        lines.filter(|line| !line.starts_with("lease ") && !line.starts_with("store ")).collect();
    Ok(kept.join("\n").parse()?)
}
