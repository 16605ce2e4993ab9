//! `check_algorithm` passes a right plug-in, and names the law that each wrong one breaks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use throttlex_core::algorithm::Meter;
use throttlex_core::testkit::check_algorithm;
use throttlex_core::{Fit, Micros, Persist, Quota, Refund, Standing};

#[derive(Clone, Copy, Default, PartialEq)]
enum Flaw {
    #[default]
    None,
    DenialsCharge,
    WaitsInMilliseconds,
    BytesInMilliseconds,
    ExpiresEarly,
    RemembersPastItsTtl,
    RefundsTwice,
    RefundsTwiceInDebt,
    RefundsHalf,
    RefundsOnlyWholeCharges,
    RemainingIsOneShort,
    DebtUnderflows,
}

/// A window that starts with a key's first request.
#[derive(Default)]
struct Window {
    flaw: Flaw,
    ends: Micros,
    used: AtomicU64,
}

impl Window {
    fn used(&self, now: Micros) -> u64 {
        if now < self.ends { self.used.load(Relaxed) } else { 0 }
    }
}

impl Clone for Window {
    fn clone(&self) -> Self {
        Self { used: self.used.load(Relaxed).into(), ..*self }
    }
}

impl Meter for Window {
    fn fit(&self, quota: &Quota, now: Micros, cost: u64) -> Fit {
        if self.used(now) + cost <= quota.count() {
            return Fit::Now;
        }
        self.used.fetch_add(u64::from(self.flaw == Flaw::DenialsCharge), Relaxed);
        Fit::After((self.ends - now).next_multiple_of(if self.flaw == Flaw::WaitsInMilliseconds {
            1_000
        } else {
            1
        }))
    }

    fn standing(&self, quota: &Quota, now: Micros) -> Standing {
        let remaining = match self.flaw {
            Flaw::DebtUnderflows => quota.count().checked_sub(self.used(now)).unwrap(),
            flaw => {
                quota.count().saturating_sub(self.used(now) + u64::from(flaw == Flaw::RemainingIsOneShort))
            }
        };
        Standing { remaining, reset_after: self.ends.saturating_sub(now) }
    }

    fn add(&mut self, quota: &Quota, now: Micros, amount: u64) {
        let kept = if self.flaw == Flaw::RemembersPastItsTtl { *self.used.get_mut() } else { self.used(now) };
        self.used = (kept + amount).into();
        if now >= self.ends {
            self.ends = now + quota.period();
        }
    }

    fn give_back(&mut self, quota: &Quota, now: Micros, refund: &Refund) {
        if refund.receipt.at + quota.period() >= self.ends {
            let amount = match self.flaw {
                Flaw::RefundsTwice => 2 * refund.amount,
                Flaw::RefundsTwiceInDebt if self.used(now) > quota.count() => 2 * refund.amount,
                Flaw::RefundsHalf => refund.amount.div_ceil(2),
                Flaw::RefundsOnlyWholeCharges if refund.amount < refund.charged => 0,
                _ => refund.amount,
            };
            self.used = self.used(now).saturating_sub(amount).into();
        }
    }

    fn ttl(&self, _: &Quota, now: Micros) -> Micros {
        self.ends.saturating_sub(now + u64::from(self.flaw == Flaw::ExpiresEarly))
    }
}

impl Persist for Window {
    const VERSION: u8 = 1;

    fn to_bytes(&self) -> Vec<u8> {
        let lost = if self.flaw == Flaw::BytesInMilliseconds { self.ends % 1_000 } else { 0 };
        [self.ends - lost, self.used.load(Relaxed)].map(u64::to_le_bytes).concat()
    }

    fn restore(&self, _: u8, bytes: &[u8]) -> Option<Self> {
        let (&[ends, used], []) = bytes.as_chunks() else { return None };
        Some(Self { ends: u64::from_le_bytes(ends), used: u64::from_le_bytes(used).into(), ..*self })
    }
}

fn check(flaw: Flaw) {
    check_algorithm(Window { flaw, ..Window::default() }, 10, Duration::from_secs(1));
}

#[test]
fn passes_without_a_flaw() {
    check(Flaw::None);
}

macro_rules! caught {
    ($($test:ident: $flaw:ident, $law:literal;)*) => {$(
        #[test]
        #[should_panic(expected = $law)]
        fn $test() {
            check(Flaw::$flaw);
        }
    )*};
}

caught! {
    a_denial_that_charges: DenialsCharge, "law: a denial charges nothing";
    waits_rounded_to_milliseconds: WaitsInMilliseconds, "law: `retry_after` is exact";
    bytes_that_round_a_time: BytesInMilliseconds, "law: state survives its bytes";
    a_ttl_one_microsecond_short: ExpiresEarly, "law: expired state is the same as none";
    usage_that_outlives_its_ttl: RemembersPastItsTtl, "law: expired state is the same as none";
    a_refund_of_too_much: RefundsTwice, "law: a refund is whole";
    a_refund_of_too_much_debt: RefundsTwiceInDebt, "law: a charge counts";
    a_refund_of_too_little: RefundsHalf, "law: a refund is whole";
    a_partial_refund_that_is_ignored: RefundsOnlyWholeCharges, "law: a refund is whole";
    remaining_that_is_one_short: RemainingIsOneShort, "law: `remaining` is exact";
    a_panic_on_debt: DebtUnderflows, "law: it must not panic";
}
