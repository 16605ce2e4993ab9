//! Taking a charge from state that is packed, or from state in full.

use super::packed::{Held, Pack, sole_receipt};
use crate::algorithm::{Fit, Meter, Standing, Usage};
use crate::quota::Quota;
use crate::request::{Charge, Mode, Receipt};
use crate::tally::Tally;
use crate::time::Micros;
use crate::troughs::{Before, Troughs};

/// A [`Meter`], with whatever it keeps about receipts.
pub(super) trait Chargeable {
    fn judge(&self, charge: &Charge, now: Micros) -> Fit;

    /// The amount taken and its receipt. `None` if that needs more than the state has room for.
    fn take(&mut self, charge: &Charge, mode: &Mode, now: Micros) -> Option<(u64, Receipt)>;

    fn standing(&self, quota: &Quota, now: Micros) -> Standing;
}

/// A packed rate has room for no ticket, and leaves the slices of leases to state in full.
impl<M: Meter + Pack> Chargeable for M {
    #[inline(always)]
    fn judge(&self, charge: &Charge, now: Micros) -> Fit {
        Meter::judge(self, &charge.quota, now, charge.cost)
    }

    #[inline(always)]
    fn take(&mut self, charge: &Charge, mode: &Mode, now: Micros) -> Option<(u64, Receipt)> {
        let receipt = match *mode {
            _ if charge.up_to > 0 || self.may_grow(&charge.quota, now) => return None,
            Mode::COUNT => sole_receipt(now),
            Mode::Hold { .. } => return None,
            _ => Receipt::default(),
        };
        self.add(&charge.quota, now, charge.cost);
        self.pack(&charge.quota).map(|_| (charge.cost, receipt))
    }

    #[inline(always)]
    fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        Meter::standing(self, quota, now)
    }
}

impl Chargeable for Held {
    #[inline(always)]
    fn judge(&self, charge: &Charge, now: Micros) -> Fit {
        self.counter.judge(&charge.quota, now, charge.cost)
    }

    #[inline(always)]
    fn take(&mut self, charge: &Charge, mode: &Mode, now: Micros) -> Option<(u64, Receipt)> {
        match *mode {
            Mode::COUNT => {
                self.counter.add(&charge.quota, now, charge.cost);
                Some((charge.cost, Receipt { epoch: self.epoch.into(), at: now }))
            }
            Mode::Hold { .. } => None,
            _ => Some(Default::default()),
        }
    }

    #[inline(always)]
    fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        Meter::standing(&self.counter, quota, now)
    }
}

/// State in full.
pub(super) struct Recorded<'a> {
    pub(super) tally: &'a mut Tally,
    pub(super) troughs: &'a mut Troughs,
    /// For its receipts, if it has given none yet.
    pub(super) epoch: u64,
    /// Whether it is out of its shard, which counts the bytes of those in it.
    pub(super) may_grow: bool,
}

impl Chargeable for Recorded<'_> {
    #[inline(always)]
    fn judge(&self, charge: &Charge, now: Micros) -> Fit {
        self.tally.fit(&charge.quota, now, charge.cost)
    }

    #[inline(always)]
    fn take(&mut self, charge: &Charge, mode: &Mode, now: Micros) -> Option<(u64, Receipt)> {
        let grows = match &self.tally.usage {
            Usage::Log(log) => log.may_grow(&charge.quota, now),
            Usage::Slots(_) => matches!(mode, Mode::Hold { .. }) && !matches!(*mode, Mode::COUNT),
            Usage::Custom(custom) => custom.may_grow(&charge.quota, now),
            Usage::Bucket(bucket) if self.tally.epoch != 0 && bucket.at < now => {
                return take_past_trough(
                    self.tally,
                    self.troughs,
                    self.may_grow,
                    (&{ *charge }, *mode, self.epoch),
                    now,
                );
            }
            Usage::Window(_) | Usage::Bucket(_) => false,
        };
        (self.may_grow || !grows).then(
            #[inline(always)]
            || self.tally.charge(charge, *mode, self.epoch, now),
        )
    }

    #[inline(always)]
    fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        self.tally.standing(quota, now)
    }
}

/// As [`Chargeable::take`], for a bucket that has given receipts and has drained since its last change.
#[inline(never)]
fn take_past_trough(
    tally: &mut Tally,
    troughs: &mut Troughs,
    may_grow: bool,
    (charge, mode, epoch): (&Charge, Mode, u64),
    now: Micros,
) -> Option<(u64, Receipt)> {
    let before = Before::of(tally, now)?;
    if !may_grow && troughs.may_grow(&before) {
        return None;
    }
    let taken = tally.charge(charge, mode, epoch, now);
    troughs.note(Some(before), tally);
    Some(taken)
}
