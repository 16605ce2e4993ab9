//! What a store should answer. The model shares no code with the algorithms that it checks.
//!
//! Where the contract leaves a result unspecified, so that correct stores may differ, the model takes any answer
//! in the range allowed, or tells the player to leave the step out.

use super::limit_model::Retention::{Longest, Shortest};
use super::limit_model::{LimitModel, TOLERATED_STEP};
use crate::algorithm::{Fit, Standing};
use crate::amendment::Action;
use crate::key_bytes::KeyBytes;
use crate::limit::Algorithm;
use crate::name::Name;
use crate::quota::Quota;
use crate::request::{Charge, Mode, Outcome, Part, Ruling, Scope, Ticket, Verdict};
use crate::time::Micros;

#[derive(Clone, Default)]
pub(super) struct Model {
    key_models: Vec<KeyModel>,
}

/// Everything about one key under one rule.
#[derive(Clone)]
struct KeyModel {
    scope: Scope,
    key: KeyBytes,
    limits: Vec<LimitModel>,
    ban: Option<ModelBan>,
    block: Option<ModelBan>,
}

#[derive(Clone, Copy)]
struct ModelBan {
    from: Micros,
    length: Micros,
}

impl Model {
    /// The right verdict, without receipts. Where several are right, it is the one that the store `claims`,
    /// if that is among them.
    pub(super) fn decide(&mut self, mode: Mode, parts: &[Part], now: Micros, claims: &[Ruling]) -> Verdict {
        if mode == Mode::Peek {
            let unbanning: Vec<_> = parts.iter().map(|part| Part { ban: None, ..part.clone() }).collect();
            let asked = |key_model: &&KeyModel| {
                parts.iter().any(|part| (part.scope, part.key) == (key_model.scope, key_model.key))
            };
            let mut copy = Self { key_models: self.key_models.iter().filter(asked).cloned().collect() };
            return copy.decide(Mode::Check, &unbanning, now, claims);
        }
        let claim = |part: usize, charge: usize| {
            claims.get(part).and_then(|ruling| ruling.outcomes.get(charge)).copied().unwrap_or_default()
        };
        let mut verdict = Verdict::new();
        for (p, part) in parts.iter().enumerate() {
            let key_model = self.key_model(part.scope, part.key);
            let banned_for = key_model.refused_for(now);
            let outcomes = part.charges.iter().enumerate().map(|(c, charge)| {
                let limit = key_model.limit(&charge.quota, charge.cost_name);
                limit.apply_quota(&charge.quota, now);
                Outcome { fit: fit(limit, charge, now, claim(p, c).fit), ..Outcome::default() }
            });
            verdict.push(Ruling { banned_for, outcomes: outcomes.collect() });
        }
        let admitted = mode != Mode::Denied && verdict.iter().all(Ruling::admits);
        for (p, (part, ruling)) in parts.iter().zip(&mut verdict).enumerate() {
            let key_model = self.key_model(part.scope, part.key);
            for (c, (charge, outcome)) in part.charges.iter().zip(&mut ruling.outcomes).enumerate() {
                let limit = key_model.limit(&charge.quota, charge.cost_name);
                if admitted {
                    outcome.taken = take(limit, charge, mode, now, claim(p, c).taken);
                }
                outcome.standing = standing(limit, &charge.quota, now, claim(p, c).standing);
            }
            let limited = ruling.outcomes.iter().any(|outcome| matches!(outcome.fit, Fit::After(_)));
            if let Some(length) = part.ban.filter(|_| limited && ruling.banned_for == 0) {
                key_model.ban = Some(ModelBan { from: now, length });
                ruling.banned_for = length;
            }
            key_model.limits.retain(|limit| !limit.is_empty());
        }
        verdict
    }

    /// Applies an action. Its refunds are for what the call `charged_by` charged.
    pub(super) fn amend(
        &mut self,
        scope: Scope,
        key: KeyBytes,
        action: &Action,
        charged_by: Ticket,
        now: Micros,
    ) {
        let key_model = self.key_model(scope, key);
        if let Action::GiveBack(refunds) | Action::Undo { refunds, .. } = action {
            for refund in refunds {
                key_model.limit(&refund.quota, refund.cost_name).give_back(charged_by, refund.amount, now);
            }
        }
        match action {
            Action::Add { ticket, charges } => {
                for charge in charges {
                    let limit = key_model.limit(&charge.quota, charge.cost_name);
                    limit.apply_quota(&charge.quota, now);
                    limit.charge(&charge.quota, charge.cost, now, Some(*ticket), None);
                }
            }
            Action::GiveBack(_) => {}
            Action::Undo { ticket, .. } => {
                key_model.slots().for_each(|slots| slots.release(*ticket));
                key_model.ban = None;
            }
            Action::Release(ticket) => key_model.slots().for_each(|slots| slots.release(*ticket)),
            Action::Renew { ticket, ttl } => {
                key_model.slots().for_each(|slots| slots.renew(*ticket, *ttl, now))
            }
            Action::Block(length) => {
                key_model.refused_for(now);
                if key_model.block.is_none_or(|block| block.end() < now + length) {
                    key_model.block = Some(ModelBan { from: now, length: *length });
                }
            }
            Action::Unblock => (key_model.ban, key_model.block) = (None, None),
            Action::Reset => (key_model.ban, key_model.block, key_model.limits) = (None, None, Vec::new()),
        }
        key_model.limits.retain(|limit| !limit.is_empty());
    }

