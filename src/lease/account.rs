//! One key's lease, as a pure state machine with time passed in.

use throttlex_core::{
    Algorithm, Charge, Few, Fit, Micros, Name, Outcome, Quota, Receipt, Refund, Ruling, Standing, Ticket,
};

/// A key is busy from this many requests in about one term.
const BUSY: u64 = 6;

pub(super) struct Account {
    /// One for each limit.
    lines: Few<Line>,
    /// The older first, which is spent first.
    slices: Few<Slice>,
    requests: Demand,
    /// When the current half term of demand began.
    since: Micros,
    /// The slice that has been asked for.
    asked: Option<Ticket>,
    /// No slice is asked for before this, after one could not be had.
    rests_until: Micros,
    /// From when to when the store's last answer is trusted to deny.
    trusted: (Micros, Micros),
    banned_until: Micros,
}

struct Line {
    quota: Quota,
    cost_name: Option<Name>,
    demand: Demand,
    /// What the store last said was left, and when nothing will be used.
    remaining: u64,
    resets: Micros,
    /// The cost that the store last denied, and when it will fit.
    denied: (u64, Micros),
}

struct Slice {
    ticket: Ticket,
    asked: Micros,
    expires: Micros,
    /// One for each line.
    grants: Few<Grant>,
}

struct Grant {
    left: u64,
    taken: u64,
    receipt: Receipt,
}

/// What was asked for in this half term and the one before.
#[derive(Clone, Copy, Default)]
struct Demand {
    now: u64,
    before: u64,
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
    pub(super) fn new(charges: &[Charge], now: Micros) -> Self {
        let line = |charge: &Charge| Line {
            quota: charge.quota,
            cost_name: charge.cost_name,
            demand: Demand::default(),
            remaining: 0,
            resets: 0,
            denied: (0, 0),
        };
        Self {
            lines: charges.iter().map(line).collect(),
            slices: Few::new(),
            requests: Demand::default(),
            since: now,
            asked: None,
            rests_until: 0,
            trusted: (0, 0),
            banned_until: 0,
        }
    }

    /// Whether it is for these very limits.
    #[inline(always)]
    pub(super) fn is_for(&self, charges: &[Charge]) -> bool {
        let same = |(line, charge): (&Line, &Charge)| {
            line.quota == charge.quota && line.cost_name == charge.cost_name
        };
        self.lines.len() == charges.len() && self.lines.iter().zip(charges).all(same)
    }

    /// Whether forgetting it would lose nothing.
    pub(super) fn is_idle(&self, now: Micros, term: Micros) -> bool {
        self.slices.is_empty() && self.asked.is_none() && now.abs_diff(self.since) > 2 * term
    }

