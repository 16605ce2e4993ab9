//! `count when status in [401, 403]`.

use super::combinator::*;
use super::condition::{Notes, condition};
use super::token::{keyword, spaced};
use crate::condition::{Literal, Operand, Predicate, Test};
use crate::fault::{Fault, quoted};
use crate::rule::CountWhen;

/// Every status that HTTP can carry.
const STATUSES: std::ops::RangeInclusive<u16> = 100..=999;

/// What follows `count`. The status is no attribute of a request, so the program need not supply it.
pub(super) fn count_when(input: &str) -> Parsed<'_, CountWhen> {
    let word =
        spaced(keyword("when")).required_with_help("`when`", "write `count when status in [401, 403]`");
    let (rest, Spanned { at, value: when }) =
        preceded(word, condition(&mut Notes::default()).spanned()).parse(input)?;
    let mut unfit = None;
    when.for_each(&mut |test| unfit = unfit.or(passes(test, 0).is_none().then_some(test)));
    if let Some(test) = unfit {
        let message =
            format!("{} does not compare `status` with a number from 100 to 999", quoted(&test.to_string()));
        return Fault::new(at, message).help("tests of the request belong in the rule's `when`").stop();
    }
    let statuses: Box<[u16]> =
        STATUSES.filter(|status| when.holds(&|test| passes(test, *status) == Some(true))).collect();
    if statuses.is_empty() {
        return Fault::new(at, "no status satisfies this, so no answered request would count").stop();
    }
    Ok((rest, CountWhen { when, statuses }))
}

/// `None` if it is no test of a status.
fn passes(test: &Test, status: u16) -> Option<bool> {
    let number = |literal: &Literal| literal.text().parse().ok().filter(|number| STATUSES.contains(number));
    matches!(test.operand, Operand::Attribute(name) if name.as_str() == "status").then_some(())?;
    let holds = match &test.predicate {
        Predicate::Equals(literal) => number(literal)? == status,
        Predicate::In(literals) => {
            literals.iter().try_fold(false, |found, literal| Some(found | (number(literal)? == status)))?
        }
        Predicate::Compares(side, or_equal, literal) => {
            let order = status.cmp(&number(literal)?);
            order == *side || *or_equal && order.is_eq()
        }
        Predicate::Has | Predicate::Text(..) => return None,
    };
    Some(holds != test.negated)
}
