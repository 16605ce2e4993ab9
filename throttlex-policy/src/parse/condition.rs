//! Conditions, and the operands that they share with keys.

use std::cell::RefCell;
use std::cmp::Ordering;

use ipnet::IpNet;
use throttlex_core::Name;

use super::combinator::*;
use super::literal::{literal, no_literal, required_literal, string};
use super::token::{among, between, blank, comma, expected, items, keyword, name, spaces};
use super::warnings;
use crate::built_in;
use crate::condition::{Condition, Operand, Predicate, Test, TextTest};
use crate::fault::{Fault, Faults, quoted};
use crate::policy::Need;
use crate::scalar::Scalar;

/// How deeply parentheses, `not` and calls may nest.
const MAX_DEPTH: usize = 64;

/// What parsing collects besides the statements themselves.
#[derive(Default)]
pub(super) struct Notes<'a> {
    /// Each use of a name that the program must supply.
    pub(super) needs: Vec<(Need, &'a str)>,
    pub(super) warnings: Faults<'a>,
}

/// The parsers of conditions, at one level of nesting.
#[derive(Clone, Copy)]
struct Level<'a, 'n> {
    notes: &'n RefCell<&'n mut Notes<'a>>,
    depth: usize,
    /// What may stand between two tokens: `spaces`, or inside parentheses `blank`, which takes line ends too.
    gap: fn(&'a str) -> Parsed<'a, ()>,
}

pub(super) fn condition<'a>(notes: &mut Notes<'a>) -> impl Parse<'a, Condition> {
    move |input| Level { notes: &RefCell::new(notes), depth: 0, gap: spaces }.any(input)
}

/// What follows `per`: `org, user or ip`.
pub(super) fn key<'a>(input: &'a str, notes: &mut Notes<'a>) -> Parsed<'a, Vec<Vec<Operand>>> {
    let level = Level { notes: &RefCell::new(notes), depth: 0, gap: spaces };
    let part = separated_list1(level.joiner("or"), |input| level.operand(input));
    let and = reject((spaces, keyword("and")), |rest, _| {
        expected(rest, "`,` or `or`").help("to key on both, write `per a, b`")
    });
    terminated(separated_list1(comma, part), and).parse(input)
}

