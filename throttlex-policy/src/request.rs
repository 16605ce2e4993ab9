//! What a policy knows of a request.

use std::borrow::Cow;
use std::fmt;
use std::mem::{self, ManuallyDrop};

use throttlex_core::Name;

use crate::limits::Limits;
use crate::named::{Named, Tag};
use crate::overrides::Override;
use crate::scalar::Scalar;
use crate::value::Value;

/// The attributes of one request, for a policy to test and key on.
///
/// Names and values may be borrowed or owned. Up to 8 attributes are held with no heap allocation. `Debug`
/// shows only the names, since values are often credentials.
///
/// ```
/// use throttlex_policy::Request;
///
/// let user: Option<&str> = None;
/// let request = Request::new().with("path", "/api/search").with("tokens", 1200).with("user", user);
/// assert_eq!(request.named_cost("tokens"), Some(1200));
/// assert!(request.get("user").is_none());
/// ```
#[derive(Clone)]
pub struct Request<'a> {
    parts: ManuallyDrop<Parts<'a>>,
    /// Whether any of the parts may have allocated.
    owns: bool,
    cost: u64,
}

#[derive(Clone)]
struct Parts<'a> {
    attributes: Named<'a, Value<'a>, 8>,
    limits: Named<'a, Override, 1>,
    only: Option<Box<[Cow<'a, str>]>>,
}

impl<'a> Request<'a> {
    /// A request with no attributes and a cost of 1.
    #[inline(always)]
    pub fn new() -> Self {
        Self { parts: ManuallyDrop::new(Parts::new()), owns: false, cost: 1 }
    }

    /// Sets an attribute, replacing any earlier value. `None` leaves it missing.
    #[must_use]
    #[inline(always)]
    pub fn with(mut self, name: impl Into<Cow<'a, str>>, value: impl Into<Value<'a>>) -> Self {
        let (name, value) = self.note_owned(name.into(), value.into());
        self.parts.attributes.set_unrolled(name, value);
        self
    }

    /// As [`with`](Self::with), in place.
    #[inline(always)]
    pub fn set(&mut self, name: impl Into<Cow<'a, str>>, value: impl Into<Value<'a>>) {
        let (name, value) = self.note_owned(name.into(), value.into());
        self.parts.attributes.set(name, value);
    }

    /// Sets what the request costs under limits that have no `cost` of their own.
    #[must_use]
    #[inline]
    pub fn cost(mut self, cost: u64) -> Self {
        self.cost = cost;
        self
    }

    /// Replaces the list of the rule named `rule` for this request, whatever its tier.
    ///
    /// If the policy has no such rule, or the list does not fit the rule's `lease`, the request is invalid.
    #[must_use]
    pub fn limits(mut self, rule: impl Into<Cow<'a, str>>, limits: Limits) -> Self {
        self.owned_parts().limits.set(rule.into(), Override::whole(limits));
        self
    }

    /// Replaces some limits of the rule named `rule` for this request, and keeps the others of its tier.
    ///
    /// Each takes the place of the limit that has its period and cost name, and is added if there is none. It keeps
    /// that limit's time zone, anchor and default cost, unless it has its own. The request is invalid as under
    /// [`limits`](Self::limits).
    #[must_use]
    pub fn limit(mut self, rule: impl Into<Cow<'a, str>>, limits: Limits) -> Self {
        let rule = rule.into();
        let limits = Override::partial(self.own_override(&rule), limits);
        self.owned_parts().limits.set(rule, limits);
        self
    }

    /// Has the rules with these names apply, whatever their `when`, and no others. `exempt` and `deny` lines
    /// and tiers apply as ever.
    ///
    /// If the policy has no rule of one of these names, the request is invalid.
    #[must_use]
    pub fn only_rules(mut self, rules: impl IntoIterator<Item = impl Into<Cow<'a, str>>>) -> Self {
        self.owned_parts().only = Some(rules.into_iter().map(Into::into).collect());
        self
    }

