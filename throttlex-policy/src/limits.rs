//! A checked list of limits.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use throttlex_core::{Algorithm, Charge, CompiledCharge, Cost, Limit, Quota};

use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::parse;

/// A list of limits that must all pass, such as `10/s burst 20, 1000/day fixed`.
///
/// Every limit in it is valid, and no two count in the same state. The empty list, which is the default, is
/// written `unlimited`. Clones share the list. With the feature `serde` it is read and written as text.
///
/// ```
/// use throttlex_policy::Limits;
///
/// let limits: Limits = "10 requests per second, 90k/min cost tokens".parse()?;
/// assert_eq!(limits.to_string(), "10/s sliding, 90000/min sliding cost tokens");
/// # Ok::<(), throttlex_policy::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Limits {
    entries: Arc<[(Limit, Quota)]>,
    compiled: Arc<[CompiledCharge]>,
    reads_attributes: bool,
    adapts: bool,
    holds_slots: bool,
    has_plugins: bool,
}

/// What a request that gives no cost asks of a limit.
fn compile((limit, quota): &(Limit, Quota)) -> CompiledCharge {
    let (takes_own_cost, cost) = match limit.cost {
        Cost::Request => (limit.algorithm != Algorithm::Concurrent, 1),
        Cost::Fixed(cost) => (false, cost),
        Cost::Named(_) => (false, limit.default_cost.unwrap_or(0)),
    };
    CompiledCharge::new(Charge { cost_name: limit.cost_name(), ..Charge::new(*quota, cost) }, takes_own_cost)
}

impl PartialEq for Limits {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries
    }
}

impl Eq for Limits {}

impl Hash for Limits {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.entries.hash(hasher);
    }
}

impl Limits {
    /// Makes a list of typed limits.
    ///
    /// # Errors
    ///
    /// If a limit is invalid, a cost has a name that text could not give it, or two limits agree in
    /// algorithm, period and cost name.
    pub fn new(limits: impl IntoIterator<Item = Limit>) -> Result<Self, Error> {
        let list = Self::of(limits.into_iter().map(checked).collect::<Result<Vec<_>, _>>()?.into_iter());
        match list.repeat() {
            Some((first, second)) => Err(Error::new(list.describe_repeat(first, second))),
            None => Ok(list),
        }
    }

    /// Each limit with its checked numbers, in written order.
    #[inline]
    pub fn entries(&self) -> &[(Limit, Quota)] {
        &self.entries
    }

    /// The same limits, as a request that gives no cost is charged to them.
    #[inline]
    pub fn compiled(&self) -> &[CompiledCharge] {
        &self.compiled
    }

    /// Whether any of them looks up a cost, a time zone or an anchor by name.
    #[inline]
    pub fn reads_attributes(&self) -> bool {
        self.reads_attributes
    }

    /// Whether any of them is adaptive.
    #[inline]
    pub fn adapts(&self) -> bool {
        self.adapts
    }

    /// Whether any of them is a concurrency limit.
    #[inline]
    pub fn holds_slots(&self) -> bool {
        self.holds_slots
    }

    /// Whether any of them has a plug-in algorithm.
    #[inline]
    pub fn has_plugins(&self) -> bool {
        self.has_plugins
    }

    /// The limits in written order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Limit> + Clone {
        self.entries.iter().map(|(limit, _)| limit)
    }

    /// The caller goes on to look for a [`repeat`](Self::repeat).
    pub(crate) fn of(entries: impl Iterator<Item = (Limit, Quota)>) -> Self {
        let entries: Arc<[(Limit, Quota)]> = entries.collect();
        let adapts = entries.iter().any(|(limit, _)| limit.adaptive.is_some());
        let holds_slots = entries.iter().any(|(limit, _)| limit.algorithm == Algorithm::Concurrent);
        let has_plugins = entries.iter().any(|(limit, _)| limit.plugin.is_some());
        let compiled: Arc<[CompiledCharge]> = entries.iter().map(compile).collect();
        let reads_attributes =
            entries.iter().any(|(limit, quota)| limit.cost_name().is_some() || quota.needs_attributes());
        Self { entries, compiled, reads_attributes, adapts, holds_slots, has_plugins }
    }

    /// The positions of the first two limits that would count in the same state.
    pub(crate) fn repeat(&self) -> Option<(usize, usize)> {
        if self.entries.len() < 2 {
            return None;
        }
        let mut seen = crate::Map::default();
        self.iter().enumerate().find_map(|(second, limit)| {
            let first =
                seen.insert((limit.algorithm, limit.plugin, limit.period, limit.cost_name()), second)?;
            Some((first, second))
        })
    }

    pub(crate) fn describe_repeat(&self, first: usize, second: usize) -> String {
        format!(
            "the same limit twice: `{}` and `{}` count the same thing",
            self.entries[first].0, self.entries[second].0
        )
    }
}

impl FromStr for Limits {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse::limits(text)
    }
}

impl TryFrom<Limit> for Limits {
    type Error = Error;

    fn try_from(limit: Limit) -> Result<Self, Error> {
        Self::new([limit])
    }
}

/// Prints text that parses to an equal list.
impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut limits = self.iter();
        let Some(first) = limits.next() else { return f.write_str("unlimited") };
        write!(f, "{first}")?;
        limits.try_for_each(|limit| write!(f, ", {limit}"))
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Limits({self})")
    }
}

fn checked(limit: Limit) -> Result<(Limit, Quota), Error> {
    // Printed and read again, a cost named `5` would be a cost of 5.
    let cost = limit.cost_name().map(|name| (name, "a cost"));
    let mut names = cost.into_iter().chain(limit.calendar_attributes().map(|name| (name, "an attribute")));
    if let Some((name, what)) = names.find(|(name, _)| !parse::is_name(name.as_str())) {
        let message = format!("{name:?} cannot be the name of {what}");
        let help = "a name starts with a letter, and may hold digits, `_`, and inner dots and hyphens";
        return Err(Error::of(vec![Diagnostic::new(&message, Some(help))]));
    }
    if let Some(plugin) = limit.plugin
        && !matches!(parse::plugin_call(plugin.as_str()), Ok(("", call)) if call.plugin == plugin)
    {
        return Err(Error::new(format!(
            "{:?} is not a plug-in algorithm as a limit prints it",
            plugin.as_str()
        )));
    }
    let quota = limit.quota().map_err(|cause| Error::new(format!("`{limit}`: {cause}")))?;
    Ok((limit, quota))
}
