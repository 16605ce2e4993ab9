//! Where the values that a policy reads come from.

use std::cell::{Cell, OnceCell, RefCell};

use smallvec::SmallVec;
use throttlex_core::Name;

use super::probe::Probe;
use crate::Map;
use crate::condition::{Condition, Operand};
use crate::environment::{Environment, Function};
use crate::named::Tag;
use crate::request::Request;
use crate::value::{AsValue, Value};

/// A compiled [`Operand`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// With the name's tag and text, which are slower to get from the name.
    Attribute(Name, Tag, &'static str),
    /// A position among the policy's [`Derived`] values.
    Derived(usize),
}

/// A value that is not in the request.
pub(super) enum Derived {
    Constant(Value<'static>),
    Call { name: Name, function: Function, arguments: Vec<Source> },
}

/// Compiles operands, so that equal calls share one result.
pub(super) struct Sources<'p> {
    environment: &'p Environment,
    positions: Map<&'p Operand, usize>,
    pub(super) derived: Vec<Derived>,
}

/// One request, and what functions have said of it so far.
pub(super) struct Facts<'r> {
    pub(super) request: &'r Request<'r>,
    derived: &'r [Derived],
    results: OnceCell<SmallVec<[OnceCell<Value<'static>>; 8]>>,
    /// Whether the request is in each of the first tiers, and in any others, once that has been asked.
    first_tiers: [Cell<Option<bool>>; 16],
    other_tiers: OnceCell<Box<RefCell<Map<usize, bool>>>>,
}

impl<'p> Sources<'p> {
    pub(super) fn new(environment: &'p Environment) -> Self {
        Self { environment, positions: Map::default(), derived: Vec::new() }
    }

    pub(super) fn of(&mut self, operand: &'p Operand) -> Source {
        let derived = match operand {
            Operand::Attribute(name) => {
                return Source::Attribute(*name, Tag::of(name.as_str()), name.as_str());
            }
            _ if self.positions.contains_key(operand) => return Source::Derived(self.positions[operand]),
            Operand::Literal(literal) => Derived::Constant(literal.text().into_owned().into()),
            Operand::Call(name, arguments) => Derived::Call {
                name: *name,
                function: self.environment.functions[name.as_str()].clone(),
                arguments: arguments.iter().map(|argument| self.of(argument)).collect(),
            },
        };
        self.positions.insert(operand, self.derived.len());
        self.derived.push(derived);
        Source::Derived(self.derived.len() - 1)
    }
}

impl<'r> Facts<'r> {
    #[inline]
    pub(super) fn new(request: &'r Request<'r>, derived: &'r [Derived]) -> Self {
        Self {
            request,
            derived,
            results: OnceCell::new(),
            first_tiers: Default::default(),
            other_tiers: OnceCell::new(),
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, source: Source) -> Option<&Value<'r>> {
        match source {
            Source::Attribute(_, tag, name) => self.request.get_tagged(tag, name),
            Source::Derived(position) => self.derive(position),
        }
    }

    /// Whether the request is in the tier at `position`, whose condition is `when`. However many rules ask, that is
    /// evaluated once.
    #[inline]
    pub(super) fn is_in_tier(&self, position: usize, when: &Condition<Probe>) -> bool {
        let Some(known) = self.first_tiers.get(position) else {
            return *self
                .other_tiers
                .get_or_init(Box::default)
                .borrow_mut()
                .entry(position)
                .or_insert_with(|| when.holds_for(self));
        };
        let holds = known.get().unwrap_or_else(|| when.holds_for(self));
        known.set(Some(holds));
        holds
    }

    /// What to blame for `source` being missing: an attribute, or the function that gave nothing.
    #[cold]
    pub(super) fn lacking(&self, source: Source) -> Option<Name> {
        match source {
            Source::Attribute(name, ..) => Some(name),
            Source::Derived(position) => match &self.derived[position] {
                Derived::Constant(_) => None,
                Derived::Call { name, arguments, .. } => {
                    let missing = arguments.iter().find(|argument| self.get(**argument).is_none());
                    missing.map_or(Some(*name), |argument| self.lacking(*argument))
                }
            },
        }
    }

    fn derive(&self, position: usize) -> Option<&Value<'r>> {
        let (function, arguments) = match &self.derived[position] {
            Derived::Constant(value) => return Some(value),
            Derived::Call { function, arguments, .. } => (function, arguments),
        };
        let results = self.results.get_or_init(|| self.derived.iter().map(|_| OnceCell::new()).collect());
        let result = results[position].get_or_init(|| {
            let values: Option<SmallVec<[Value<'_>; 4]>> =
                arguments.iter().map(|argument| self.get(*argument).map(Value::as_value)).collect();
            values.map(|values| function(&values)).unwrap_or_default()
        });
        (!result.is_missing()).then_some(result)
    }
}
