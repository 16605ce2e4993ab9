//! One key's lease, as a pure state machine with time passed in.

use throttlex_core::{Charge, Few, Fit, Micros, Outcome, Refund, Ruling, Ticket};

use super::demand::Demand;
use super::line::Line;
use super::slice::{Grant, Order, Slice};
use super::tap::Tap;

/// A key is busy from this many requests in two half terms in a row.
const BUSY: u64 = 6;
/// The one that is being spent, and the next.
const MOST_SLICES: usize = 2;
/// About what the tasks take that fetch a key's slice and watch its expiry.
const TASK_BYTES: usize = 1 << 10;

pub(super) struct Account {
    /// How long a slice may be spent.
    term: Micros,
    /// One for each limit.
    lines: Few<Line>,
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
    /// Who returns slices when they expire.
    watcher: Option<Ticket>,
    /// From when to when the store's last answer is trusted to deny.
    trusted: (Micros, Micros),
    banned_until: Micros,
}

/// How an account answers a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    /// From the slice at this index.
    Fits(usize),
    /// The store has just denied as much.
    Denied,
    AskTheStore,
}

impl Account {
    pub(super) fn new(charges: &[Charge], term: Micros, now: Micros) -> Self {
        Self {
            term,
            lines: charges.iter().map(Line::new).collect(),
            slices: Few::new(),
            requests: Demand::default(),
            since: now,
            ordered: None,
            rests_until: 0,
            misses: 0,
            watcher: None,
            trusted: (0, 0),
            banned_until: 0,
        }
    }

    /// Whether it is for these very limits and this term.
    pub(super) fn is_for(&self, charges: &[Charge], term: Micros) -> bool {
        let same = |(line, charge): (&Line, &Charge)| line.is_for(charge);
        self.term == term && self.lines.len() == charges.len() && self.lines.iter().zip(charges).all(same)
    }

    /// Whether forgetting it would lose nothing.
    pub(super) fn is_idle(&self, now: Micros) -> bool {
        self.slices.is_empty() && self.ordered.is_none() && now.abs_diff(self.since) > 2 * self.term
    }

    /// How a request would be answered. It changes nothing: [`spend`](Self::spend) does.
    pub(super) fn answer(&self, charges: &[Charge], now: Micros) -> Answer {
        if let Some(index) = self.slices.iter().position(|slice| slice.covers(charges, now)) {
            return Answer::Fits(index);
        }
        let denies = self.banned_for(now) > 0
            || self.lines.iter().zip(charges).any(|(line, charge)| line.wait(charge, now) > 0);
        if denies && (self.trusted.0..self.trusted.1).contains(&now) {
            Answer::Denied
        } else {
            Answer::AskTheStore
        }
    }

    /// Counts a request as demand, and takes its cost from the slice that it fits.
    pub(super) fn spend(&mut self, charges: &[Charge], answer: Answer, now: Micros) {
        if now.abs_diff(self.since) >= self.term / 2 {
            self.turn(now);
        }
        self.requests.add(1);
        self.lines.iter_mut().zip(charges).for_each(|(line, charge)| line.demand.add(charge.cost));
        if let Answer::Fits(index) = answer {
            let grants = self.slices[index].grants.iter_mut();
            grants.zip(charges).for_each(|(grant, charge)| grant.left -= charge.cost);
        }
    }

    /// The outcome of one charge of a request that was not left to the store.
    pub(super) fn outcome(&self, index: usize, charge: &Charge, answer: Answer, now: Micros) -> Outcome {
        let line = &self.lines[index];
        let standing = line.standing(self.in_hand(index), now);
        match (answer, line.wait(charge, now)) {
            (Answer::Fits(slice), _) => {
                let receipt = self.slices[slice].grants[index].receipt;
                Outcome { fit: Fit::Now, standing, taken: charge.cost, receipt }
            }
            (_, 0) => Outcome { standing, ..Outcome::default() },
            (_, wait) => Outcome { fit: Fit::After(wait), standing, ..Outcome::default() },
        }
    }

    /// The ruling on a request that was not left to the store, and the slice that it has `spent` from.
    pub(super) fn ruling(
        &self,
        charges: &[Charge],
        answer: Answer,
        now: Micros,
        spent: bool,
    ) -> Option<(Ruling, Option<Ticket>)> {
        let slice = match answer {
            Answer::AskTheStore => return None,
            Answer::Fits(slice) if spent => Some(self.slices[slice].ticket),
            _ => None,
        };
        let outcomes = charges.iter().enumerate().map(|(index, charge)| {
            let mut outcome = self.outcome(index, charge, answer, now);
            if !spent {
                outcome.standing.remaining = outcome.standing.remaining.saturating_sub(outcome.taken);
            }
            outcome
        });
        Some((Ruling { banned_for: self.banned_for(now), outcomes: outcomes.collect() }, slice))
    }

    pub(super) fn banned_for(&self, now: Micros) -> Micros {
        self.banned_until.saturating_sub(now)
    }

