//! The quotas that packed entries refer to by number.

use std::num::NonZeroU8;
use std::sync::OnceLock;

use crate::quota::Quota;

/// The first 255 quotas that a store packs state for. State under any other takes a full record.
pub(super) struct Shapes([OnceLock<Quota>; 256]);

impl Shapes {
    pub(super) fn new() -> Self {
        Self([const { OnceLock::new() }; 256])
    }

    #[inline(always)]
    pub(super) fn get(&self, number: u8) -> Option<&Quota> {
        self.0[usize::from(number)].get()
    }

    pub(super) fn number(&self, quota: &Quota) -> Option<NonZeroU8> {
        (1..=u8::MAX)
            .find(|number| self.0[usize::from(*number)].get_or_init(|| *quota) == quota)?
            .try_into()
            .ok()
    }
}
