//! One key's lease, as a pure state machine with time passed in.

use throttlex_core::{Few, Fit, LimitCheck, Micros, Refund, Ticket};

use super::demand::Demand;
use super::leased_limit::LeasedLimit;
use super::leases::LeaseAnswer;
use super::slice::{Grant, Order, Slice};

/// A key is busy from this many requests in two half terms in a row.
const BUSY: u64 = 6;
/// The one that is being spent, and the next.
const MOST_SLICES: usize = 2;
/// For this many terms a key counts as overloaded once the store has denied a request, or has kept denying slices.
const OVERLOAD_TERMS: u64 = 10;
/// About what the tasks take that fetch a key's slice and watch its expiry.
const TASK_BYTES: usize = 1 << 10;

pub(super) struct Account {
    /// How long a slice may be spent.
    term: Micros,
    /// One for each limit.
    limits: Few<LeasedLimit>,
    /// The older first, which is spent first.
    slices: Few<Slice>,
    requests: Demand,
    /// When the current half term of demand began.
    since: Micros,
    /// The order that is on its way.
    ordered: Option<Ticket>,
    /// Nothing is ordered before this.
    rests_until: Micros,
    /// How many slices in a row had expired when they came.
    misses: u32,
    /// How many slices in a row the store has denied.
    denials: u32,
    /// When the store last began to deny slices.
    short_since: Micros,
    overloaded_until: Micros,
    /// Who returns slices when they expire.
    watcher: Option<Ticket>,
    /// From when to when the store's last answer is trusted to deny.
    trusted: (Micros, Micros),
    banned_until: Micros,
}

/// What an account can say of a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coverage {
    /// From the slice at this index.
    Slice(usize),
    /// The store has just denied as much.
    Denied,
    /// The key is overloaded, and the store had too little for its last slice. A request that went there by itself
    /// would take what is gathering for the next.
    Short,
    /// The store has to be asked.
    Unknown,
}

impl Account {
    pub(super) fn new(checks: &[LimitCheck], term: Micros, now: Micros) -> Self {
        Self {
            term,
            limits: checks.iter().map(|check| LeasedLimit::new(check, term)).collect(),
            slices: Few::new(),
            requests: Demand::default(),
            since: now,
            ordered: None,
            rests_until: 0,
            misses: 0,
            denials: 0,
            short_since: 0,
            overloaded_until: 0,
            watcher: None,
            trusted: (0, 0),
            banned_until: 0,
        }
    }

    /// Whether it is for these very limits and this term.
    pub(super) fn is_for(&self, checks: &[LimitCheck], term: Micros) -> bool {
        let same = |(limit, check): (&LeasedLimit, &LimitCheck)| limit.is_for(&check.charge);
        self.term == term && self.limits.len() == checks.len() && self.limits.iter().zip(checks).all(same)
    }

    /// Whether forgetting it would lose nothing.
    pub(super) fn is_idle(&self, now: Micros) -> bool {
        self.slices.is_empty() && self.ordered.is_none() && now.abs_diff(self.since) > 2 * self.term
    }

    /// How a request would be answered. It changes nothing: [`spend`](Self::spend) does.
    #[inline]
    pub(super) fn coverage(&self, checks: &[LimitCheck], now: Micros) -> Coverage {
        if let Some(index) = self.slices.iter().position(|slice| slice.covers(checks, now)) {
            return Coverage::Slice(index);
        }
        if !(self.trusted.0..self.trusted.1).contains(&now) {
            return Coverage::Unknown;
        }
        let denies = self.banned_for(now) > 0
            || self.limits.iter().zip(checks).any(|(limit, check)| limit.wait(&check.charge, now) > 0);
        let is_short = |(limit, check): (&LeasedLimit, &LimitCheck)| limit.is_short && check.charge.cost > 0;
        if denies {
            Coverage::Denied
        } else if now < self.overloaded_until
            && self.limits.iter().zip(checks).any(is_short)
            && self.wants_slices()
        {
            Coverage::Short
        } else {
            Coverage::Unknown
        }
    }

    /// Counts a request as demand, and takes its cost from the slice that it fits.
    pub(super) fn spend(&mut self, checks: &[LimitCheck], coverage: Coverage, now: Micros) {
        if now.abs_diff(self.since) >= self.term / 2 {
            self.turn(now);
        }
        self.requests.add(1);
        self.limits.iter_mut().zip(checks).for_each(|(limit, check)| limit.demand.add(check.charge.cost));
        if let Coverage::Slice(index) = coverage {
            let grants = self.slices[index].grants.iter_mut();
            grants.zip(checks).for_each(|(grant, check)| grant.left -= check.charge.cost);
        }
    }

