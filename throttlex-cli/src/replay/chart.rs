//! The bar charts of the page.

use super::headroom::LimitPeaks;
use super::time_series::{Counts, TimeSeries};
use crate::wording::number;

/// How many bars the keys within a limit are spread over at most.
const HEADROOM_BARS: u64 = 20;

pub struct Chart {
    pub caption: String,
    /// What the axes are.
    pub note: String,
    /// What the two parts of a bar count.
    pub legend: [&'static str; 2],
    pub bars: Vec<(String, Counts)>,
    /// What stands under the start, the middle and the end.
    pub ticks: [String; 3],
}

impl Chart {
    pub fn over_time(caption: String, time_series: &TimeSeries) -> Self {
        let (axis, steps) = (time_series.axis, time_series.axis.steps);
        let middle = if steps.is_multiple_of(2) { axis.label(steps / 2) } else { String::new() };
        Self {
            caption,
            note: format!("per {}, UTC", axis.step()),
            legend: ["admitted", "denied"],
            bars: time_series
                .counts
                .iter()
                .enumerate()
                .map(|(step, counts)| (axis.label(step), *counts))
                .collect(),
            ticks: [axis.label(0), middle, axis.label(steps)],
        }
    }

    /// Keys by their peak use. The last bar has those that wanted more than the limit.
    pub fn headroom(caption: String, LimitPeaks { capacity, peaks, .. }: &LimitPeaks) -> Self {
        let width = capacity.div_ceil(HEADROOM_BARS).max(1);
        let label = |bar: u64| match (bar * width + 1, (bar * width + width).min(*capacity)) {
            (low, high) if low == high => format!("a peak of {}", number(low)),
            (low, high) => format!("a peak of {} to {}", number(low), number(high)),
        };
        let mut bars: Vec<_> =
            (0..capacity.div_ceil(width)).map(|bar| (label(bar), Counts::default())).collect();
        for (peak, keys) in peaks.iter().filter(|(peak, _)| (1..=*capacity).contains(peak)) {
            bars[((peak - 1) / width) as usize].1.admitted += keys;
        }
        let over = format!("over {}", number(*capacity));
        bars.push((over.clone(), Counts { admitted: 0, denied: peaks.keys_above(*capacity) }));
        Self {
            caption,
            note: "keys by peak use".into(),
            legend: ["within", "over"],
            bars,
            ticks: ["1".into(), String::new(), over],
        }
    }
}
