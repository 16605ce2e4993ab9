//! Dividing by a number that is known beforehand.

/// A divisor with its reciprocal. Two multiplications then stand in for a division, which takes several times as long.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Divisor {
    value: u64,
    /// 2^64 - 1 over the value, rounded down.
    reciprocal: u64,
}

impl Divisor {
    /// 0 counts as 1.
    #[inline]
    pub(crate) fn new(value: u64) -> Self {
        Self { value: value.max(1), reciprocal: u64::MAX / value.max(1) }
    }

    /// The quotient and the remainder.
    #[inline(always)]
    pub(crate) fn divide(&self, dividend: u64) -> (u64, u64) {
        // The reciprocal is short by at most 1 in 2^64, so this is the quotient or one less.
        let low = ((u128::from(dividend) * u128::from(self.reciprocal)) >> 64) as u64;
        let rest = dividend - low * self.value;
        (low + u64::from(rest >= self.value), rest.min(rest.wrapping_sub(self.value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_divides_as_the_operators_do() {
        let edges = || {
            (0..64).flat_map(|bit| {
                [(1_u64 << bit) - 1, 1 << bit, (1 << bit) + 1, u64::MAX >> bit, 3_600_000_000 << bit]
            })
        };
        for value in edges().filter(|value| *value > 0) {
            let multiples = edges().map(|number| number / value * value);
            for dividend in edges().chain(multiples.flat_map(|number| [number.saturating_sub(1), number])) {
                assert_eq!(
                    Divisor::new(value).divide(dividend),
                    (dividend / value, dividend % value),
                    "{dividend} / {value}"
                );
            }
        }
    }
}
