//! Corrections: charges for what a vendor says that others have used of its quota.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::smallvec;
use throttlex_core::time::SECOND;
use throttlex_core::{
    Action, Algorithm, Charge, Clock, KeyBytes, Limit, Micros, Mode, Outcome, Refund, Ruling, StoreError,
    Ticket,
};

use super::Rule;
use super::rule::ChargeLocation;
use crate::remote::SLOT_TTL;

/// How often a correction is tried again because another charge came first.
const RETRIES: usize = 3;

/// What a rule keeps once it follows a vendor.
#[derive(Default)]
pub(crate) struct Corrections {
    /// What to give back and when, soonest first.
    lapsing: Mutex<VecDeque<(Micros, KeyBytes, Refund)>>,
    /// Held between reading a limit and charging it, where that cannot be one step.
    turn: futures::lock::Mutex<()>,
}

/// A request to leave no more than `remaining` of a limit.
pub(crate) struct Correction {
    /// With its count in force.
    pub(crate) limit: Limit,
    pub(crate) remaining: u64,
    /// The most to charge.
    pub(crate) most: u64,
    /// When to give it back, from now.
    pub(crate) lapse: Option<Micros>,
}

impl Rule {
    /// From now on, the rule's requests are held to what its vendor says.
    pub(crate) fn follow_vendor(&self) -> &Corrections {
        self.corrections.get_or_init(|| {
            self.context.health.claim_budget();
            Arc::default()
        })
    }

    /// Gives what it has charged.
    pub(crate) async fn correct(
        self: &Arc<Self>,
        key: KeyBytes,
        correction: Correction,
    ) -> Result<u64, StoreError> {
        let Correction { mut limit, remaining, most, lapse } = correction;
        // Under a limit that is smaller by `remaining`, what is left is just the difference, and a charge fits only
        // if nobody else has made it meanwhile. So any store does it atomically.
        let smaller = limit.burst.unwrap_or(limit.count).saturating_sub(remaining);
        match limit.algorithm {
            Algorithm::Bucket => limit.burst = Some(smaller),
            _ => limit.count = smaller,
        }
        let cost = smaller.min(most);
        let Some(quota) = limit.quota().ok().filter(|_| cost > 0 && lapse != Some(0)) else { return Ok(0) };
        let charge = Charge { quota, cost_name: limit.cost_name(), cost, up_to: 0 };
        let Outcome { taken, receipt, standing, .. } = self.charge_what_fits(key, charge).await?;
        if let Some(lapse) = lapse.filter(|lapse| taken > 0 && lapse + SECOND / 10 < standing.reset_after) {
            let refund =
                Refund { quota, cost_name: charge.cost_name, receipt, charged: taken, amount: taken };
            self.give_back_at(self.context.now() + lapse, key, refund);
        }
        Ok(taken)
    }

    /// Gives back the corrections that have lapsed by the time that `now` gives.
    #[inline]
    pub(crate) fn end_corrections(self: &Arc<Self>, now: impl FnOnce() -> Micros) {
        let Some(corrections) = self.corrections.get() else { return };
        let (now, mut lapsing) = (now(), corrections.lapsing.lock());
        let due = lapsing.partition_point(|(at, ..)| *at <= now);
        let due: Vec<_> = lapsing.drain(..due).collect();
        drop(lapsing);
        for (_, key, refund) in due {
            self.free(self.home(), key, Action::GiveBack(smallvec![refund]));
        }
    }

    /// Charges as much of `charge` as fits.
    async fn charge_what_fits(&self, key: KeyBytes, mut charge: Charge) -> Result<Outcome, StoreError> {
        let (ticket, most) = (Ticket::random(), charge.cost);
        for _ in 0..=RETRIES {
            let (outcome, is_banned) =
                self.ask_one(key, charge, Mode::Hold { ticket, ttl: Some(SLOT_TTL) }).await?;
            charge.cost = most.min(outcome.standing.remaining);
            if outcome.taken > 0 || charge.cost == 0 {
                return Ok(outcome);
            } else if is_banned {
                break;
            }
        }
        // A blocked key admits no charge, so it has to be forced.
        let _turn = self.follow_vendor().turn.lock().await;
        let (mut outcome, _) = self.ask_one(key, Charge { cost: 0, ..charge }, Mode::Peek).await?;
        charge.cost = most.min(outcome.standing.remaining);
        let receipts =
            self.amend(self.home(), key, Action::Add { ticket, charges: smallvec![charge] }).await?;
        // How long the charge lasts is not known.
        (outcome.taken, outcome.standing.reset_after) = (charge.cost, Micros::MAX);
        outcome.receipt = receipts.first().copied().unwrap_or_default();
        Ok(outcome)
    }

    /// Has the rule's store decide one charge, and says whether the key is banned.
    async fn ask_one(
        &self,
        key: KeyBytes,
        charge: Charge,
        mode: Mode,
    ) -> Result<(Outcome, bool), StoreError> {
        // Otherwise every response in an outage would wait out the store's timeout.
        if let Some(link) = self.backend.remote().map(|remote| &remote.link)
            && link.is_cut_off(link.place(&self.scope, &key).node, self.context.now(), true)
        {
            return Err(StoreError::failed("its circuit breaker is open"));
        }
        let Ruling { banned_for, outcomes } = self.ask(key, mode, smallvec![charge]).await?;
        Ok((outcomes[0], banned_for > 0))
    }

    fn give_back_at(self: &Arc<Self>, due: Micros, key: KeyBytes, refund: Refund) {
        let mut lapsing = self.follow_vendor().lapsing.lock();
        let index = lapsing.partition_point(|(at, ..)| *at <= due);
        lapsing.insert(index, (due, key, refund));
        drop(lapsing);
        // The next request of this process would do it too, but those of other processes would not.
        let (rule, sleep) = (Arc::downgrade(self), self.context.clock.sleep_until(due));
        self.context.clock.spawn(Box::pin(async move {
            sleep.await;
            rule.upgrade().inspect(|rule| rule.end_corrections(|| due));
        }));
    }

    /// Where the rule's store keeps its state while it works.
    fn home(&self) -> ChargeLocation {
        self.backend.remote().map_or(ChargeLocation::Memory, |_| ChargeLocation::Remote)
    }
}
