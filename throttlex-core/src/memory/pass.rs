//! A request on its way through its limits, one step at a time.

use super::entry::{Address, Shard};
use super::store::MemoryStore;
use crate::algorithm::Fit;
use crate::limit_check::CompiledCharge;
use crate::request::{Mode, Outcome};
use crate::time::Micros;

/// What is done with a limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Says only whether the cost fits.
    Judge,
    /// Says that, and what is left.
    Report,
    TakeIfFits,
    /// It has been judged to fit. Were it judged again, a key that has been evicted since might not.
    Take,
}

/// What the checks of one request share.
pub(super) struct Pass<'a> {
    pub(super) store: &'a MemoryStore,
    pub(super) mode: &'a Mode,
    /// Whether the mode keeps what it has changed, and whether it gives receipts.
    pub(super) stores: bool,
    pub(super) holds: bool,
    pub(super) own_cost: u64,
    /// Read before the lock, so that the clock takes its time while the key is fetched. That serves for state that
    /// nobody has changed since. For any other the clock is read again, as an old reading would look like a step back,
    /// or bring back a window that has ended.
    pub(super) now: Micros,
    /// The key that it is at, what it does there, and what has come of that.
    pub(super) address: Address,
    pub(super) step: Step,
    pub(super) outcome: Outcome,
    /// Whether an answer may count more than the key has used.
    pub(super) approximate: bool,
    pub(super) evicted: u64,
}

impl<'a> Pass<'a> {
    #[inline(always)]
    pub(super) fn new(
        store: &'a MemoryStore,
        mode: &'a Mode,
        own_cost: u64,
        address: Address,
        now: Micros,
    ) -> Self {
        Self {
            now,
            store,
            mode,
            stores: !matches!(mode, Mode::Peek),
            holds: matches!(mode, Mode::Hold { .. }),
            own_cost,
            address,
            step: Step::Judge,
            outcome: Outcome::default(),
            approximate: false,
            evicted: 0,
        }
    }

    /// Takes one limit of its key through a `step`.
    #[inline(always)]
    pub(super) fn check(&mut self, shard: &mut Shard, charge: &CompiledCharge, step: Step) -> &mut Outcome {
        self.step = step;
        charge.checker().check(self, shard, charge);
        &mut self.outcome
    }

    #[inline(always)]
    pub(super) fn cost(&self, charge: &CompiledCharge) -> u64 {
        charge.cost_with(self.own_cost)
    }

    /// Whether this step takes a `cost` that fits so.
    #[inline(always)]
    pub(super) fn takes(&self, cost: u64, fit: Fit) -> bool {
        fit == Fit::Now && matches!(self.step, Step::TakeIfFits | Step::Take) && cost > 0
    }
}
