//! What a request asks of one limit, and what comes of that.

use core::ops::Deref;

use crate::quota::{MAX_COUNT, Quota};
use crate::request::{Charge, Outcome};

/// A charge and its answer.
#[derive(Clone, Copy, Debug)]
pub struct LimitCheck {
    /// What is asked.
    pub charge: CompiledCharge,
    /// The answer.
    pub outcome: Outcome,
}

/// A [`Charge`], with what every request needs of its limit worked out.
#[derive(Clone, Copy, Debug)]
pub struct CompiledCharge {
    charge: Charge,
    /// By this `MemoryStore` finds the limit's state.
    #[cfg(feature = "stores")]
    fingerprint: u64,
    #[cfg(feature = "stores")]
    checker: crate::memory::Checker,
    takes_own_cost: bool,
    awaits_own_cost: bool,
    is_invalid: bool,
}

impl LimitCheck {
    /// A charge that has no answer yet.
    #[inline]
    pub fn new(charge: Charge) -> Self {
        CompiledCharge::new(charge, false).into()
    }
}

impl From<CompiledCharge> for LimitCheck {
    #[inline(always)]
    fn from(charge: CompiledCharge) -> Self {
        Self { charge, outcome: Outcome::default() }
    }
}

impl CompiledCharge {
    /// Compiles `charge`.
    #[inline]
    pub fn new(charge: Charge, takes_own_cost: bool) -> Self {
        Self {
            charge,
            #[cfg(feature = "stores")]
            fingerprint: fingerprint(&charge.quota, charge.cost_name),
            #[cfg(feature = "stores")]
            checker: crate::memory::Checker::new(&charge),
            takes_own_cost,
            awaits_own_cost: takes_own_cost,
            is_invalid: false,
        }
    }

    /// Whether the limit charges a request's own cost, and not a named one or the same to all.
    #[inline(always)]
    pub fn takes_own_cost(&self) -> bool {
        self.takes_own_cost
    }

    /// The cost: the request's `own` if the limit takes that, unless another has been [set](Self::set_cost).
    #[inline(always)]
    pub fn cost_with(&self, own: u64) -> u64 {
        if self.awaits_own_cost { own } else { self.cost }
    }

    /// Sets the cost. Any cost past the bound of 10^15 counts as one more than that.
    #[inline(always)]
    pub fn set_cost(&mut self, cost: u64) {
        (self.charge.cost, self.awaits_own_cost) = (cost.min(MAX_COUNT + 1), false);
    }

    /// The same under another limit, as when its count has adapted.
    #[must_use]
    #[inline]
    pub fn with_quota(&self, quota: Quota) -> Self {
        Self {
            is_invalid: self.is_invalid,
            awaits_own_cost: self.awaits_own_cost,
            ..Self::new(Charge { quota, ..self.charge }, self.takes_own_cost)
        }
    }

    /// Gives a window the time zone and anchor of `resolved`.
    #[inline]
    pub fn set_calendar(&mut self, resolved: &Quota) {
        debug_assert!(self.quota.has_calendar(), "the fingerprint tells whether there is a calendar");
        self.charge.quota = self.quota.with_calendar_of(resolved);
    }

    /// Notes that the request lacks the limit's named cost, time zone or anchor. The charge then never fits.
    #[inline]
    pub fn invalidate(&mut self) {
        self.set_cost(u64::MAX);
        self.is_invalid = true;
    }

    /// Whether it has been [invalidated](Self::invalidate).
    #[inline]
    pub fn is_invalid(&self) -> bool {
        self.is_invalid
    }

    #[cfg(feature = "stores")]
    #[inline(always)]
    pub(crate) fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    #[cfg(feature = "stores")]
    #[inline(always)]
    pub(crate) fn checker(&self) -> &crate::memory::Checker {
        &self.checker
    }
}

impl Deref for CompiledCharge {
    type Target = Charge;

    #[inline(always)]
    fn deref(&self) -> &Charge {
        &self.charge
    }
}

/// A hash of a limit's numbers and cost name, with a secret of this process. All calendars count as the same one,
/// since stored state has the end of its window in their place.
#[cfg(feature = "stores")]
#[inline]
pub(crate) fn fingerprint(quota: &Quota, cost_name: Option<crate::Name>) -> u64 {
    static SECRET: std::sync::LazyLock<ahash::RandomState> = std::sync::LazyLock::new(Default::default);
    SECRET.hash_one((if quota.has_calendar() { quota.ending_at(0) } else { *quota }, cost_name))
}