    /// Answers a request, unless it has to go to the store. If it has not been `spent`, the answer says what would
    /// then be left.
    #[inline]
    pub(super) fn answer(
        &self,
        checks: &mut [LimitCheck],
        coverage: Coverage,
        now: Micros,
        spent: bool,
    ) -> Option<LeaseAnswer> {
        let slice = match coverage {
            Coverage::Unknown => return None,
            Coverage::Slice(index) => Some(&self.slices[index]),
            Coverage::Denied | Coverage::Short => None,
        };
        for (index, (limit, LimitCheck { charge, outcome, .. })) in self.limits.iter().zip(checks).enumerate()
        {
            outcome.standing = limit.standing(self.in_hand(index), now);
            match (slice, limit.wait(charge, now)) {
                (Some(slice), _) => {
                    (outcome.taken, outcome.receipt) = (charge.cost, slice.grants[index].receipt)
                }
                (None, _) if coverage == Coverage::Short && limit.is_short && charge.cost > 0 => {
                    outcome.fit =
                        Fit::After(self.rests_until.saturating_sub(now).max(self.term.div_ceil(16)));
                    outcome.standing.remaining = 0;
                }
                (None, 0) => {}
                (None, wait) => outcome.fit = Fit::After(wait),
            }
            if !spent {
                outcome.standing.remaining = outcome.standing.remaining.saturating_sub(outcome.taken);
            }
        }
        let (banned_for, ticket) = (self.banned_for(now), slice.filter(|_| spent).map(|slice| slice.ticket));
        Some(LeaseAnswer { admits: slice.is_some() && banned_for == 0, banned_for, slice: ticket })
    }

    /// How many requests it has lately had, unless it has a slice in hand or on its way.
    pub(super) fn demand_if_empty(&self) -> Option<u64> {
        (self.slices.is_empty() && self.ordered.is_none()).then(|| self.requests.total())
    }

    fn banned_for(&self, now: Micros) -> Micros {
        self.banned_until.saturating_sub(now)
    }

    /// Returns a request's cost to its slice, unless that is gone.
    pub(super) fn put_back(&mut self, checks: &[LimitCheck], ticket: Ticket) -> bool {
        let Some(slice) = self.slices.iter_mut().find(|slice| slice.ticket == ticket) else { return false };
        slice.grants.iter_mut().zip(checks).for_each(|(grant, check)| grant.left += check.charge.cost);
        true
    }

    /// Whether it is time for the next slice: half of the newest is spent, or three quarters of its term.
    pub(super) fn runs_low(&self, now: Micros) -> bool {
        self.ordered.is_none()
            && !self.slices.last().is_some_and(|newest| newest.lasts(now, self.term))
            && now >= self.rests_until
            && self.wants_slices()
    }

    /// Whether the key is busy, and a slice is worth the call.
    fn wants_slices(&self) -> bool {
        let requests = self.requests.total();
        requests >= BUSY && self.limits.iter().all(|limit| limit.is_worth_a_slice(requests))
    }

    /// Orders half a term's demand, if it [runs low](Self::runs_low).
    pub(super) fn order(&mut self, now: Micros) -> Option<Order> {
        // Batches that keep being denied get smaller, or processes that ask for less would get everything.
        let halvings = self.denials.saturating_sub(1).min(32);
        self.runs_low(now).then(|| Order {
            ticket: *self.ordered.insert(Ticket::random()),
            checks: self.limits.iter().map(|limit| limit.order(halvings)).collect(),
            placed: now,
        })
    }

    pub(super) fn awaits(&self, order: &Order) -> bool {
        self.ordered == Some(order.ticket)
    }

    /// Takes in the store's answer to an order: how long the key is banned, or `None` if the call has failed.
    pub(super) fn receive(&mut self, order: &Order, banned_for: Option<Micros>, now: Micros) {
        self.ordered = None;
        let is_denied = order.checks.iter().any(|check| check.outcome.fit != Fit::Now);
        banned_for.inspect(|banned_for| self.take_in(&order.checks, *banned_for, now));
        if banned_for != Some(0) || is_denied {
            let short = self.limits.iter().filter(|limit| limit.is_short && banned_for == Some(0));
            self.rests_until =
                now + short.map(|limit| limit.batch_time(self.term)).max().unwrap_or(self.term / 2);
            if is_denied {
                self.on_denied_slice(now);
            }
            return;
        }
        self.denials = 0;
        self.limits.iter_mut().for_each(|limit| limit.is_short = false);
        let slice = Slice::new(order, self.term);
        // One miss is the end of a window. More mean that the store is too far away for this term or
        // period, and each slice would only keep its units from others. So from the second miss on it
        // rests for a round trip, and twice as long after each further one, up to 32.
        self.misses = if now < slice.expires { 0 } else { (self.misses + 1).min(7) };
        self.rests_until = now + now.saturating_sub(order.placed) * ((1 << self.misses) / 4);
        self.slices.push(slice);
    }