    /// Whether the contract leaves unspecified what the action does, as it does where debt stops growing.
    pub(super) fn is_unspecified(&self, scope: Scope, key: KeyBytes, action: &Action, now: Micros) -> bool {
        let key_model =
            self.key_models.iter().filter(|key_model| (key_model.scope, key_model.key) == (scope, key));
        key_model.flat_map(|key_model| &key_model.limits).any(|limit| match action {
            Action::Add { charges, .. } => charges.iter().any(|charge| {
                limit.is_for(&charge.quota, charge.cost_name) && limit.debt_is_unspecified(charge.cost, now)
            }),
            Action::GiveBack(_) | Action::Undo { .. } => limit.capped,
            _ => false,
        })
    }

    /// Whether stores may differ in how much the last refund has given back.
    pub(super) fn has_leeway(&self) -> bool {
        self.key_models.iter().flat_map(|key_model| &key_model.limits).any(|limit| limit.leeway > 0)
    }

    /// The keys on which stores may differ if the clock goes back from `now`.
    pub(super) fn unspecified_after_step_back(&self, now: Micros) -> Vec<(Scope, KeyBytes)> {
        let open = self.key_models.iter().filter(|key_model| {
            // A store that only hides what has expired finds nothing to clear, and then shows it again.
            (key_model.limits.is_empty() && key_model.refusal_ends().next().is_none())
                || key_model.refusal_ends().any(|end| end <= now)
                || key_model.limits.iter().any(|limit| limit.step_back_is_unspecified(now))
        });
        open.map(|key_model| (key_model.scope, key_model.key)).collect()
    }

    /// The moments after `now` at which something runs out, in order.
    pub(super) fn ends(&self, now: Micros) -> Vec<Micros> {
        let mut ends = Vec::new();
        for key_model in &self.key_models {
            ends.extend(key_model.refusal_ends().filter(|end| *end > now));
            ends.extend(key_model.limits.iter().flat_map(|limit| limit.ends(now)));
        }
        ends.sort_unstable();
        ends.dedup();
        ends
    }

    /// Every key that it has heard of.
    pub(super) fn keys(&self) -> Vec<(Scope, KeyBytes)> {
        self.key_models.iter().map(|key_model| (key_model.scope, key_model.key)).collect()
    }

    fn key_model(&mut self, scope: Scope, key: KeyBytes) -> &mut KeyModel {
        let new = KeyModel { scope, key, limits: Vec::new(), ban: None, block: None };
        find_or_push(&mut self.key_models, |key_model| (key_model.scope, key_model.key) == (scope, key), new)
    }
}

impl KeyModel {
    fn limit(&mut self, quota: &Quota, name: Option<Name>) -> &mut LimitModel {
        find_or_push(&mut self.limits, |limit| limit.is_for(quota, name), LimitModel::new(quota, name))
    }

    fn slots(&mut self) -> impl Iterator<Item = &mut LimitModel> {
        self.limits.iter_mut().filter(|limit| limit.algorithm == Algorithm::Concurrent)
    }

    fn refused_for(&mut self, now: Micros) -> Micros {
        for refusal in self.ban.iter_mut().chain(&mut self.block) {
            if refusal.from > now + TOLERATED_STEP {
                refusal.from = now;
            }
        }
        self.refusal_ends().max().map_or(0, |end| end.saturating_sub(now))
    }

    fn refusal_ends(&self) -> impl Iterator<Item = Micros> {
        self.ban.into_iter().chain(self.block).map(ModelBan::end)
    }
}

impl ModelBan {
    fn end(self) -> Micros {
        self.from + self.length
    }
}

fn fit(limit: &LimitModel, charge: &Charge, now: Micros, claim: Fit) -> Fit {
    if charge.cost > charge.quota.capacity() {
        return Fit::Never;
    }
    let waits = [Shortest, Longest].map(|retention| limit.wait(&charge.quota, charge.cost, now, retention));
    match either(waits, if let Fit::After(wait) = claim { wait } else { 0 }) {
        0 => Fit::Now,
        _ if limit.algorithm == Algorithm::Concurrent => Fit::Busy,
        wait => Fit::After(wait),
    }
}

fn take(limit: &mut LimitModel, charge: &Charge, mode: Mode, now: Micros, claim: u64) -> u64 {
    let (ticket, ttl) = match mode {
        Mode::Hold { ticket, ttl } => (Some(ticket), ttl),
        _ if limit.algorithm == Algorithm::Concurrent => return 0,
        _ => (None, None),
    };
    let tenths = [Shortest, Longest].map(|retention| limit.remaining(&charge.quota, now, retention) / 10);
    let taken = either(tenths.map(|tenth| tenth.min(charge.up_to).max(charge.cost)), claim);
    if taken > 0 {
        limit.charge(&charge.quota, taken, now, ticket, ttl);
    }
    taken
}

fn standing(limit: &LimitModel, quota: &Quota, now: Micros, claim: Standing) -> Standing {
    let remaining = [Shortest, Longest].map(|retention| limit.remaining(quota, now, retention));
    let resets = [Shortest, Longest].map(|retention| match limit.algorithm {
        Algorithm::Concurrent => 0,
        _ => limit.time_until(0, now, retention),
    });
    Standing { remaining: either(remaining, claim.remaining), reset_after: either(resets, claim.reset_after) }
}

/// The claim if it lies between the two answers, or else the exact one.
fn either([exact, other]: [u64; 2], claim: u64) -> u64 {
    if (exact.min(other)..=exact.max(other)).contains(&claim) { claim } else { exact }
}

fn find_or_push<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool, new: T) -> &mut T {
    let index = items.iter().position(wanted).unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    });
    &mut items[index]
}
