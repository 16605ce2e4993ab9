//! A limit's numbers, checked against the stated bounds.

use core::fmt;
use core::num::NonZeroU16;
use core::time::Duration;

use crate::alignment::Alignment;
use crate::limit::{Adaptive, Algorithm, Cost, Limit, Period};
use crate::plugin::Plugin;
use crate::time::{CENTURY, DAY, MILLISECOND, Micros, SECOND};

/// The largest count, burst or cost: 10^15.
pub const MAX_COUNT: u64 = 1_000_000_000_000_000;
/// Where debt stops growing: 4 x 10^15.
pub const MAX_USED: u64 = 4 * MAX_COUNT;
/// The longest period: 366 days.
pub const MAX_PERIOD: Micros = 366 * DAY;
/// What stands for the calendar month among periods.
pub(crate) const MONTH: Micros = 0;
/// What stands for the calendar year.
pub(crate) const YEAR: Micros = MAX_PERIOD + 1;

/// Why a [`Limit`] cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum LimitError {
    #[error("the count is above the bound of 10^15")]
    CountTooLarge,
    #[error("the burst is above the bound of 10^15")]
    BurstTooLarge,
    #[error("the cost is above the bound of 10^15")]
    CostTooLarge,
    #[error("a rate needs a period")]
    NoPeriod,
    #[error("a concurrency limit has no period")]
    PeriodOnConcurrent,
    #[error("the period is zero")]
    ZeroPeriod,
    #[error("the period is below the bound of 1 ms")]
    PeriodTooShort,
    #[error("the period is above the bound of 366 days")]
    PeriodTooLong,
    #[error("the period is not a whole number of microseconds")]
    PeriodNotWhole,
    #[error("only fixed windows have calendar months")]
    MonthNotFixed,
    #[error("a burst belongs to a token bucket")]
    BurstNotBucket,
    #[error("a burst of 0 admits nothing")]
    ZeroBurst,
    #[error("a bucket with a count of 0 never refills")]
    NeverRefills,
    #[error("the burst takes over 100 years to drain")]
    DrainsTooSlowly,
    #[error("adaptive bounds start at 1 or more, and the count lies between them")]
    AdaptiveBounds,
    #[error("the adaptive target is zero")]
    ZeroTarget,
    #[error("only fixed windows have calendar years")]
    YearNotFixed,
    #[error("only fixed windows have a time zone or an anchor")]
    CalendarNotFixed,
    #[error("a window with a time zone or an anchor lasts at least a second")]
    CalendarTooShort,
    #[error("time zones need ThrottleX's feature `zones`")]
    ZonesAreOff,
    #[error("the time zone is unknown")]
    UnknownZone,
    #[error("the anchor is not a time from 1970 to 2999, in RFC 3339 or in epoch seconds")]
    BadAnchor,
    #[error("only a named cost has a default")]
    DefaultNotNamed,
    #[error("a limit has a plug-in if and only if its algorithm is `Custom`")]
    PluginNotCustom,
    #[error("a process can have at most 65,535 different plug-in algorithms, counting their arguments")]
    TooManyPlugins,
}

/// The algorithm and numbers of a valid limit: all that a state machine needs to know of it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quota {
    count: u64,
    /// Or, with its top bit set, the [`Alignment`] of a fixed window.
    capacity: u64,
    /// The period, above a plug-in's number in 16 bits and the algorithm in 3, so that one comparison tells whose
    /// state it is.
    shape: u64,
}

impl Quota {
    /// The quota of `0 concurrent`.
    pub const ZERO: Self = Self { count: 0, capacity: 0, shape: Algorithm::Concurrent as u64 };

    /// All bits zero, which no valid limit is. It is the cheapest to write in a place that is still to be filled.
    pub const BLANK: Self = Self { count: 0, capacity: 0, shape: 0 };

    pub(crate) fn of(limit: &Limit) -> Result<Self, LimitError> {
        let Limit { algorithm, count, burst, .. } = *limit;
        require(count <= MAX_COUNT, LimitError::CountTooLarge)?;
        require(!matches!(limit.cost, Cost::Fixed(cost) if cost > MAX_COUNT), LimitError::CostTooLarge)?;
        if let Some(cost) = limit.default_cost {
            require(limit.cost_name().is_some(), LimitError::DefaultNotNamed)?;
            require(cost <= MAX_COUNT, LimitError::CostTooLarge)?;
        }
        require(limit.plugin.is_some() == (algorithm == Algorithm::Custom), LimitError::PluginNotCustom)?;
        let period = period_of(limit)?;
        let mut slowest = count;
        if let Some(Adaptive { low, high, target }) = limit.adaptive {
            require(high <= MAX_COUNT, LimitError::CountTooLarge)?;
            require(1 <= low && low <= count && count <= high, LimitError::AdaptiveBounds)?;
            require(target != Some(Duration::ZERO), LimitError::ZeroTarget)?;
            slowest = low;
        }
        if let Some(burst) = burst {
            require(algorithm == Algorithm::Bucket, LimitError::BurstNotBucket)?;
            require(burst <= MAX_COUNT, LimitError::BurstTooLarge)?;
            require(burst > 0, LimitError::ZeroBurst)?;
            require(count > 0, LimitError::NeverRefills)?;
            let drains = u128::from(burst) * u128::from(period) <= u128::from(slowest) * u128::from(CENTURY);
            require(drains, LimitError::DrainsTooSlowly)?;
        }
        let mut capacity = burst.unwrap_or(count);
        if limit.zone.is_some() || limit.anchor.is_some() || period == YEAR {
            require(algorithm == Algorithm::Fixed, LimitError::CalendarNotFixed)?;
            require(period == MONTH || period >= SECOND, LimitError::CalendarTooShort)?;
            require(limit.zone.is_none() || cfg!(feature = "zones"), LimitError::ZonesAreOff)?;
            capacity = Alignment::of(limit, period, |_| None, |_| None).to_word();
        }
        let plugin = limit.plugin.map_or(0, |plugin| u64::from(plugin.0.get()));
        Ok(Self { count, capacity, shape: period << 19 | plugin << 3 | algorithm as u64 })
    }

