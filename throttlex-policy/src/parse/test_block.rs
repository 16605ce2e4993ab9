//! The statements inside a `test` block.

use std::ops::Range;
use std::time::Duration;

use throttlex_core::Reason;
use throttlex_core::time::CENTURY;

use super::combinator::*;
use super::duration::{duration, positive_duration};
use super::file::FILE_WORDS;
use super::literal::required_literal;
use super::number::{decimal, digits, whole_up_to};
use super::statements::{end, statements};
use super::token::{
    among, between, choose, comma, items, keyword, name, skip_spaces, spaced, spaces, statement_end,
};
use crate::Set;
use crate::condition::Literal;
use crate::fault::{Fault, Faults, quoted};
use crate::test_file::{Expectation, Given, TestStep};

pub(super) const TEST_WORDS: [&str; 4] = ["given", "with", "expect", "after"];
/// The most requests that one `expect` sends.
const MAX_REQUESTS: u64 = 10_000_000;
/// The denials that a test can bring about. The others need a store that fails or callers that wait.
const REASONS: [Reason; 7] = [
    Reason::Limited,
    Reason::Never,
    Reason::Banned,
    Reason::Busy,
    Reason::BreakerOpen,
    Reason::Forbidden,
    Reason::Invalid,
];

struct TestBlock<'a> {
    /// The whole file, which spans count from.
    text: &'a str,
    steps: Vec<TestStep>,
    /// The names that have been given a value since the last `expect` or `with`.
    unsent: Set<&'a str>,
    elapsed: Duration,
}

/// Reads statements up to a `}` or the end of `text`, of which `input` is the rest.
pub(super) fn steps<'a>(text: &'a str, input: &'a str, faults: &mut Faults<'a>) -> (&'a str, Vec<TestStep>) {
    let mut block = TestBlock { text, steps: Vec::new(), unsent: Set::default(), elapsed: Duration::ZERO };
    let rest = statements(input, faults, |input, _| {
        let (rest, step) = block.statement(input)?;
        block.steps.push(step);
        end(rest)
    });
    (rest, block.steps)
}

impl<'a> TestBlock<'a> {
    fn statement(&mut self, input: &'a str) -> Parsed<'a, TestStep> {
        let (rest, found) = name(input)?;
        let rest = skip_spaces(rest);
        match among(&TEST_WORDS, found) {
            Some("expect") => self.expect(input, rest),
            Some("after") => {
                let (rest, length) = positive_duration("duration").parse(rest)?;
                self.advance(between(input, rest), length)?;
                Ok((rest, TestStep::After(length)))
            }
            Some(word) => {
                let starts_afresh = word == "given" && self.unsent.is_empty();
                if word == "with" {
                    self.unsent = Set::default();
                }
                let (rest, values) = self.values(rest)?;
                Ok((rest, if starts_afresh { TestStep::Given(values) } else { TestStep::With(values) }))
            }
            None if among(&FILE_WORDS, found).is_some() => {
                Fault::new(found, format!("{} belongs outside any block", quoted(found)))
                    .help("is a `}` missing before it?")
                    .stop()
            }
            None => Fault::unknown("statement", found, TEST_WORDS)
                .or_help("a test takes `given`, `with`, `expect` and `after`")
                .stop(),
        }
    }

    fn values(&mut self, input: &'a str) -> Parsed<'a, Vec<Given>> {
        let end = statement_end.required("`,` or the end of the statement");
        terminated(separated_list1(comma, |input| self.given(input)), end).parse(input)
    }

    /// `user = "ada"`, or `country(192.0.2.7) = "DE"`.
    fn given(&mut self, input: &'a str) -> Parsed<'a, Given> {
        let arguments = opt(preceded((spaces, char('(')), items(text, ')')));
        let equals = spaced(is_a("=")).required("`=`").try_map(|sign| match sign {
            "=" => Ok(()),
            _ => Err(Fault::new(sign, "a test gives a value with one `=`")),
        });
        let (after, Spanned { at, value: (found, arguments) }) =
            terminated((name.required("an attribute"), arguments).spanned(), equals).parse(input)?;
        let has_unit = (decimal, spaces, satisfy(char::is_alphabetic)).parse(after).is_ok();
        let (rest, value) = if found == "duration" && has_unit {
            duration.map(|length| length.as_secs_f64().to_string()).parse(after)?
        } else {
            text(after)?
        };
        if !self.unsent.insert(at) {
            return Fault::new(at, format!("{} is given twice before any `expect`", quoted(at))).stop();
        }
        Ok((rest, Given { name: found.to_owned(), arguments, value, span: self.span(at) }))
    }

    /// `input` starts the statement, and `rest` follows its first word.
    fn expect(&mut self, input: &'a str, rest: &'a str) -> Parsed<'a, TestStep> {
        self.unsent = Set::default();
        let count = preceded(peek(digits), whole_up_to("the number of requests", MAX_REQUESTS, "10,000,000"));
        let outcome = name.required("`allowed` or `denied`").try_map(|outcome| {
            let help = "write `allowed` or `denied`, as in `expect 3 denied by api as banned`";
            choose(outcome, &[("allowed", true), ("denied", false)], "outcome", help)
        });
        let (rest, (count, (), allowed)) = (opt(count), spaces, outcome).parse(rest)?;

        let by = opt(preceded(spaced(keyword("by")), name.required("the name of a rule").map(String::from)));
        let reason = opt(preceded(spaced(keyword("as")), denial_reason));
        let every = opt(preceded(spaced(keyword("every")), positive_duration("interval")));
        let end = statement_end.required_with_help(
            "the end of the statement",
            "write `expect N allowed every 1s` or `expect N denied by RULE as REASON every 1s`, or less",
        );
        let (rest, (denial, every, ())) = (cond(!allowed, (by, reason)), every, end).parse(rest)?;

        let (count, (rule, reason), every) =
            (count.unwrap_or(1), denial.unwrap_or_default(), every.unwrap_or_default());
        let at = between(input, rest);
        self.advance(at, every.saturating_mul(count as u32 - 1))?;
        Ok((rest, TestStep::Expect(Expectation { count, allowed, rule, reason, every, span: self.span(at) })))
    }

    fn advance(&mut self, at: &'a str, length: Duration) -> Result<(), nom::Err<Fault<'a>>> {
        let elapsed = self.elapsed.saturating_add(length);
        if elapsed > Duration::from_micros(CENTURY) {
            return Fault::new(at, "the test is above the bound of 100 years").stop();
        }
        self.elapsed = elapsed;
        Ok(())
    }

    fn span(&self, at: &str) -> Range<usize> {
        let start = self.text.offset(at);
        start..start + at.len()
    }
}

/// A string, a number or an address, as a request would carry it.
fn text(input: &str) -> Parsed<'_, String> {
    let (rest, literal) = required_literal(input)?;
    if let Literal::Range(range) = literal {
        return Fault::new(between(input, rest), "a request has one address, not a range")
            .help(format!("write `{}`", range.addr()))
            .stop();
    }
    Ok((rest, literal.text().into_owned()))
}

fn denial_reason(input: &str) -> Parsed<'_, Reason> {
    let help = format!("the reasons are `{}`", REASONS.map(Reason::as_str).join("`, `"));
    name.required("a reason such as `banned`")
        .try_map(|found| choose(found, &REASONS.map(|reason| (reason.as_str(), reason)), "reason", &help))
        .parse(input)
}