    /// Takes the attributes and limits that it has not set from `other`.
    #[must_use]
    pub fn or(mut self, other: &'a Request<'_>) -> Self {
        for (name, value) in other.parts.attributes.iter() {
            if self.get(name).is_none() {
                self.set(name, value);
            }
        }
        for (rule, limits) in other.parts.limits.iter() {
            if self.own_override(rule).is_none() {
                self.owned_parts().limits.set(rule.into(), limits.clone());
            }
        }
        self
    }

    /// The value of an attribute, unless it is missing.
    #[inline(always)]
    pub fn get(&self, name: &str) -> Option<&Value<'a>> {
        self.get_tagged(Tag::of(name), name)
    }

    #[inline(always)]
    pub(crate) fn get_tagged(&self, tag: Tag, name: &str) -> Option<&Value<'a>> {
        self.parts.attributes.get(tag, name).filter(|value| !value.is_missing())
    }

    /// What [`cost`](Self::cost) set, or 1.
    #[inline]
    pub fn own_cost(&self) -> u64 {
        self.cost
    }

    /// An attribute as a cost: `None` if it is missing, negative or not a whole number, and `u64::MAX` if it
    /// is above that.
    #[inline]
    pub fn named_cost(&self, name: &str) -> Option<u64> {
        match self.get(name)?.scalar()? {
            Scalar::Integer(cost) if cost >= 0 => Some(cost.try_into().unwrap_or(u64::MAX)),
            Scalar::Decimal(digits) if !digits.contains(['-', '.']) => Some(u64::MAX),
            _ => None,
        }
    }

    /// The same request, borrowing nothing.
    pub fn into_owned(mut self) -> Request<'static> {
        let Parts { attributes, limits, only } = self.take_parts();
        let parts = Parts {
            attributes: attributes.into_owned(Value::into_owned),
            limits: limits.into_owned(|limits| limits),
            only: only.map(|rules| rules.into_iter().map(|rule| rule.into_owned().into()).collect()),
        };
        Request { parts: ManuallyDrop::new(parts), owns: true, cost: self.cost }
    }

    /// Whether it has limits for a rule, or says which rules apply.
    #[inline]
    pub(crate) fn names_rules(&self) -> bool {
        !self.parts.limits.is_empty() || self.parts.only.is_some()
    }

    pub(crate) fn only(&self) -> Option<&[Cow<'a, str>]> {
        self.parts.only.as_deref()
    }

    pub(crate) fn own_limits(&self) -> impl Iterator<Item = (&str, &Limits)> {
        self.parts.limits.iter().map(|(rule, own)| (rule, &own.limits))
    }

    #[inline]
    pub(crate) fn override_of(&self, rule: Name) -> Option<&Override> {
        if self.parts.limits.is_empty() { None } else { self.own_override(rule.as_str()) }
    }

    fn own_override(&self, rule: &str) -> Option<&Override> {
        self.parts.limits.get(Tag::of(rule), rule)
    }

    #[inline(always)]
    fn note_owned(&mut self, name: Cow<'a, str>, value: Value<'a>) -> (Cow<'a, str>, Value<'a>) {
        self.owns |= matches!(name, Cow::Owned(_)) | value.is_owned() | self.parts.attributes.is_full();
        (name, value)
    }

    /// For a change that may allocate.
    fn owned_parts(&mut self) -> &mut Parts<'a> {
        self.owns = true;
        &mut self.parts
    }

    #[inline(always)]
    fn take_parts(&mut self) -> Parts<'a> {
        mem::replace(&mut self.parts, Parts::new())
    }
}

#[inline(never)]
fn free(_: Parts<'_>) {}

/// Most requests only borrow, and then dropping one takes a single test.
impl Drop for Request<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.owns {
            free(self.take_parts());
        }
    }
}

impl Parts<'_> {
    #[inline(always)]
    fn new() -> Self {
        Self { attributes: Named::new(), limits: Named::new(), only: None }
    }
}

impl Default for Request<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let present = self.parts.attributes.iter().filter(|(_, value)| !value.is_missing());
        f.debug_struct("Request")
            .field("attributes", &present.map(|(name, _)| name).collect::<Vec<_>>())
            .field("cost", &self.cost)
            .field("limits", &self.own_limits().collect::<Vec<_>>())
            .finish()
    }
}
