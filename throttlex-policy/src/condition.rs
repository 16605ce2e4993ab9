//! Conditions and keys as written, and printing them back.

use std::cmp::Ordering;
use std::fmt;

use ipnet::IpNet;
use throttlex_core::Name;

/// Tests joined by `and`, `or` and `not`. A policy holds [`Test`]s, and an evaluator their compiled form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Condition<T = Test> {
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
    Test(T),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Test {
    pub(crate) operand: Operand,
    pub(crate) predicate: Predicate,
    /// For `!=` and `not in`, which therefore hold when the operand is missing.
    pub(crate) negated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Predicate {
    Has,
    Equals(Literal),
    In(Vec<Literal>),
    /// The operand is on this side of the number or, with `true`, equal to it.
    Compares(Ordering, bool, Literal),
    Text(TextTest, Box<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TextTest {
    StartsWith,
    EndsWith,
    Contains,
    Matches,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operand {
    Attribute(Name),
    Call(Name, Vec<Operand>),
    /// Only as an argument.
    Literal(Literal),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Literal {
    Quoted(Box<str>),
    /// A number, an address, `true` or `false`, as text that means the same in a request.
    Bare(Box<str>),
    Range(IpNet),
}

/// Prints items with a separator between them.
pub(crate) struct Joined<I>(pub(crate) I, pub(crate) &'static str);

impl<T> Condition<T> {
    /// Stops at the first test that decides.
    pub(crate) fn holds(&self, passes: &impl Fn(&T) -> bool) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.holds(passes)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(passes)),
            Self::Not(inner) => !inner.holds(passes),
            Self::Test(test) => passes(test),
        }
    }

    pub(crate) fn map<'c, U>(&'c self, convert: &mut impl FnMut(&'c T) -> U) -> Condition<U> {
        match self {
            Self::All(parts) => Condition::All(parts.iter().map(|part| part.map(convert)).collect()),
            Self::Any(parts) => Condition::Any(parts.iter().map(|part| part.map(convert)).collect()),
            Self::Not(inner) => Condition::Not(Box::new(inner.map(convert))),
            Self::Test(test) => Condition::Test(convert(test)),
        }
    }

    /// Visits the tests in written order.
    pub(crate) fn for_each<'c>(&'c self, visit: &mut impl FnMut(&'c T)) {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.for_each(visit)),
            Self::Not(inner) => inner.for_each(visit),
            Self::Test(test) => visit(test),
        }
    }
}

impl TextTest {
    pub(crate) const ALL: [Self; 4] = [Self::StartsWith, Self::EndsWith, Self::Contains, Self::Matches];

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::StartsWith => "starts_with",
            Self::EndsWith => "ends_with",
            Self::Contains => "contains",
            Self::Matches => "matches",
        }
    }
}

impl Literal {
    /// The literal as a request would carry it.
    pub(crate) fn text(&self) -> std::borrow::Cow<'_, str> {
        match self {
            Self::Quoted(text) | Self::Bare(text) => (**text).into(),
            Self::Range(range) => range.to_string().into(),
        }
    }
}

/// Prints only the parentheses that are needed, so the text nests no deeper than it was written.
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (parts, joiner) = match self {
            Self::All(parts) => (&parts[..], " and "),
            Self::Any(parts) => (&parts[..], " or "),
            Self::Not(inner) => (std::slice::from_ref(&**inner), ""),
            Self::Test(test) => return test.fmt(f),
        };
        if joiner.is_empty() {
            f.write_str("not ")?;
        }
        for (index, part) in parts.iter().enumerate() {
            let enclosed = match (self, part) {
                (Self::Any(_), Self::All(_)) => false,
                (_, Self::All(_) | Self::Any(_)) => true,
                // `not not in [..]` would read as a test of an attribute that is called `not`.
                (
                    Self::Not(_),
                    Self::Test(Test {
                        operand: Operand::Attribute(name),
                        predicate: Predicate::In(_),
                        negated: false,
                    }),
                ) => name.as_str().eq_ignore_ascii_case("not"),
                _ => false,
            };
            f.write_str(if index > 0 { joiner } else { "" })?;
            if enclosed { write!(f, "({part})") } else { part.fmt(f) }?;
        }
        Ok(())
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operand, predicate, negated } = self;
        match predicate {
            Predicate::Has => write!(f, "has {operand}"),
            Predicate::Equals(value) => write!(f, "{operand} {} {value}", if *negated { "!=" } else { "==" }),
            Predicate::In(values) => {
                write!(f, "{operand} {} [{}]", if *negated { "not in" } else { "in" }, Joined(values, ", "))
            }
            Predicate::Compares(side, or_equal, number) => {
                let side = if side.is_lt() { '<' } else { '>' };
                write!(f, "{operand} {side}{} {number}", if *or_equal { "=" } else { "" })
            }
            Predicate::Text(test, text) => write!(f, "{operand} {} {text:?}", test.word()),
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attribute(name) => name.fmt(f),
            Self::Call(name, arguments) => write!(f, "{name}({})", Joined(arguments, ", ")),
            Self::Literal(literal) => literal.fmt(f),
        }
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quoted(text) => write!(f, "{text:?}"),
            Self::Bare(_) | Self::Range(_) => f.write_str(&self.text()),
        }
    }
}

impl<I: IntoIterator<Item: fmt::Display> + Clone> fmt::Display for Joined<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut items = self.0.clone().into_iter().enumerate();
        items.try_for_each(|(index, item)| write!(f, "{}{item}", if index > 0 { self.1 } else { "" }))
    }
}
