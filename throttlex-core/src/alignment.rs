//! The part of a [`Quota`] that says where its windows lie, if that is not the plain UTC grid.

use crate::algorithm::calendar::{Calendar, window_end};
use crate::anchor::Anchor;
use crate::limit::{Limit, Setting};
use crate::name::Name;
use crate::quota::{MONTH, Quota, YEAR};
use crate::time::{DAY, Micros};
use crate::zone::Zone;

/// A fixed window has no burst, so its quota keeps this in that word. The top three bits tell the kind.
#[derive(Clone, Copy)]
pub(crate) enum Alignment {
    Calendar(Calendar),
    /// In stored state: the window in progress ends then, whatever calendar is presented meanwhile.
    Until(Micros),
    /// The request has yet to give this attribute. Until it does, the calendar is UTC's.
    NeedsZone(Name),
    NeedsAnchor(Name),
}

const KIND_SHIFT: u32 = 61;
const CALENDAR: u64 = 4;
const UNTIL: u64 = 5;
const NEEDS_ZONE: u64 = 6;
const NEEDS_ANCHOR: u64 = 7;
/// A phase is under 372 days.
const PHASE_BITS: u32 = 45;

impl Alignment {
    /// That of a valid limit, with `zone` and `anchor` to look up the attributes that it names.
    #[inline]
    pub(crate) fn of(
        limit: &Limit,
        period: Micros,
        zone: impl FnOnce(Name) -> Option<Zone>,
        anchor: impl FnOnce(Name) -> Option<Anchor>,
    ) -> Self {
        let zone = limit.zone.map(|setting| setting.resolve(zone)).transpose();
        match (zone, limit.anchor.map(|setting| setting.resolve(anchor)).transpose()) {
            (Err(name), _) => Self::NeedsZone(name),
            (_, Err(name)) => Self::NeedsAnchor(name),
            (Ok(zone), Ok(anchor)) => Self::Calendar(Calendar::new(period, zone.unwrap_or_default(), anchor)),
        }
    }

    #[inline(always)]
    pub(crate) fn to_word(self) -> u64 {
        let (kind, rest) = match self {
            Self::Calendar(Calendar { zone, phase }) => {
                (CALENDAR, u64::from(zone.0 as u16) << PHASE_BITS | phase)
            }
            Self::Until(end) => (UNTIL, end.min((1 << KIND_SHIFT) - 1)),
            Self::NeedsZone(name) => (NEEDS_ZONE, name.number().into()),
            Self::NeedsAnchor(name) => (NEEDS_ANCHOR, name.number().into()),
        };
        kind << KIND_SHIFT | rest
    }

    #[inline(always)]
    fn from_word(word: u64) -> Option<Self> {
        let rest = word & ((1 << KIND_SHIFT) - 1);
        match word >> KIND_SHIFT {
            CALENDAR => {
                let (zone, phase) = (Zone((rest >> PHASE_BITS) as i16), rest & ((1 << PHASE_BITS) - 1));
                Some(Self::Calendar(Calendar { zone, phase }))
            }
            UNTIL => Some(Self::Until(rest)),
            NEEDS_ZONE => Some(Self::NeedsZone(Name::from_number(rest as u32))),
            NEEDS_ANCHOR => Some(Self::NeedsAnchor(Name::from_number(rest as u32))),
            _ => None,
        }
    }
}

impl Quota {
    /// For a fixed window, the end of the window that holds `time`. In a [`Tally`](crate::Tally) that
    /// [has a calendar](Self::has_calendar), it is the end of the window in progress at any `time`.
    #[inline(always)]
    pub fn window_end(&self, time: Micros) -> Micros {
        match self.stored_end() {
            _ if !self.has_calendar() => window_end(self.period(), time),
            Some(end) => end,
            None => calendar_end(self.word(), self.period(), time),
        }
    }

    /// The quota of a fixed window in progress, which runs until `end`. This is how a store rebuilds a
    /// [`Tally`](crate::Tally) that [has a calendar](Self::has_calendar).
    #[must_use]
    #[inline]
    pub fn ending_at(&self, end: Micros) -> Self {
        self.with_word(Alignment::Until(end).to_word())
    }

    /// Whether it is still to be [resolved](Self::resolve): its zone or anchor is an attribute of the request.
    #[inline(always)]
    pub fn needs_attributes(&self) -> bool {
        self.word() >> KIND_SHIFT >= NEEDS_ZONE
    }

    /// The quota of `limit` for one request, whose attributes `zone` and `anchor` look up. If one of them gives
    /// nothing, the result still [needs](Self::needs_attributes) it.
    #[must_use]
    #[inline]
    pub fn resolve(
        &self,
        limit: &Limit,
        zone: impl FnOnce(Name) -> Option<Zone>,
        anchor: impl FnOnce(Name) -> Option<Anchor>,
    ) -> Self {
        self.with_word(Alignment::of(limit, self.period(), zone, anchor).to_word())
    }

    /// The same, with the calendar of `other` if that has one.
    #[must_use]
    #[inline]
    pub fn with_calendar_of(&self, other: &Self) -> Self {
        if other.has_calendar() { self.with_word(other.word()) } else { *self }
    }

    /// What [`ending_at`](Self::ending_at) has set.
    #[inline(always)]
    pub(crate) fn stored_end(&self) -> Option<Micros> {
        (self.word() >> KIND_SHIFT == UNTIL).then_some(self.word() & ((1 << KIND_SHIFT) - 1))
    }

    /// A length that no window of this period exceeds, in any zone.
    pub fn longest_window(&self) -> Micros {
        match self.period() {
            MONTH => 32 * DAY,
            YEAR => 367 * DAY,
            period => period + period.min(DAY),
        }
    }

    /// Sets in `limit` what can be told of the zone and the anchor.
    pub(crate) fn describe_calendar(&self, limit: &mut Limit) {
        match Alignment::from_word(self.word()) {
            Some(Alignment::Calendar(Calendar { zone, .. })) if zone != Zone::UTC => {
                limit.zone = Some(Setting::Fixed(zone));
            }
            Some(Alignment::NeedsZone(name)) => limit.zone = Some(Setting::Named(name)),
            Some(Alignment::NeedsAnchor(name)) => limit.anchor = Some(Setting::Named(name)),
            _ => {}
        }
    }
}

/// Takes no reference, so that the caller's quota can stay in registers.
#[cold]
#[inline(never)]
fn calendar_end(word: u64, period: Micros, time: Micros) -> Micros {
    match Alignment::from_word(word) {
        Some(Alignment::Calendar(calendar)) => calendar.window_end(period, time),
        _ => Calendar::new(period, Zone::UTC, None).window_end(period, time),
    }
}
