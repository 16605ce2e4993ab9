//! One key's state under one limit, through changes of the limit and of the clock.

use crate::algorithm::{Fit, Standing, Usage};
use crate::amendment::Refund;
use crate::name::Name;
use crate::quota::Quota;
use crate::request::{Receipt, Ticket};
use crate::time::{Micros, STANDSTILL};

/// What one key has used of one limit, and the limit that it was used of.
#[derive(Clone, Debug)]
pub struct Tally {
    /// The limit as last presented. A bucket drains at this count until another is presented.
    pub quota: Quota,
    /// The name of the limit's cost.
    pub cost_name: Option<Name>,
    /// The ticket of the first receipt since the usage was last nothing, or 0 if there was none.
    pub epoch: u64,
    /// What is used.
    pub usage: Usage,
}

impl Tally {
    /// Nothing used.
    #[inline]
    pub fn new(quota: Quota, cost_name: Option<Name>) -> Self {
        Self { quota, cost_name, epoch: 0, usage: Usage::new(quota.algorithm()) }
    }

    /// Whether this is the state of such a limit.
    #[inline(always)]
    pub fn counts(&self, quota: &Quota, cost_name: Option<Name>) -> bool {
        self.quota.same_shape(quota) && self.cost_name == cost_name
    }

    /// Whether nothing is in use at `now`.
    #[inline(always)]
    pub fn is_spent(&self, now: Micros) -> bool {
        self.usage.is_spent(&self.quota, now)
    }

    /// Brings the state in line with the clock and with the limit as it is now, keeping what is used.
    #[inline(always)]
    pub fn present(&mut self, quota: &Quota, now: Micros) {
        self.follow_clock(now);
        if self.quota != *quota {
            self.change_quota(quota, now);
        }
    }

    /// Moves state that is too far in the future to `now`. Receipts then no longer match.
    #[inline(always)]
    pub(crate) fn follow_clock(&mut self, now: Micros) {
        if self.usage.at() > now + STANDSTILL {
            self.usage.rewind(now);
            self.epoch = 0;
        }
    }

    /// Whether `cost` fits `quota`, which has been [presented](Self::present).
    #[inline(always)]
    pub fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        self.usage.fit(&self.quota_for(quota), now, cost)
    }

    /// What is left of `quota`, which has been [presented](Self::present).
    #[inline(always)]
    pub fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        self.usage.standing(&self.quota_for(quota), now)
    }

    /// Charges a rate limit, whether or not `amount` fits. With a ticket, the receipt is good for a refund.
    #[inline(always)]
    pub fn add(&mut self, now: Micros, amount: u64, ticket: Option<Ticket>) -> Receipt {
        if self.epoch != 0 && self.is_spent(now) {
            self.epoch = 0;
        }
        self.usage.add(&self.quota, now, amount);
        let Some(Ticket(ticket)) = ticket else { return Receipt::default() };
        if self.epoch == 0 {
            self.epoch = ticket;
            if let Usage::Bucket(bucket) = &mut self.usage {
                bucket.peak = self.quota.count();
            }
        }
        Receipt { epoch: self.epoch, at: self.usage.at() }
    }

    /// Gives back what the refund asks for, if its charge was made to this very state.
    pub fn give_back(&mut self, refund: &Refund, now: Micros) {
        self.follow_clock(now);
        if self.epoch != 0 && self.epoch == refund.receipt.epoch && !self.is_spent(now) {
            let amount = refund.amount.min(refund.charged);
            self.usage.give_back(&self.quota, now, refund.receipt.at, refund.charged, amount);
        }
    }

    /// If debt has stopped growing short of `owed`, a refund would take away usage that is not its own.
    pub(crate) fn void_receipts_if_forgiven(&mut self, owed: u64, now: Micros) {
        if self.usage.used_at(&self.quota, now) < owed {
            self.epoch = 0;
        }
    }

    #[cold]
    fn change_quota(&mut self, quota: &Quota, now: Micros) {
        let owed = self.usage.used_at(&self.quota, now);
        if let Usage::Bucket(bucket) = &mut self.usage {
            // A count of 0 would never drain, so such a bucket goes on at the count that it had.
            if quota.count() == 0 {
                return;
            }
            if quota.count() != self.quota.count() {
                bucket.change_count(&self.quota, quota, now);
            }
        }
        self.quota = *quota;
        self.void_receipts_if_forgiven(owed, now);
    }

    /// The presented capacity, with the count that the state drains at.
    #[inline(always)]
    fn quota_for(&self, quota: &Quota) -> Quota {
        let [_, capacity, shape] = quota.to_words();
        Quota::from_words([self.quota.count(), capacity, shape])
    }
}