    /// How it counts.
    #[inline]
    pub fn algorithm(&self) -> Algorithm {
        match self.shape & 7 {
            0 => Algorithm::Sliding,
            1 => Algorithm::Fixed,
            2 => Algorithm::Bucket,
            3 => Algorithm::Leaky,
            4 => Algorithm::Concurrent,
            _ => Algorithm::Custom,
        }
    }

    /// Which algorithm [`Custom`](Algorithm::Custom) stands for.
    #[inline]
    pub fn plugin(&self) -> Option<Plugin> {
        NonZeroU16::new((self.shape >> 3) as u16).map(Plugin)
    }

    /// How much it admits in a period or, for concurrency, at once.
    #[inline]
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The largest cost that can ever pass: a token bucket's burst, otherwise the count.
    #[inline]
    pub fn capacity(&self) -> u64 {
        if self.has_calendar() { self.count } else { self.capacity }
    }

    /// Whether it is a fixed window with a time zone or an anchor, or the calendar year. Its windows then end
    /// where [`window_end`](Self::window_end) says, and its state keeps the end of the one in progress.
    #[inline(always)]
    pub fn has_calendar(&self) -> bool {
        self.capacity >> 63 != 0
    }

    #[inline(always)]
    pub(crate) fn word(&self) -> u64 {
        self.capacity
    }

    #[inline(always)]
    pub(crate) fn with_word(&self, capacity: u64) -> Self {
        Self { capacity, ..*self }
    }

    /// The period. It is 0 for concurrency and for the calendar month, and one more than [`MAX_PERIOD`] for the
    /// calendar year.
    #[inline]
    pub fn period(&self) -> Micros {
        self.shape >> 19
    }

    /// Whether the two have one algorithm and period, and so count in the same state.
    #[inline]
    pub fn same_shape(&self, other: &Self) -> bool {
        self.shape == other.shape
    }

    /// One of `nodes` equal shares: count and burst divided, rounded up.
    #[must_use]
    #[inline]
    pub fn share(&self, nodes: u64) -> Self {
        let nodes = nodes.max(1);
        Self { count: self.count.div_ceil(nodes), capacity: self.capacity.div_ceil(nodes), ..*self }
            .with_calendar_of(self)
    }

    /// A limit with these numbers and this time zone. An anchor is left out.
    pub fn limit(&self) -> Limit {
        let period = Period::from_micros(self.algorithm(), self.period());
        let burst = (self.capacity() != self.count).then_some(self.capacity);
        let mut limit =
            Limit { burst, plugin: self.plugin(), ..Limit::new(self.algorithm(), self.count, period) };
        self.describe_calendar(&mut limit);
        limit
    }

    /// A quota that counts in the same state and has room for the most that a valid one can. What remains of it
    /// tells what is used, even where that is more than this one holds.
    #[must_use]
    pub fn widest(&self) -> Self {
        match self.algorithm() {
            Algorithm::Leaky | Algorithm::Custom => *self,
            Algorithm::Bucket => {
                let drained = u128::from(self.count) * u128::from(CENTURY) / u128::from(self.period());
                Self { capacity: drained.min(MAX_COUNT.into()) as u64, ..*self }
            }
            _ => Self { count: MAX_COUNT, capacity: MAX_COUNT, ..*self }.with_calendar_of(self),
        }
    }

    /// The same capacity, refilled at `count`.
    #[inline]
    pub(crate) fn with_count(&self, count: u64) -> Self {
        Self { count, ..*self }
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.limit(), f)
    }
}

fn period_of(limit: &Limit) -> Result<Micros, LimitError> {
    match (limit.algorithm, limit.period) {
        (Algorithm::Concurrent, None) | (Algorithm::Fixed, Some(Period::Month)) => Ok(0),
        (Algorithm::Fixed, Some(Period::Year)) => Ok(YEAR),
        (Algorithm::Concurrent, Some(_)) => Err(LimitError::PeriodOnConcurrent),
        (_, None) => Err(LimitError::NoPeriod),
        (_, Some(Period::Month)) => Err(LimitError::MonthNotFixed),
        (_, Some(Period::Year)) => Err(LimitError::YearNotFixed),
        (_, Some(Period::Span(span))) => {
            require(!span.is_zero(), LimitError::ZeroPeriod)?;
            require(span >= Duration::from_micros(MILLISECOND), LimitError::PeriodTooShort)?;
            require(span <= Duration::from_micros(MAX_PERIOD), LimitError::PeriodTooLong)?;
            require(span.subsec_nanos().is_multiple_of(1_000), LimitError::PeriodNotWhole)?;
            Ok(span.as_micros() as Micros)
        }
    }
}

fn require(holds: bool, otherwise: LimitError) -> Result<(), LimitError> {
    if holds { Ok(()) } else { Err(otherwise) }
}
