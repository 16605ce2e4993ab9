//! Where fixed windows end.

use crate::time::{DAY, Micros};

const WEEK: Micros = 7 * DAY;

/// The end of the window that holds `time`. A `period` of 0 is the UTC calendar month.
#[inline]
pub(super) fn window_end(period: Micros, time: Micros) -> Micros {
    if period == 0 {
        return month_end(time / DAY) * DAY;
    }
    // The epoch fell on a Thursday, four days before the first Monday.
    let origin = if period.is_multiple_of(WEEK) { 4 * DAY } else { 0 };
    time + period - (time + period - origin) % period
}

/// The first day of the month after the one that holds `day`. Days count from the epoch.
fn month_end(day: u64) -> u64 {
    // The mean year is 146,097 / 400 days, so this is the right year or the one before.
    let guess = 1970 + day.saturating_sub(2) * 400 / 146_097;
    let year = if new_year(guess + 1) <= day { guess + 1 } else { guess };
    let february = new_year(year + 1) - new_year(year) - 337;
    let mut end = new_year(year);
    for length in [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] {
        end += length;
        if end > day {
            break;
        }
    }
    end
}

fn new_year(year: u64) -> u64 {
    let leap_years_before = |year: u64| (year - 1) / 4 - (year - 1) / 100 + (year - 1) / 400;
    (year - 1970) * 365 + leap_years_before(year) - leap_years_before(1970)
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
                    assert_eq!(month_end(day), start + length, "day {day} in {year}");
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