    /// One burst that only just fits must not count as overload, so that takes denials over half a term.
    fn on_denied_slice(&mut self, now: Micros) {
        self.denials = self.denials.saturating_add(1);
        if now.abs_diff(self.short_since) > OVERLOAD_TERMS * self.term {
            self.short_since = now;
        }
        if now < self.overloaded_until || now >= self.short_since + self.term / 2 {
            self.overloaded_until = now + OVERLOAD_TERMS * self.term;
        }
    }

    /// Takes in what the store has answered to a request.
    pub(super) fn learn(&mut self, checks: &[LimitCheck], banned_for: Micros, now: Micros) {
        // A cost that is larger than a batch says nothing of the others.
        let is_small = self
            .limits
            .iter()
            .zip(checks)
            .all(|(limit, check)| check.outcome.fit == Fit::Now || check.charge.cost <= limit.batch());
        if is_small && checks.iter().any(|check| matches!(check.outcome.fit, Fit::After(_))) {
            self.overloaded_until = now + OVERLOAD_TERMS * self.term;
        }
        self.take_in(checks, banned_for, now);
    }

    fn take_in(&mut self, checks: &[LimitCheck], banned_for: Micros, now: Micros) {
        self.limits.iter_mut().zip(checks).for_each(|(limit, check)| limit.learn(check, now));
        self.trusted = (now, now + self.term);
        self.banned_until = if banned_for > 0 { now.saturating_add(banned_for) } else { 0 };
        if banned_for > 0 {
            self.slices.iter_mut().for_each(|slice| slice.expires = 0);
        }
    }

    /// Something has been given back, so the store may no longer deny.
    pub(super) fn invalidate(&mut self) {
        self.trusted = (0, 0);
    }

    /// When `watcher` has to [retire](Self::retire) a slice. `None` if there is none, or another watches.
    pub(super) fn watch(&mut self, watcher: Ticket) -> Option<Micros> {
        if self.watcher.is_some_and(|other| other != watcher) {
            return None;
        }
        let expiry = self.slices.iter().map(|slice| slice.expires).min();
        self.watcher = expiry.map(|_| watcher);
        expiry
    }

    /// Ends the slices that have expired or been overtaken. Returns what they have not spent.
    pub(super) fn retire(&mut self, now: Micros) -> Few<Refund> {
        self.retire_where(|slice, newer| !slice.is_live(now) || newer >= MOST_SLICES)
    }

    /// Ends every slice. Returns what they have not spent.
    pub(super) fn retire_all(&mut self) -> Few<Refund> {
        self.retire_where(|_, _| true)
    }

    /// An upper estimate of the memory that it can come to need beside its own size. It never changes.
    pub(super) fn most_heap_bytes(&self) -> usize {
        let spilled = if self.limits.spilled() { self.limits.capacity() } else { 0 };
        TASK_BYTES + 4 * size_of::<Slice>() + spilled * (size_of::<LeasedLimit>() + 3 * size_of::<Grant>())
    }

    fn in_hand(&self, limit: usize) -> u64 {
        self.slices.iter().map(|slice| slice.grants[limit].left).sum()
    }

    /// `ends` gets each slice, and how many are newer.
    fn retire_where(&mut self, ends: impl Fn(&Slice, usize) -> bool) -> Few<Refund> {
        let (mut refunds, mut newer) = (Few::new(), self.slices.len());
        self.slices.retain(|slice| {
            newer -= 1;
            let ends = ends(slice, newer);
            let grants = self.limits.iter_mut().zip(&slice.grants);
            for (limit, grant) in grants.filter(|(_, grant)| ends && grant.left > 0) {
                refunds.push(limit.give_back(grant));
                self.trusted = (0, 0);
            }
            !ends
        });
        refunds
    }

    /// Begins the next half term of demand.
    fn turn(&mut self, now: Micros) {
        let follows = now.abs_diff(self.since) < self.term;
        if now < self.since {
            // A little is a thread that was held up after it read the clock, and much is a step back.
            if follows {
                return;
            }
            (self.rests_until, self.overloaded_until) = (0, 0);
        }
        self.requests.turn(follows);
        self.limits.iter_mut().for_each(|limit| limit.demand.turn(follows));
        self.since = if follows { self.since + self.term / 2 } else { now };
    }
}
