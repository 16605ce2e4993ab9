//! The quotas that packed entries refer to by number.

use std::num::NonZeroU8;
use std::sync::OnceLock;

use super::keyless::Keyless;
use crate::quota::Quota;

/// The number of an entry whose state is lent to the keyless word.
pub(super) const LENT: u8 = u8::MAX;

/// The first 254 quotas that a store packs state for. State under any other takes a full record.
pub(super) struct Shapes {
    quotas: [OnceLock<Quota>; 256],
    pub(super) keyless: Keyless,
}

impl Shapes {
    pub(super) fn new() -> Self {
        Self { quotas: [const { OnceLock::new() }; 256], keyless: Keyless::new() }
    }

    #[inline(always)]
    pub(super) fn get(&self, number: u8) -> Option<&Quota> {
        self.quotas[usize::from(number)].get()
    }

    pub(super) fn number(&self, quota: &Quota) -> Option<NonZeroU8> {
        (1..LENT)
            .find(|number| self.quotas[usize::from(*number)].get_or_init(|| *quota) == quota)?
            .try_into()
            .ok()
    }
}
