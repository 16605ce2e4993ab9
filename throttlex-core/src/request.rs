//! What a store is asked to decide, and its answer.

use core::fmt;
use core::time::Duration;
#[cfg(feature = "std")]
use std::{cell::Cell, hash::BuildHasher, hash::RandomState};

use smallvec::SmallVec;

use crate::algorithm::{Fit, Standing};
use crate::key_bytes::KeyBytes;
use crate::limit::Algorithm;
use crate::name::Name;
use crate::quota::Quota;
use crate::time::Micros;

/// A list that is nearly always one or two long, and then needs no allocation.
pub type Few<T> = SmallVec<[T; 2]>;

/// The charges of one request, to be applied all or not at all.
#[derive(Clone, Debug)]
pub struct Charges {
    /// What to do if they fit.
    pub mode: Mode,
    /// One for each rule that applies. No two have the same scope and key.
    pub parts: Few<Part>,
    /// How long the store may stay silent. Only a store that keeps its own time needs it.
    pub timeout: Duration,
}

/// What a store does with charges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Answer as `Check` would, but change nothing and start no ban.
    Peek,
    /// Something else has denied the request: answer and start bans as on any denial, and charge nothing.
    Denied,
    /// Charge if everything fits. Concurrency is held for no time.
    Check,
    /// Charge if everything fits, hold concurrency under `ticket`, and give receipts.
    Hold {
        /// Names this call. It holds at most one slot of a limit: charging it again replaces that slot.
        ticket: Ticket,
        /// How long slots are held unless renewed. `None`, for good, goes only to in-process stores.
        ttl: Option<Micros>,
    },
}

/// What one rule charges to one key. All state for a scope and key is one [`Record`](crate::Record).
#[derive(Clone, Debug)]
pub struct Part {
    /// Whose rule it is.
    pub scope: Scope,
    /// Whose request it is.
    pub key: KeyBytes,
    /// If one of these charges must wait and the key is not banned, ban it for this long.
    pub ban: Option<Micros>,
    /// One for each limit, perhaps none. No two agree in algorithm, period and cost name.
    pub charges: Few<Charge>,
}

/// What a request costs under one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Charge {
    /// The limit.
    pub quota: Quota,
    /// The name of the limit's cost, which is part of whose state it is.
    pub cost_name: Option<Name>,
    /// What must fit. At most 10^15 + 1, which stands for any cost past the bound.
    pub cost: u64,
    /// For leases: take more than `cost`, up to this much and up to a tenth of what remained. Else 0.
    pub up_to: u64,
}

/// A rule of a limiter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scope {
    limiter: Name,
    rule: Name,
    #[cfg(feature = "stores")]
    salt: [u64; 2],
}

/// A random number from 1 to 2^53 - 1 that names one call. It is exact as a floating-point number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// A store's answer: one ruling for each part, in order.
pub type Verdict = Few<Ruling>;

/// The answer to one [`Part`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ruling {
    /// How long the key stays banned or blocked, counting a ban that this call started. 0 if it is not.
    pub banned_for: Micros,
    /// One for each charge, in order, even if the key is banned.
    pub outcomes: Few<Outcome>,
}

/// The answer to one [`Charge`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Whether the cost fitted this limit.
    pub fit: Fit,
    /// What is left after the decision.
    pub standing: Standing,
    /// What was charged or held. 0 on a denial.
    pub taken: u64,
    /// Under [`Mode::Hold`], proof of a rate limit's charge. Otherwise the default.
    pub receipt: Receipt,
}

/// Proof of a charge, with which it can be given back. Only the store that made it reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// Names the state that was charged, which a reset or expiry ends. 0 matches nothing.
    pub epoch: u64,
    /// When the charge was made, by the store's clock.
    pub at: Micros,
}

impl Mode {
    /// As [`Hold`](Self::Hold), for `MemoryStore` alone: slots are counted, with no
    /// ticket and no expiry, and are freed by a refund with their receipt.
    pub const COUNT: Self = Self::Hold { ticket: Ticket(0), ttl: None };
}

impl Part {
    /// Whether it has a concurrency limit.
    #[inline]
    pub fn has_slots(&self) -> bool {
        self.charges.iter().any(|charge| charge.quota.algorithm() == Algorithm::Concurrent)
    }
}

impl Charge {
    /// A charge of `cost` to a limit with no cost name.
    #[inline]
    pub fn new(quota: Quota, cost: u64) -> Self {
        Self { quota, cost_name: None, cost, up_to: 0 }
    }

    /// What an admission takes of a limit that stands as `before` says.
    #[inline(always)]
    pub(crate) fn amount(&self, before: impl FnOnce() -> Standing) -> u64 {
        if self.up_to == 0 { self.cost } else { self.cost.max(self.up_to.min(before().remaining / 10)) }
    }
}

impl Scope {
    /// The rule `rule` of the limiter `limiter`.
    pub fn new(limiter: Name, rule: Name) -> Self {
        #[cfg(feature = "stores")]
        static SECRET: std::sync::LazyLock<RandomState> = std::sync::LazyLock::new(RandomState::new);
        Self {
            limiter,
            rule,
            #[cfg(feature = "stores")]
            salt: [0, 1].map(|word: u8| SECRET.hash_one((word, limiter, rule))),
        }
    }

    /// The limiter's name.
    #[inline]
    pub fn limiter(&self) -> Name {
        self.limiter
    }

    /// The rule's name.
    #[inline]
    pub fn rule(&self) -> Name {
        self.rule
    }

    /// 128 bits that stand for the scope in this process, and that nobody outside it can predict.
    #[cfg(feature = "stores")]
    #[inline(always)]
    pub(crate) fn salt(&self) -> [u64; 2] {
        self.salt
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}/{:?}", self.limiter, self.rule)
    }
}

impl Ticket {
    /// A ticket that no other call has, on any thread or machine, but for a chance of about 2^-53.
    #[cfg(feature = "std")]
    pub fn random() -> Self {
        thread_local! {
            static NEXT: Cell<u64> = Cell::new(RandomState::new().hash_one(()));
        }
        Self(NEXT.replace(NEXT.get().wrapping_add(1)) % ((1 << 53) - 1) + 1)
    }
}

impl Outcome {
    /// Says what is left of `quota` once what was taken has been given back, and forgets the charge.
    pub fn take_back(&mut self, quota: &Quota) {
        let remaining = self.standing.remaining.saturating_add(self.taken);
        let standing = match remaining >= quota.capacity() || quota.algorithm() == Algorithm::Leaky {
            true => Standing { remaining: quota.capacity(), reset_after: 0 },
            false => Standing { remaining, ..self.standing },
        };
        *self = Self { fit: self.fit, standing, ..Self::default() };
    }
}

impl Ruling {
    /// Whether this part lets the request through.
    #[inline]
    pub fn admits(&self) -> bool {
        self.banned_for == 0 && self.outcomes.iter().all(|outcome| outcome.fit == Fit::Now)
    }
}
