//! How much a key has been asking for.

/// What was asked for in this half term and the one before.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    now: u64,
    before: u64,
}

impl Demand {
    pub(super) fn add(&mut self, amount: u64) {
        self.now = self.now.saturating_add(amount);
    }

    /// Begins a half term, which `follows` the last one or a silence.
    pub(super) fn turn(&mut self, follows: bool) {
        *self = Self { now: 0, before: if follows { self.now } else { 0 } };
    }

    /// Of both half terms.
    pub(super) fn total(&self) -> u64 {
        self.now.saturating_add(self.before)
    }

    /// What the next half term will need. As this one counts before it is over, a key that is held back
    /// only by the size of its slices gets a larger one each time.
    pub(super) fn forecast(&self) -> u64 {
        self.now.max(self.before)
    }
}
