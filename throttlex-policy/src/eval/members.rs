//! The values and address ranges of an `in` list.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use crate::condition::Literal;
use crate::scalar::Scalar;

/// Both parts are sorted, so a list of any length is searched in logarithmic time.
pub(super) struct Members {
    values: Box<[Scalar<'static>]>,
    /// No two overlap.
    ranges: Box<[IpNet]>,
}

impl Members {
    pub(super) fn one(value: Scalar<'_>) -> Self {
        Self { values: [value.into_owned()].into(), ranges: Box::default() }
    }

    pub(super) fn new(literals: &[Literal]) -> Self {
        let mut values = Vec::with_capacity(literals.len());
        let mut ranges = Vec::new();
        for literal in literals {
            match literal {
                Literal::Range(range) => ranges.push(unmapped(*range)),
                Literal::Quoted(text) | Literal::Bare(text) => {
                    // A range in quotes would otherwise match no address, and nobody would notice.
                    ranges.extend(text.parse().ok().map(unmapped));
                    values.push(Scalar::of(text).into_owned());
                }
            }
        }
        values.sort_unstable();
        values.dedup();
        // Two ranges are apart or nested, and the wider sorts first.
        ranges.sort_unstable();
        ranges.dedup_by(|later, kept| kept.contains(&*later));
        Self { values: values.into(), ranges: ranges.into() }
    }

    #[inline]
    pub(super) fn contains(&self, value: &Scalar<'_>) -> bool {
        let values: &[Scalar<'_>] = &self.values;
        values.binary_search(value).is_ok()
            || matches!(value, Scalar::Address(address) if self.covers(*address))
    }

    /// Every member, unless there are ranges.
    pub(super) fn listed(&self) -> Option<&[Scalar<'static>]> {
        self.ranges.is_empty().then_some(&self.values)
    }

    fn covers(&self, address: IpAddr) -> bool {
        let after = self.ranges.partition_point(|range| range.addr() <= address);
        self.ranges[..after].last().is_some_and(|range| range.contains(&address))
    }
}

/// Addresses are compared with IPv4-mapped forms unwrapped, so ranges must be too.
fn unmapped(range: IpNet) -> IpNet {
    match (range.trunc(), range.network().to_canonical()) {
        (IpNet::V6(wide), IpAddr::V4(network)) => {
            Ipv4Net::new(network, wide.prefix_len().saturating_sub(96)).map_or(range, IpNet::V4)
        }
        (range, _) => range,
    }
}
