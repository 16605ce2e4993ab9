//! The script's answers as a limiter reads them.

use smallvec::SmallVec;
use throttlex_core::{
    Action, Algorithm, Charge, Charges, Few, Fit, Mode, Outcome, Receipt, Ruling, Standing, Verdict,
};

use crate::request::{DETAILED, is_added, is_detailed, is_rate};

/// The script's answer to one request, or to the run that it was in.
pub(crate) struct ScriptResult {
    /// `width` numbers for each limit. If it `has_waits`, each limit's wait follows them, and each part ends with its ban.
    pub(crate) numbers: SmallVec<[f64; 8]>,
    pub(crate) width: u8,
    pub(crate) has_waits: bool,
    /// If the request was admitted, how many of its run were admitted after it.
    pub(crate) admitted_after: Option<u8>,
    /// The request's, which goes back to the thread that allocated it. Any other is slow to free it.
    pub(crate) _buffer: Vec<u8>,
}

impl ScriptResult {
    /// The verdict on the charges that were sent.
    #[inline]
    pub(crate) fn verdict(&self, charges: &Charges) -> Verdict {
        let (width, is_detailed) = (usize::from(self.width), is_detailed(charges));
        let (mut parts, stride) = (&self.numbers[..], width + usize::from(self.has_waits));
        let is_denied = self.admitted_after.is_none();
        let mut verdict = Verdict::new();
        for part in &charges.parts {
            // A part with no limits is answered as if it had one.
            let (limits, rest) = parts.split_at(part.charges.len().max(1) * stride);
            parts = &rest[usize::from(self.has_waits)..];
            let mut ruling =
                Ruling { banned_for: if is_denied { rest[0] as u64 } else { 0 }, outcomes: Few::new() };
            for (charge, numbers) in part.charges.iter().zip(limits.chunks_exact(stride)) {
                let number = |index| numbers[..width].get(index).map_or(0, |number| *number as u64);
                let standing = Standing { remaining: number(0), reset_after: number(1) };
                let fit = fit(charge, if is_denied { numbers[width] } else { 0.0 });
                let mut outcome = Outcome { fit, standing, ..Outcome::default() };
                if is_detailed {
                    (outcome.taken, outcome.receipt) =
                        (number(3), Receipt { epoch: number(4), at: number(5) });
                } else if let Some(later) = self.admitted_after
                    && (is_rate(&charge.quota) || matches!(charges.mode, Mode::Hold { .. }))
                {
                    outcome.taken = charge.cost;
                    step_back(&mut outcome.standing, charge, later.into(), number(2));
                }
                ruling.outcomes.push(outcome);
            }
            verdict.push(ruling);
        }
        verdict
    }

    /// The receipts of the amendment that was sent.
    pub(crate) fn receipts(&self, action: &Action) -> Few<Receipt> {
        let Action::Add { charges, .. } = action else { return Few::new() };
        let mut receipts = (self.numbers.chunks_exact(DETAILED.into()))
            .map(|numbers| Receipt { epoch: numbers[4] as u64, at: numbers[5] as u64 });
        charges
            .iter()
            .map(|charge| is_added(charge).then(|| receipts.next()).flatten().unwrap_or_default())
            .collect()
    }
}

#[inline]
fn fit(charge: &Charge, wait: f64) -> Fit {
    if charge.cost > charge.quota.capacity() {
        Fit::Never
    } else if wait == 0.0 {
        Fit::Now
    } else if wait < 0.0 {
        Fit::Busy
    } else {
        Fit::After(wait as u64)
    }
}

/// Turns the standing after a run's last admission into that after the one `later` places before it. `slack`
/// is what a bucket could drain in the last microsecond before its reset, and need not.
#[inline]
fn step_back(standing: &mut Standing, &Charge { quota, cost, .. }: &Charge, later: u64, slack: u64) {
    let since = later.saturating_mul(cost);
    standing.remaining = standing.remaining.saturating_add(since);
    if since > 0 && quota.algorithm() == Algorithm::Bucket {
        let scaled = u128::from(since) * u128::from(quota.period()) + u128::from(slack);
        let sooner = scaled / u128::from(quota.count().max(1));
        standing.reset_after = standing.reset_after.saturating_sub(sooner as u64);
    }
}
