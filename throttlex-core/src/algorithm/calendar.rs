//! Where fixed windows end.

use crate::anchor::Anchor;
use crate::quota::{MONTH, YEAR};
use crate::time::{DAY, Micros};
use crate::zone::Zone;

const WEEK: Micros = 7 * DAY;
const ONE_DAY: i64 = DAY as i64;

/// Where the windows of some period start: when the clocks of `zone` read `phase`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Calendar {
    pub(crate) zone: Zone,
    /// How far into a period they start. For this a month has 31 days, and a year 12 such months.
    pub(crate) phase: Micros,
}

impl Calendar {
    pub(crate) fn new(period: Micros, zone: Zone, anchor: Option<Anchor>) -> Self {
        let Some(Anchor(anchor)) = anchor else { return Self { zone, phase: origin(period) } };
        // Hours from an anchor are the same everywhere.
        let zone = if has_whole_days(period) { zone } else { Zone::UTC };
        let local = zone.local(anchor as i64);
        let phase = match months_in(period) {
            Some(months) => {
                let month = month_of(local.div_euclid(ONE_DAY));
                local + (month % months * 31 - first_day(month)) * ONE_DAY
            }
            None => local.rem_euclid(period as i64),
        };
        Self { zone, phase: phase as Micros }
    }

    /// The end of the window that holds `time`.
    pub(crate) fn window_end(self, period: Micros, time: Micros) -> Micros {
        let (time, local) = (time as i64, self.zone.local(time as i64));
        if !has_whole_days(period) {
            return self.next_reading(period as i64, time) as Micros;
        }
        // A start that the clocks have skipped can be still to come, so the search begins a day early.
        let (early, phase) = (local - ONE_DAY, self.phase as i64);
        let mut window = match months_in(period) {
            Some(months) => month_of(early.div_euclid(ONE_DAY)) / months,
            None => (early - phase).div_euclid(period as i64) + 1,
        };
        loop {
            let start = self.zone.instant(self.local_start(period, window));
            if start > time {
                return start as Micros;
            }
            window += 1;
        }
    }

    /// What the clocks read at the start of the window with this number. A day that its month lacks is the last.
    fn local_start(self, period: Micros, window: i64) -> i64 {
        let phase = self.phase as i64;
        let Some(months) = months_in(period) else { return window * period as i64 + phase };
        let (month, day) = (window * months + phase / ONE_DAY / 31, phase / ONE_DAY % 31);
        (first_day(month) + day).min(first_day(month + 1) - 1) * ONE_DAY + phase % ONE_DAY
    }

    /// When the clocks next read `phase` past a multiple of `period`. An hour that they repeat is two windows.
    fn next_reading(self, period: i64, time: i64) -> i64 {
        let mut from = time + 1;
        loop {
            let next = from + (self.phase as i64 - self.zone.local(from)).rem_euclid(period);
            match self.zone.next_change(from) {
                Some(change) if change <= next => from = change,
                _ => return next,
            }
        }
    }
}

/// The end of the window that holds `time`, in UTC and with no anchor.
#[inline]
pub(crate) fn window_end(period: Micros, time: Micros) -> Micros {
    if period == MONTH {
        return first_day(month_of((time / DAY) as i64) + 1) as Micros * DAY;
    }
    span_end(period, time, |time| time % period)
}

/// The same for a period that is no month. `remainder` divides by it.
#[inline(always)]
pub(crate) fn span_end(period: Micros, time: Micros, remainder: impl FnOnce(Micros) -> Micros) -> Micros {
    time + period - remainder(time + period - origin(period))
}

/// Weeks start on a Monday, and the epoch fell on a Thursday.
#[inline]
fn origin(period: Micros) -> Micros {
    if period != MONTH && period.is_multiple_of(WEEK) { 4 * DAY } else { 0 }
}

fn months_in(period: Micros) -> Option<i64> {
    match period {
        MONTH => Some(1),
        YEAR => Some(12),
        _ => None,
    }
}

fn has_whole_days(period: Micros) -> bool {
    period == YEAR || period.is_multiple_of(DAY)
}

/// The day on which a month starts. Months count from January of the year 0, and days from the Unix epoch.
#[inline]
pub(crate) fn first_day(month: i64) -> i64 {
    // Years start in March here, so that a leap day comes last and every five months have 153 days.
    let (year, month) = ((month - 2) / 12, (month - 2) % 12);
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 - 719_468
}

/// The month that holds `day`.
pub(crate) fn month_of(day: i64) -> i64 {
    // 400 years have 4,800 months and 146,097 days, so this is the right month or the one before.
    let guess = (day + 719_528 - 10) * 4_800 / 146_097;
    guess + i64::from(first_day(guess + 1) <= day)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_day_of_a_thousand_years_lies_in_its_month() {
        let mut start = 0;
        for year in 1970..2970 {
            let february = if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) { 29 } else { 28 };
            for length in [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] {
                for day in start..start + length {
                    assert_eq!(window_end(MONTH, day * DAY), (start + length) * DAY, "day {day} in {year}");
                }
                start += length;
            }
        }
    }

    #[test]
    fn the_days_before_the_first_monday_end_there() {
        assert_eq!(window_end(WEEK, 0), 4 * DAY);
        assert_eq!(window_end(2 * WEEK, 4 * DAY - 1), 4 * DAY);
        assert_eq!(window_end(2 * WEEK, 4 * DAY), 18 * DAY);
    }
}
