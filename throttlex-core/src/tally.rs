//! One key's state under one limit, through changes of the limit and of the clock.

use crate::algorithm::{Fit, Meter, Standing, Usage};
use crate::amendment::Refund;
use crate::name::Name;
use crate::quota::Quota;
use crate::request::{Charge, Mode, Receipt, Ticket};
use crate::time::{MAX_CLOCK_SKEW, Micros};

/// What one key has used of one limit, and the limit that it was used of.
#[derive(Clone, Debug)]
#[repr(C)] // The usage comes first, so that a store in memory can keep it in few cache lines.
pub struct Tally {
    /// What is used.
    pub usage: Usage,
    /// The limit as last presented. A bucket drains at this count until another is presented. A window
    /// with a calendar has the [end](Quota::ending_at) of the window in progress in place of that.
    pub quota: Quota,
    /// The name of the limit's cost.
    pub cost_name: Option<Name>,
    /// The ticket of the first receipt since the usage was last nothing, or 0 if there was none.
    pub epoch: u64,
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
        self.usage.used_at(&self.quota, now) == 0
    }

    /// Brings the state in line with the clock and with the limit as it is now, keeping what is used.
    #[inline(always)]
    pub fn present(&mut self, quota: &Quota, now: Micros) {
        self.follow_clock(now);
        if self.quota != *quota {
            self.change_quota(quota, now);
        }
    }

    /// Moves state that is too far in the future to `now`. A rate's receipts then no longer match.
    #[inline(always)]
    pub(crate) fn follow_clock(&mut self, now: Micros) {
        if self.usage.at() > now + MAX_CLOCK_SKEW {
            if let Some(end) =
                self.quota.stored_end().filter(|end| *end > now + 2 * self.quota.longest_window())
            {
                // The window keeps its end, unless that would shut the key out for more than two of them.
                self.quota = self.quota.ending_at(now + end.saturating_sub(self.usage.at()));
            }
            let time = match &self.usage {
                Usage::Window(window) if !self.quota.has_calendar() => {
                    window.time_after_step_back(&self.quota, now)
                }
                _ => now,
            };
            if time == self.usage.at() {
                return;
            }
            self.usage.rewind(time);
            if !matches!(self.usage, Usage::Slots(_)) {
                self.epoch = 0;
            }
        }
    }

    /// Whether `cost` fits `quota`, which has been [presented](Self::present).
    #[inline(always)]
    pub fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        self.usage.judge(&self.quota_for(quota), now, cost)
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
        if self.quota.has_calendar() {
            self.quota = self.quota.ending_at(self.quota.window_end(self.usage.at()));
        }
        let Some(Ticket(ticket)) = ticket else { return Receipt::default() };
        if self.epoch == 0 {
            self.epoch = ticket;
            if let Usage::Bucket(bucket) = &mut self.usage {
                bucket.peak = self.quota.count();
            }
        }
        Receipt { epoch: self.epoch, at: self.usage.at() }
    }

    /// Takes an admitted charge, and gives the amount and its receipt. Under [`Mode::COUNT`], state that has
    /// given no receipt yet gets the `epoch`.
    #[inline(always)]
    pub(crate) fn charge(&mut self, charge: &Charge, mode: Mode, epoch: u64, now: Micros) -> (u64, Receipt) {
        let amount = charge.amount(|| self.standing(&charge.quota, now));
        let ticket = match (&mut self.usage, mode) {
            _ if amount == 0 => return Default::default(),
            (_, Mode::COUNT) => Some(Ticket(epoch)),
            (Usage::Slots(slots), Mode::Hold { ticket, ttl }) => {
                slots.hold(now, ticket, amount, ttl);
                return (amount, Receipt::default());
            }
            (Usage::Slots(_), _) => return Default::default(),
            (_, Mode::Hold { ticket, .. }) => Some(ticket),
            _ => None,
        };
        (amount, self.add(now, amount, ticket))
    }

    /// Gives back what the refund asks for, if its charge was made to this very state. A bucket keeps back all
    /// that may have drained of it. A [`Record`](crate::Record) remembers more, and so can give back more.
    pub fn give_back(&mut self, refund: &Refund, now: Micros) {
        self.follow_clock(now);
        if self.epoch != 0 && self.epoch == refund.receipt.epoch && !self.is_spent(now) {
            let refund = Refund { amount: refund.amount.min(refund.charged), ..*refund };
            self.usage.give_back(&self.quota, now, &refund);
        }
    }

    /// If debt has stopped growing short of `owed`, a refund would take away usage that is not its own.
    pub(crate) fn void_receipts_if_forgiven(&mut self, owed: u64, now: Micros) {
        if !matches!(self.usage, Usage::Custom(_)) && self.usage.used_at(&self.quota, now) < owed {
            self.epoch = 0;
        }
    }

    #[cold]
    fn change_quota(&mut self, quota: &Quota, now: Micros) {
        let owed = self.usage.used_at(&self.quota, now);
        if self.quota.has_calendar() || quota.has_calendar() {
            // The window in progress runs to its end, and the next one is of the calendar that is presented then.
            return match owed {
                0 => *self = Self::new(*quota, self.cost_name),
                _ => self.quota = quota.ending_at(self.quota.window_end(self.usage.at())),
            };
        }
        if let Usage::Bucket(bucket) = &mut self.usage {
            // A count of 0 would never drain, so such a bucket goes on at the count that it had.
            if quota.count() == 0 {
                return;
            }
            if quota.count() != self.quota.count() {
                bucket.change_count(&self.quota, quota, now);
            }
        }
        if let Usage::Custom(custom) = &mut self.usage {
            custom.follow_quota(quota, now);
        }
        self.quota = *quota;
        self.void_receipts_if_forgiven(owed, now);
    }

    /// The presented capacity, with the count that the state drains at and the end of its window.
    #[inline(always)]
    fn quota_for(&self, quota: &Quota) -> Quota {
        quota.with_count(self.quota.count()).with_calendar_of(&self.quota)
    }
}
