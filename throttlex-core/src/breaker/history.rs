//! The latest outcomes of a closed breaker.

use smallvec::SmallVec;

/// A ring of one bit an outcome, which grows as it fills.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    words: SmallVec<[u64; 2]>,
    next: u32,
    len: u32,
    failures: u32,
}

impl History {
    /// Adds an outcome, and forgets the one that is `window` outcomes old.
    pub fn push(&mut self, failed: bool, window: u32) {
        let (word, bit) = ((self.next / u64::BITS) as usize, 1 << (self.next % u64::BITS));
        if word == self.words.len() {
            self.words.push(0);
        }
        if (self.words[word] & bit != 0) != failed {
            self.words[word] ^= bit;
            self.failures = if failed { self.failures + 1 } else { self.failures - 1 };
        }
        self.next += 1;
        self.len = self.len.max(self.next);
        if self.next >= window {
            self.next = 0;
        }
    }

    /// Whether it holds `window` outcomes, of which at least `percent` are failures.
    pub fn trips(&self, percent: u32, window: u32) -> bool {
        self.len >= window && u64::from(self.failures) * 100 >= u64::from(percent) * u64::from(window)
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }
}