    /// Changes nothing.
    #[inline(always)]
    pub(super) fn answer(&self, charges: &[Charge], now: Micros) -> Answer {
        let covers = |slice: &Slice| {
            slice.is_live(now)
                && slice.grants.iter().zip(charges).all(|(grant, charge)| charge.cost <= grant.left)
        };
        if let Some(index) = self.slices.iter().position(covers) {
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
    #[inline(always)]
    pub(super) fn spend(&mut self, charges: &[Charge], answer: Answer, now: Micros, term: Micros) {
        if now.abs_diff(self.since) >= term / 2 {
            self.turn(now, term);
        }
        self.requests.now += 1;
        for (line, charge) in self.lines.iter_mut().zip(charges) {
            line.demand.now = line.demand.now.saturating_add(charge.cost);
        }
        if let Answer::Fits(index) = answer {
            self.slices[index]
                .grants
                .iter_mut()
                .zip(charges)
                .for_each(|(grant, charge)| grant.left -= charge.cost);
        }
    }

    /// The outcome of one charge of a request that was not left to the store.
    #[inline(always)]
    pub(super) fn outcome(&self, index: usize, charge: &Charge, answer: Answer, now: Micros) -> Outcome {
        let line = &self.lines[index];
        let in_hand: u64 = self.slices.iter().map(|slice| slice.grants[index].left).sum();
        let remaining = (line.remaining + in_hand).min(line.quota.capacity());
        let standing = Standing { remaining, reset_after: line.resets.saturating_sub(now) };
        match (answer, line.wait(charge, now)) {
            (Answer::Fits(slice), _) => {
                let receipt = self.slices[slice].grants[index].receipt;
                Outcome { fit: Fit::Now, standing, taken: charge.cost, receipt }
            }
            (_, 0) => Outcome { standing, ..Outcome::default() },
            (_, wait) => Outcome { fit: Fit::After(wait), standing, ..Outcome::default() },
        }
    }

    #[inline(always)]
    pub(super) fn banned_for(&self, now: Micros) -> Micros {
        self.banned_until.saturating_sub(now)
    }

    pub(super) fn ticket(&self, slice: usize) -> Ticket {
        self.slices[slice].ticket
    }

    /// Returns a request's cost to its slice, unless that is gone.
    pub(super) fn put_back(&mut self, charges: &[Charge], ticket: Ticket) -> bool {
        let Some(slice) = self.slices.iter_mut().find(|slice| slice.ticket == ticket) else { return false };
        slice.grants.iter_mut().zip(charges).for_each(|(grant, charge)| grant.left += charge.cost);
        true
    }

    /// Whether it is time for the next slice: half of the newest is spent, or three quarters of its term.
    #[inline(always)]
    pub(super) fn runs_low(&self, now: Micros, term: Micros) -> bool {
        let lasts = |slice: &Slice| {
            slice.is_live(now)
                && now - slice.asked < term - term / 4
                && slice.grants.iter().all(|grant| 2 * grant.left >= grant.taken)
        };
        self.asked.is_none() && !self.slices.last().is_some_and(lasts)
    }

    /// Asks for half a term's demand, if the key is busy and a tenth of what remains is worth the call.
    pub(super) fn ask(&mut self, now: Micros) -> Option<(Ticket, Few<Charge>)> {
        let requests = self.requests.now + self.requests.before;
        let worth_it = |line: &Line| {
            let demand = u128::from(line.demand.now) + u128::from(line.demand.before);
            u128::from(line.remaining / 10) * u128::from(requests) >= 2 * demand
        };
        if requests < BUSY || now < self.rests_until || !self.lines.iter().all(worth_it) {
            return None;
        }
        let charge = |line: &Line| Charge {
            quota: line.quota,
            cost_name: line.cost_name,
            cost: 0,
            up_to: line.demand.now.max(line.demand.before).min(line.quota.capacity()),
        };
        Some((*self.asked.insert(Ticket::random()), self.lines.iter().map(charge).collect()))
    }

    /// Whether it is waiting for this slice.
    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        self.asked == Some(ticket)
    }

    /// Takes in the slice that was `asked` for at that time. Returns when it expires.
    pub(super) fn receive(&mut self, ticket: Ticket, ruling: &Ruling, asked: Micros, term: Micros) -> Micros {
        // The store decided no earlier than it was asked, so its window ends no earlier than this.
        let windows = self.lines.iter().zip(&ruling.outcomes).filter(|(line, outcome)| {
            line.quota.algorithm() == Algorithm::Fixed && outcome.standing.reset_after > 0
        });
        let expires =
            asked + windows.map(|(_, outcome)| outcome.standing.reset_after).fold(term, Micros::min);
        let grant =
            |outcome: &Outcome| Grant { left: outcome.taken, taken: outcome.taken, receipt: outcome.receipt };
        self.slices.push(Slice {
            ticket,
            asked,
            expires,
            grants: ruling.outcomes.iter().map(grant).collect(),
        });
        self.asked = None;
        expires
    }

    /// The slice that was asked for cannot be had.
    pub(super) fn go_without(&mut self, now: Micros, term: Micros) {
        (self.asked, self.rests_until) = (None, now + term / 2);
    }

    /// Takes in what the store has said about `charges`.
    pub(super) fn learn(&mut self, charges: &[Charge], ruling: &Ruling, now: Micros, term: Micros) {
        for ((line, charge), outcome) in self.lines.iter_mut().zip(charges).zip(&ruling.outcomes) {
            line.remaining = outcome.standing.remaining.min(line.quota.capacity());
            line.resets = now.saturating_add(outcome.standing.reset_after);
            line.denied = if let Fit::After(wait) = outcome.fit {
                (charge.cost, now.saturating_add(wait))
            } else {
                (0, 0)
            };
        }
        self.trusted = (now, now + term);
        self.banned_until = if ruling.banned_for > 0 { now.saturating_add(ruling.banned_for) } else { 0 };
        if ruling.banned_for > 0 {
            self.slices.iter_mut().for_each(|slice| slice.expires = 0);
        }
    }

    /// Something has been given back, so the store may no longer deny.
    pub(super) fn doubt(&mut self) {
        self.trusted = (0, 0);
    }

    /// Ends the slices that `ends` picks by ticket and by how many are newer. Returns what they have not spent.
    pub(super) fn retire(&mut self, ends: impl Fn(Ticket, usize) -> bool) -> Few<Refund> {
        let (mut refunds, mut newer) = (Few::new(), self.slices.len());
        self.slices.retain(|slice| {
            newer -= 1;
            let ends = ends(slice.ticket, newer);
            for (line, grant) in
                self.lines.iter_mut().zip(&slice.grants).filter(|(_, grant)| ends && grant.left > 0)
            {
                let Grant { left, taken, receipt } = *grant;
                refunds.push(Refund {
                    quota: line.quota,
                    cost_name: line.cost_name,
                    receipt,
                    charged: taken,
                    amount: left,
                });
                line.remaining = (line.remaining + left).min(line.quota.capacity());
                self.trusted = (0, 0);
            }
            !ends
        });
        refunds
    }

    /// An upper estimate of the memory that an account for `limits` limits takes.
    pub(super) fn bytes(limits: usize) -> usize {
        size_of::<Self>() + 4 * size_of::<Slice>() + 2 * limits * (size_of::<Line>() + 3 * size_of::<Grant>())
    }

    #[cold]
    fn turn(&mut self, now: Micros, term: Micros) {
        let recent = now.abs_diff(self.since) < term;
        for demand in self.lines.iter_mut().map(|line| &mut line.demand).chain([&mut self.requests]) {
            *demand = Demand { now: 0, before: if recent { demand.now } else { 0 } };
        }
        self.since = now;
        // After a step back of the clock.
        self.rests_until = self.rests_until.min(now + term);
    }
}

impl Line {
    #[inline(always)]
    fn wait(&self, charge: &Charge, now: Micros) -> Micros {
        if charge.cost >= self.denied.0 { self.denied.1.saturating_sub(now) } else { 0 }
    }
}

impl Slice {
    #[inline(always)]
    fn is_live(&self, now: Micros) -> bool {
        (self.asked..self.expires).contains(&now)
    }
}