impl<'a> Level<'a, '_> {
    fn any(self, input: &'a str) -> Parsed<'a, Condition> {
        let (rest, parts) = separated_list1(self.joiner("or"), |input| self.all(input)).parse(input)?;
        Ok((rest, one_or(parts, Condition::Any)))
    }

    fn all(self, input: &'a str) -> Parsed<'a, Condition> {
        let (rest, parts) = separated_list1(self.joiner("and"), |input| self.unary(input)).parse(input)?;
        Ok((rest, one_or(parts, Condition::All)))
    }

    fn joiner(self, word: &'static str) -> impl Parse<'a, &'a str> {
        delimited(self.gap, keyword(word), blank)
    }

    fn unary(self, input: &'a str) -> Parsed<'a, Condition> {
        alt((|i| self.group(i), |i| self.negation(i), |i| self.has(i), |i| self.test(i))).parse(input)
    }

    fn group(self, input: &'a str) -> Parsed<'a, Condition> {
        let (inside, inner) =
            terminated(tag("("), blank).try_map(|at| self.nested(at, blank)).parse(input)?;
        let (rest, condition) = inner.any(inside)?;
        (blank, char(')')).required("`and`, `or` or `)`").parse(rest).map(|(rest, _)| (rest, condition))
    }

    fn negation(self, input: &'a str) -> Parsed<'a, Condition> {
        let (rest, inner) = self.prefix("not").try_map(|at| self.nested(at, self.gap)).parse(input)?;
        inner.unary(rest).map(|(rest, condition)| (rest, Condition::Not(Box::new(condition))))
    }

    fn has(self, input: &'a str) -> Parsed<'a, Condition> {
        let call = reject(char('('), |rest, _| {
            expected(rest, "an attribute").help("write `has user`, with no parentheses")
        });
        preceded((self.prefix("has"), call), |input| self.operand(input))
            .map(|operand| Condition::Test(Test { operand, predicate: Predicate::Has, negated: false }))
            .parse(input)
    }

    /// The keyword `word`, unless an operator follows: then it is the name of an attribute.
    fn prefix(self, word: &'static str) -> impl Parse<'a, &'a str> {
        let operator = alt((
            recognize(one_of("=<>")),
            tag("!="),
            recognize((opt((keyword("not"), self.gap)), keyword("in"), self.gap, char('['))),
            recognize((text_test, self.gap, char('"'))),
        ));
        terminated(keyword(word), (self.gap, not(operator)))
    }

    fn test(self, input: &'a str) -> Parsed<'a, Condition> {
        let bang = reject(char('!'), |input, _| expected(input, "a condition").help("write `not`"));
        let (rest, Spanned { at, value: operand }) =
            delimited(bang, (|input| self.operand(input)).spanned(), self.gap).parse(input)?;
        let (rest, (predicate, negated)) = self.predicate(at).parse(rest)?;
        let found = &mut self.notes.borrow_mut().warnings;
        warnings::never_in_a_request(between(input, rest), &operand, &predicate, found);
        Ok((rest, Condition::Test(Test { operand, predicate, negated })))
    }

    /// An attribute, or a call such as `subnet(ip, 24, 56)`.
    fn operand(self, input: &'a str) -> Parsed<'a, Operand> {
        let (rest, found) = name.required("an attribute").parse(input)?;
        let (inside, Some(_)) = opt((spaces, char('('))).parse(rest)? else {
            self.notes.borrow_mut().needs.push((Need::Attribute, found));
            return Ok((rest, Operand::Attribute(Name::new(found))));
        };
        let (inner, before) =
            (self.nested(found, blank).or_else(Fault::stop)?, self.notes.borrow().needs.len());
        let argument = literal.map(Operand::Literal).or(|input| inner.operand(input));
        let (rest, arguments) = items(argument, ')').parse(inside)?;
        if !built_in::find(found).is_some_and(|function| (function.accepts)(&arguments)) {
            self.notes.borrow_mut().needs.insert(before, (Need::Function, found));
        }
        Ok((rest, Operand::Call(Name::new(found), arguments)))
    }

    /// The operator and value that follow `operand`, and whether the operator is a negation.
    fn predicate(self, operand: &'a str) -> impl Parse<'a, (Predicate, bool)> {
        let symbolic = move |input| {
            let (rest, symbol) = terminated(is_a("=!<>~"), self.gap).parse(input)?;
            comparison(symbol, rest)
        };

        let in_after_not = keyword("in").or_fail(move |rest| {
            expected(rest, "`in`")
                .help(format!("put `not` before the test: {}", quoted(&format!("not {operand} .."))))
        });
        let is_negated =
            alt((value(false, keyword("in")), value(true, (keyword("not"), self.gap, in_after_not))));
        let opener = (self.gap, char('['))
            .required_with_help("`[`", "a list goes in square brackets, even a list of one");
        let membership = separated_pair(is_negated, opener, items(required_literal, ']'))
            .map(|(negated, list)| (Predicate::In(list), negated));

        let text = separated_pair(text_test, self.gap, string.or_fail(|rest| no_literal(rest, "a string")))
            .map(|(test, text)| (Predicate::Text(test, text), false));

        alt((symbolic, membership, text)).or_fail(move |input| no_operator(input, operand))
    }

    /// The level inside the construct that starts `at`.
    fn nested(self, at: &'a str, gap: fn(&'a str) -> Parsed<'a, ()>) -> Result<Self, Fault<'a>> {
        match self.depth {
            MAX_DEPTH => Err(Fault::new(at, format!("the nesting is above the bound of {MAX_DEPTH} levels"))),
            depth => Ok(Self { depth: depth + 1, gap, ..self }),
        }
    }
}

fn text_test(input: &str) -> Parsed<'_, TextTest> {
    alt(TextTest::ALL.map(|test| value(test, keyword(test.word())))).parse(input)
}

fn no_operator<'a>(input: &'a str, operand: &str) -> Fault<'a> {
    match name(input) {
        Ok((_, found)) if among(&["and", "or"], found).is_none() => {
            Fault::unknown("operator", found, TextTest::ALL.map(TextTest::word).into_iter().chain(["in"]))
                .or_help("the operators are `==`, `!=`, `<`, `<=`, `>`, `>=`, `in`, `starts_with`, `ends_with`, `contains` and `matches`")
        }
        _ => expected(input, "an operator")
            .help(format!("write {}, or {}", quoted(&format!("has {operand}")), quoted(&format!("{operand} == true")))),
    }
}

/// The value that follows `symbol`.
fn comparison<'a>(symbol: &'a str, input: &'a str) -> Parsed<'a, (Predicate, bool)> {
    let unknown = |help| Fault::unknown("operator", symbol, []).help(help).stop();
    let side = match symbol {
        "==" | "!=" => Ordering::Equal,
        "<" | "<=" => Ordering::Less,
        ">" | ">=" => Ordering::Greater,
        "=>" => return unknown("write `>=`"),
        "=<" => return unknown("write `<=`"),
        "<>" | "!==" => return unknown("write `!=`"),
        _ if symbol.contains('~') => return unknown("write `matches` and a pattern such as `\"/users/*\"`"),
        _ => return unknown("write `==`"),
    };
    let (rest, Spanned { at, value }) = required_literal.spanned().parse(input)?;
    match value {
        _ if value.text().parse::<IpNet>().is_ok() => {
            let list = format!("{} [{at}]", if symbol == "!=" { "not in" } else { "in" });
            Fault::new(at, "a range needs `in`").help(format!("write {}", quoted(&list))).stop()
        }
        _ if side.is_eq() => Ok((rest, (Predicate::Equals(value), symbol == "!="))),
        _ if Scalar::of(&value.text()).is_number() => {
            Ok((rest, (Predicate::Compares(side, symbol.len() == 2, value), false)))
        }
        _ => Fault::new(at, format!("`{symbol}` compares numbers, and {} is not one", quoted(at))).stop(),
    }
}

fn one_or(parts: Vec<Condition>, join: fn(Vec<Condition>) -> Condition) -> Condition {
    <[Condition; 1]>::try_from(parts).map_or_else(join, |[one]| one)
}