    /// A tap on the slice that a request under a lone limit has just been answered from.
    pub(super) fn tap(&self, answer: Answer) -> Option<Tap> {
        let (Answer::Fits(index), [line], Some(newest)) = (answer, &*self.lines, self.slices.last()) else {
            return None;
        };
        let slice = &self.slices[index];
        let (mut left, mut closes) = (slice.grants[0].left, slice.expires.min(self.since + self.term / 2));
        if self.ordered.is_none() {
            let spare = newest.grants[0].spare()?;
            closes = closes.min(newest.ages(self.term));
            left = if slice.ticket == newest.ticket { spare } else { left };
        }
        Some(Tap {
            quota: line.quota,
            term: self.term,
            opens: slice.ordered,
            closes,
            left,
            elsewhere: line.remaining + self.in_hand(0) - left,
            resets: line.resets,
            requests: 0,
            units: left,
            slice: index,
        })
    }

    /// Takes in what was spent from a tap. Nothing else may have changed since that was opened.
    pub(super) fn close_tap(&mut self, tap: &Tap) {
        self.requests.add(tap.requests);
        self.lines[0].demand.add(tap.units - tap.left);
        self.slices[tap.slice].grants[0].left -= tap.units - tap.left;
    }

    /// Returns a request's cost to its slice, unless that is gone.
    pub(super) fn put_back(&mut self, charges: &[Charge], ticket: Ticket) -> bool {
        let Some(slice) = self.slices.iter_mut().find(|slice| slice.ticket == ticket) else { return false };
        slice.grants.iter_mut().zip(charges).for_each(|(grant, charge)| grant.left += charge.cost);
        true
    }

    /// Whether it is time for the next slice: half of the newest is spent, or three quarters of its term.
    pub(super) fn runs_low(&self, now: Micros) -> bool {
        self.ordered.is_none() && !self.slices.last().is_some_and(|newest| newest.lasts(now, self.term))
    }

    /// Orders half a term's demand, if the key is busy and a tenth of what remains is worth the call.
    pub(super) fn order(&mut self, now: Micros) -> Option<Order> {
        let requests = self.requests.total();
        let wanted = self.runs_low(now) && requests >= BUSY && now >= self.rests_until;
        if !wanted || !self.lines.iter().all(|line| line.is_worth_a_slice(requests)) {
            return None;
        }
        let ticket = *self.ordered.insert(Ticket::random());
        Some(Order { ticket, charges: self.lines.iter().map(Line::order).collect(), placed: now })
    }

    pub(super) fn awaits(&self, order: &Order) -> bool {
        self.ordered == Some(order.ticket)
    }

    /// Takes in the store's ruling on an order, or that there is none.
    pub(super) fn receive(&mut self, order: &Order, ruling: Option<&Ruling>, now: Micros) {
        self.ordered = None;
        ruling.inspect(|ruling| self.learn(&order.charges, ruling, now));
        let Some(ruling) = ruling.filter(|ruling| ruling.admits()) else {
            self.rests_until = now + self.term / 2;
            return;
        };
        let slice = Slice::new(order, ruling, self.term);
        // One miss is the end of a window. More mean that the store is too far away for this term or
        // period, and each slice would only keep its units from others. So from the second miss on it
        // rests for a round trip, and twice as long after each further one, up to 32.
        self.misses = if now < slice.expires { 0 } else { (self.misses + 1).min(7) };
        self.rests_until = now + now.saturating_sub(order.placed) * ((1 << self.misses) / 4);
        self.slices.push(slice);
    }

    /// Takes in what the store has said about `charges`.
    pub(super) fn learn(&mut self, charges: &[Charge], ruling: &Ruling, now: Micros) {
        for ((line, charge), outcome) in self.lines.iter_mut().zip(charges).zip(&ruling.outcomes) {
            line.learn(charge, outcome, now);
        }
        self.trusted = (now, now + self.term);
        self.banned_until = if ruling.banned_for > 0 { now.saturating_add(ruling.banned_for) } else { 0 };
        if ruling.banned_for > 0 {
            self.slices.iter_mut().for_each(|slice| slice.expires = 0);
        }
    }

    /// Something has been given back, so the store may no longer deny.
    pub(super) fn doubt(&mut self) {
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
        let spilled = if self.lines.spilled() { self.lines.capacity() } else { 0 };
        TASK_BYTES + 4 * size_of::<Slice>() + spilled * (size_of::<Line>() + 3 * size_of::<Grant>())
    }

    fn in_hand(&self, line: usize) -> u64 {
        self.slices.iter().map(|slice| slice.grants[line].left).sum()
    }

    /// `ends` gets each slice, and how many are newer.
    fn retire_where(&mut self, ends: impl Fn(&Slice, usize) -> bool) -> Few<Refund> {
        let (mut refunds, mut newer) = (Few::new(), self.slices.len());
        self.slices.retain(|slice| {
            newer -= 1;
            let ends = ends(slice, newer);
            let grants = self.lines.iter_mut().zip(&slice.grants);
            for (line, grant) in grants.filter(|(_, grant)| ends && grant.left > 0) {
                refunds.push(line.give_back(grant));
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
            self.rests_until = 0;
        }
        self.requests.turn(follows);
        self.lines.iter_mut().for_each(|line| line.demand.turn(follows));
        self.since = if follows { self.since + self.term / 2 } else { now };
    }
}
