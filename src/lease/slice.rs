//! Units that the store has charged and this process may spend.

use throttlex_core::{Algorithm, Few, LimitCheck, Micros, Receipt, Ticket};

/// A request for a slice.
pub(super) struct Order {
    pub(super) ticket: Ticket,
    /// One for each limit, with the store's answer once it has come.
    pub(super) checks: Few<LimitCheck>,
    pub(super) placed: Micros,
}

pub(super) struct Slice {
    pub(super) ticket: Ticket,
    ordered: Micros,
    pub(super) expires: Micros,
    /// One for each limit.
    pub(super) grants: Few<Grant>,
}

pub(super) struct Grant {
    pub(super) left: u64,
    pub(super) taken: u64,
    pub(super) receipt: Receipt,
}

/// The local clock may lose one part in this many, as the default one does to work off a step back.
const DRIFT: u64 = 16;

impl Slice {
    /// What an order gives that the store has admitted.
    pub(super) fn new(order: &Order, term: Micros) -> Self {
        // The store decided no earlier than the order was placed, so its window ends no earlier than this.
        let windows = order.checks.iter().filter_map(|LimitCheck { charge, outcome, .. }| {
            let left = outcome.standing.reset_after;
            (charge.quota.algorithm() == Algorithm::Fixed && left > 0).then_some(left - left / DRIFT)
        });
        let grant = |LimitCheck { outcome, .. }: &LimitCheck| Grant {
            left: outcome.taken,
            taken: outcome.taken,
            receipt: outcome.receipt,
        };
        Self {
            ticket: order.ticket,
            ordered: order.placed,
            expires: order.placed + windows.fold(term, Micros::min),
            grants: order.checks.iter().map(grant).collect(),
        }
    }

    pub(super) fn is_live(&self, now: Micros) -> bool {
        (self.ordered..self.expires).contains(&now)
    }

    pub(super) fn covers(&self, checks: &[LimitCheck], now: Micros) -> bool {
        self.is_live(now)
            && self.grants.iter().zip(checks).all(|(grant, check)| check.charge.cost <= grant.left)
    }

    /// When it needs a successor, even if little of it is spent: after three quarters of its term.
    fn ages(&self, term: Micros) -> Micros {
        self.expires.min(self.ordered + term - term / 4)
    }

    /// Whether it needs no successor yet.
    pub(super) fn lasts(&self, now: Micros, term: Micros) -> bool {
        (self.ordered..self.ages(term)).contains(&now)
            && self.grants.iter().all(|grant| grant.left >= grant.taken.div_ceil(2))
    }
}
