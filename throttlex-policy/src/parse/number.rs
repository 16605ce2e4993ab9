//! Numbers, read exactly: `1_000`, `1.5k`, `64KiB`.

use super::combinator::*;
use super::token::{ascii_while, between, expected, meaning, skip_spaces, word};
use crate::fault::{Fault, quoted};

const MAX_DECIMALS: usize = 15;

const SCALES: &[(&[&str], u64)] = &[
    (&["k", "KB"], 1_000),
    (&["M", "MB"], 1_000_000),
    (&["G", "GB"], 1_000_000_000),
    (&["KiB"], 1 << 10),
    (&["MiB"], 1 << 20),
    (&["GiB"], 1 << 30),
];

/// A fraction in its lowest terms. One too large to hold becomes `u64::MAX`, which is past every bound.
#[derive(Clone, Copy, Debug)]
pub(super) struct Amount {
    pub(super) numerator: u128,
    pub(super) denominator: u128,
}

impl Amount {
    pub(super) const ONE: Self = Self { numerator: 1, denominator: 1 };

    fn new(numerator: Option<u128>, denominator: u128) -> Self {
        let Some(numerator) = numerator.filter(|numerator| *numerator < denominator * u128::from(u64::MAX))
        else {
            return Self { numerator: u64::MAX.into(), denominator: 1 };
        };
        if denominator == 1 {
            return Self { numerator, denominator };
        }
        let (mut divisor, mut remainder) = (numerator, denominator);
        while remainder != 0 {
            (divisor, remainder) = (remainder, divisor % remainder);
        }
        Self { numerator: numerator / divisor, denominator: denominator / divisor }
    }

    pub(super) fn times(self, factor: u64) -> Self {
        Self::new(self.numerator.checked_mul(factor.into()), self.denominator)
    }

    pub(super) fn whole(self) -> Option<u64> {
        u64::try_from(self.numerator).ok().filter(|_| self.denominator == 1)
    }
}

/// Digits with an optional fraction.
pub(super) fn decimal(input: &str) -> Parsed<'_, Amount> {
    decimal_text(digits).try_map(amount).parse(input)
}

/// The text of a decimal number whose whole part `whole` reads.
pub(super) fn decimal_text<'a>(whole: impl Parse<'a, &'a str>) -> impl Parse<'a, &'a str> {
    let lone_point = |at, fixed: String| {
        Fault::new(at, "a decimal point needs digits on both sides").help(format!("write {}", quoted(&fixed)))
    };
    let leading_point = reject(recognize((char('.'), digits)), move |_, at| lone_point(at, format!("0{at}")));
    // Two points are a range.
    let fraction = (char('.'), not(char('.')), opt(digits));
    preceded(leading_point, recognize((whole, opt(fraction)))).try_map(move |text| {
        match text.strip_suffix('.') {
            Some(whole) => Err(lone_point(text, whole.to_owned())),
            None => Ok(text),
        }
    })
}

pub(super) fn digits(input: &str) -> Parsed<'_, &str> {
    recognize((digit_run, many0_count((char('_'), digit_run)))).parse(input)
}

/// The count that starts a limit. Only here may commas group thousands.
pub(super) fn leading_count(input: &str) -> Parsed<'_, Amount> {
    let (rest, text) = decimal_text(grouped(',').or(digits)).parse(input)?;
    if let Ok((after, _)) = many1_count((char(','), digits)).parse(rest) {
        return misplaced_comma(between(input, after), after).stop();
    }
    let (after, scale) = scale(rest)?;
    let amount =
        refuse_grouping_points(input, text, scale).and_then(|()| amount(text)).or_else(Fault::stop)?;
    Ok((after, amount.times(scale.unwrap_or(1))))
}

