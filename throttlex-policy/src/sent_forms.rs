//! `deny` lines that make an exception of `/a/` or `HEAD`.
//!
//! The HTTP gate also evaluates `/a/` as `/a` and `HEAD` as `GET`, so that neither escapes a `deny` line. By itself
//! that would make `deny when path != "/a/"` deny `/a/` too. So the gate passes on what was really sent, and a negated
//! test that names such a form holds only if it holds for that as well.

use throttlex_core::Name;

use crate::condition::{Condition, Literal, Operand, Predicate, Test};
use crate::policy::Policy;

impl Policy {
    /// The attribute in which the HTTP gate keeps a path's final slash, once it has taken that off `path`.
    pub const SENT_PATH: &str = "path as sent";
    /// The attribute in which the HTTP gate keeps `HEAD`, once it has set `method` to `GET`.
    pub const SENT_METHOD: &str = "method as sent";
}

impl Condition {
    /// `is_negated` says whether an odd number of `not`s encloses this.
    pub(crate) fn with_sent_forms(&self, is_negated: bool) -> Self {
        let each = |parts: &[Self]| parts.iter().map(|part| part.with_sent_forms(is_negated)).collect();
        match self {
            Self::All(parts) => Self::All(each(parts)),
            Self::Any(parts) => Self::Any(each(parts)),
            Self::Not(inner) => Self::Not(Box::new(inner.with_sent_forms(!is_negated))),
            Self::Test(test) if test.negated != is_negated => {
                let operand = as_sent(&test.operand, &test.predicate);
                if operand == test.operand {
                    return self.clone();
                }
                let both = vec![self.clone(), Self::Test(Test { operand, ..test.clone() })];
                if test.negated { Self::All(both) } else { Self::Any(both) }
            }
            Self::Test(_) => self.clone(),
        }
    }
}

/// `operand`, reading the path or the method as it was sent if `predicate` names a final slash or `HEAD`.
fn as_sent(operand: &Operand, predicate: &Predicate) -> Operand {
    let names = |is_form: fn(&str) -> bool| match predicate {
        Predicate::Equals(literal) => is_form(&literal.text()),
        Predicate::In(literals) => literals.iter().map(Literal::text).any(|text| is_form(&text)),
        Predicate::Text(_, text) => is_form(text),
        Predicate::Has | Predicate::Compares(..) => false,
    };
    match operand {
        Operand::Attribute(name) if name.as_str() == "path" && names(|text| text.ends_with('/')) => {
            Operand::Attribute(Name::new(Policy::SENT_PATH))
        }
        Operand::Attribute(name)
            if name.as_str() == "method" && names(|text| text.eq_ignore_ascii_case("HEAD")) =>
        {
            Operand::Attribute(Name::new(Policy::SENT_METHOD))
        }
        Operand::Call(name, arguments) => {
            Operand::Call(*name, arguments.iter().map(|argument| as_sent(argument, predicate)).collect())
        }
        other => other.clone(),
    }
}
