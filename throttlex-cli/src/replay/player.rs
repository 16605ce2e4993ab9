//! One policy's limiter, fed one recorded request after another.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use anyhow::{Result, bail};
use throttlex::policy::{Evaluator, Flow, Rule};
use throttlex::store::Micros;
use throttlex::{Allowed, Denied, Event, KeyBytes, MemoryStore, Permit, Policy, PolicyLimiter, Request};

use super::clock::ReplayClock;
use super::namespace::Namespace;
use crate::functions::Functions;
use crate::needs::Needs;
use crate::traffic::Entry;
use crate::wording;

/// For breakers and adaptive counts, no budget to speak of: an eviction would change the answers.
const MEMORY: usize = usize::MAX / 2;

pub struct Player {
    /// The policy's file, safe to print.
    pub name: String,
    /// Goes first, so that the permits that are dropped after it write nothing.
    namespace: Option<Namespace>,
    evaluator: Evaluator,
    limiter: PolicyLimiter,
    clock: ReplayClock,
    /// For each rule.
    needs: Vec<Needs>,
    /// Permits by their end and line, with whether their work fails.
    held: BTreeMap<(Micros, u64), (Box<Permit>, bool)>,
    shadow_denials: Receiver<&'static str>,
    /// The rules that applied to the latest request.
    applied: Vec<Applied>,
}

/// What became of a request.
pub struct Played<'a> {
    pub answer: Result<Allowed, Denied>,
    pub flow: Flow,
    pub applied: &'a [Applied],
}

/// A rule that applied to a request.
pub struct Applied {
    /// Its position in the policy.
    pub rule: usize,
    pub key: KeyBytes,
    /// Whether the denial is this rule's, or for a shadow rule would have been.
    pub denies: bool,
    pub lacks_key: bool,
}

impl Player {
    /// Every store that the policy names is the Redis at `url`, or else memory.
    pub fn new(file: &Path, functions: &Functions, url: Option<&str>) -> Result<Self> {
        let (name, policy) = (wording::path(file), on_one_store(Policy::from_file(file)?)?);
        if let Some(function) = policy.functions().find(|function| !functions.has(function)) {
            bail!(
                "{name} calls the program's function `{function}`: give its results with --function {function}=FILE"
            );
        }
        let (clock, (report, shadow_denials)) = (ReplayClock::new(), mpsc::channel());
        let namespace = url.map(|url| Namespace::connect(url, &clock)).transpose()?;
        let mut builder =
            functions.limiter(&policy).name("replay").clock(clock.clone()).memory_budget(MEMORY);
        if policy.rules().iter().any(|rule| rule.terms().shadow) {
            builder = builder.on_event(move |event| {
                if let Event::ShadowDenied { denied, .. } = event {
                    let _replay_is_over = report.send(denied.rule().unwrap_or_default());
                }
            });
        }
        builder = match &namespace {
            Some(namespace) => builder.store(namespace.store.clone()),
            None => builder.store(MemoryStore::for_replay()),
        };
        Ok(Self {
            name,
            namespace,
            evaluator: functions.evaluator(&policy)?,
            limiter: builder.build()?,
            clock,
            needs: policy.rules().iter().map(Needs::of).collect(),
            held: BTreeMap::new(),
            shadow_denials,
            applied: Vec::new(),
        })
    }

    pub fn policy(&self) -> &Policy {
        self.evaluator.policy()
    }

    /// Entries must come in time order. Permits that end at an entry's time end before it.
    pub fn play(&mut self, entry: &Entry<'_>, request: &Request<'_>) -> Result<Played<'_>> {
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= entry.time) {
            let ((end, _), (permit, failed)) = first.remove_entry();
            self.clock.advance_to(end);
            if failed { permit.fail() } else { permit.succeed() }
        }
        self.clock.advance_to(entry.time);

        self.applied.clear();
        let flow = self.evaluator.evaluate(request, |found| {
            let lacks_key = found.missing.is_some();
            self.applied.push(Applied { rule: found.rule, key: found.key, denies: false, lacks_key });
        });
        let answer = self.decide(entry, request);
        if let Some(namespace) = &mut self.namespace {
            namespace.vouch(entry.time)?;
        }
        let rules = self.evaluator.policy().rules();
        for name in
            answer.as_ref().err().and_then(Denied::rule).into_iter().chain(self.shadow_denials.try_iter())
        {
            let position =
                self.applied.iter().position(|applied| rules[applied.rule].name().as_str() == name);
            position.into_iter().for_each(|position| self.applied[position].denies = true);
        }
        Ok(Played { answer, flow, applied: &self.applied })
    }

    /// Takes a permit only where a rule has a use for it.
    fn decide(&mut self, entry: &Entry<'_>, request: &Request<'_>) -> Result<Allowed, Denied> {
        let (lasts, ends_known) =
            (entry.duration.is_some(), entry.duration.is_some() || entry.failed.is_some());
        let wants = |needs: Needs| needs.slots && lasts || needs.outcomes && ends_known;
        if !self.applied.iter().any(|applied| wants(self.needs[applied.rule])) {
            return self.limiter.check(request).blocking();
        }
        let duration = entry.duration.unwrap_or(0);
        self.namespace.iter().for_each(|namespace| namespace.store.hold_for(duration));
        let permit = self.limiter.acquire(request).blocking()?;
        let allowed = Allowed::clone(&permit);
        self.held.insert((entry.time + duration, entry.line), (Box::new(permit), entry.failed == Some(true)));
        Ok(allowed)
    }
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