/// A whole number within a statement. `what` is what the messages call it.
pub(super) fn whole<'a>(what: &str) -> impl Parse<'a, Spanned<'a, u64>> {
    move |input| {
        let negative = reject(char('-'), |input, _| expected(input, what).help("it cannot be negative"));
        let commas = reject(grouped(','), |_, text| {
            let (one, two) = (text.replace(',', ""), text.replacen(',', ", ", 1));
            Fault::new(text, format!("{} could be one number or two", quoted(text))).help(format!(
                "write {}, or put a space after the comma: {}",
                quoted(&one),
                quoted(&two)
            ))
        });
        let number =
            (decimal, scale).required(what).spanned().try_map(|Spanned { at, value: (amount, scale) }| {
                refuse_grouping_points(input, at, scale)?;
                match amount.times(scale.unwrap_or(1)).whole() {
                    Some(value) => Ok(Spanned { at, value }),
                    None => Err(Fault::new(at, format!("{what} must be a whole number"))),
                }
            });
        preceded((negative, commas), number).parse(input)
    }
}

/// A whole number from 1 to `max`, which the message writes as `max_text`.
pub(super) fn whole_up_to<'a>(what: &str, max: u64, max_text: &str) -> impl Parse<'a, u64> {
    whole(what).try_map(move |Spanned { at, value }| match (1..=max).contains(&value) {
        true => Ok(value),
        false => Err(Fault::new(at, format!("{what} is from 1 to {max_text}"))),
    })
}

/// `k`, `M`, `G` or a byte unit, if one follows.
pub(super) fn scale(input: &str) -> Parsed<'_, Option<u64>> {
    match word(skip_spaces(input)) {
        Ok((_, unit @ "m")) => Fault::new(unit, "`m` could mean million or milli")
            .help("for millions write `M`, as in `10M`")
            .stop(),
        Ok((_, unit @ ("Kb" | "Mb" | "Gb"))) => {
            Fault::new(unit, format!("`{unit}` could mean bits or bytes"))
                .help(format!("for bytes write `{}`; for bits, write an eighth as many", unit.to_uppercase()))
                .stop()
        }
        Ok((rest, unit)) => Ok(meaning(SCALES, unit).map_or((input, None), |scale| (rest, Some(scale)))),
        Err(_) => Ok((input, None)),
    }
}

/// Explains the commas in `number`, which `rest` follows.
pub(super) fn misplaced_comma<'a>(number: &'a str, rest: &str) -> Fault<'a> {
    let unit =
        between(rest, rest.trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '/'));
    if number.matches([',', '.']).count() == 1 {
        let fixed = format!("{}{unit}", number.replace(',', "."));
        Fault::new(number, format!("{} has a decimal comma", quoted(number)))
            .help(format!("write {}", quoted(&fixed)))
    } else {
        Fault::new(number, "commas group digits in threes").help("leave the commas out")
    }
}

/// Much of the world writes a thousand as `1.000`, which would otherwise be read as 1. `input` starts with
/// `number`, which `scale` followed.
fn refuse_grouping_points<'a>(input: &'a str, number: &str, scale: Option<u64>) -> Result<(), Fault<'a>> {
    match grouped('.').parse(input) {
        Ok((_, dotted)) if scale.is_none() && dotted.len() >= number.len() => {
            Err(Fault::new(dotted, format!("the point in {} could group thousands", quoted(dotted)))
                .help(format!("for thousands write {}", quoted(&dotted.replace('.', "_")))))
        }
        _ => Ok(()),
    }
}

fn digit_run(input: &str) -> Parsed<'_, &str> {
    ascii_while(|letter| letter.is_ascii_digit()).parse(input)
}

/// One to three digits with no leading zero, then triples after `separator`.
fn grouped<'a>(separator: char) -> impl Parse<'a, &'a str> {
    let first = verify(digit_run, |first: &str| first.len() <= 3 && !first.starts_with('0'));
    let triple = (char(separator), verify(digit_run, |triple: &str| triple.len() == 3));
    recognize((first, many1_count(triple)))
}

fn amount(text: &str) -> Result<Amount, Fault<'_>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches(['0', '_']);
    let decimals = fraction.bytes().filter(u8::is_ascii_digit).count();
    if decimals > MAX_DECIMALS {
        return Err(Fault::new(text, format!("the number is above the bound of {MAX_DECIMALS} decimals")));
    }
    let mut digits = whole.bytes().chain(fraction.bytes()).filter(u8::is_ascii_digit);
    let numerator =
        digits.try_fold(0u128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
    Ok(Amount::new(numerator, 10u128.pow(decimals as u32)))
}
