//! Numbers, read exactly: `1_000`, `1.5k`, `64KiB`.

use nom::Parser;
use nom::bytes::complete::take_while_m_n;
use nom::character::complete::{char, digit1, one_of};
use nom::combinator::{not, opt, recognize};
use nom::multi::{many0_count, many1_count};

use super::token::{Parsed, Spanned, between, expected, meaning, require, spaces, spanned, word};
use crate::fault::{Fault, quoted};

const MOST_DECIMALS: usize = 15;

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
        let Some(numerator) = numerator.filter(|numerator| numerator / denominator < u64::MAX.into()) else {
            return Self { numerator: u64::MAX.into(), denominator: 1 };
        };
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
    let (rest, text) = decimal_text(input, digits)?;
    Ok((rest, amount(text)?))
}

/// The text of a decimal number whose whole part `whole` reads.
pub(super) fn decimal_text<'a>(
    input: &'a str,
    whole: fn(&'a str) -> Parsed<'a, &'a str>,
) -> Parsed<'a, &'a str> {
    let lone_point = |at, fixed: String| {
        Fault::new(at, "a decimal point needs digits on both sides")
            .help(format!("write {}", quoted(&fixed)))
            .stop()
    };
    if let Ok((_, text)) = recognize((char('.'), digits)).parse(input) {
        return lone_point(text, format!("0{text}"));
    }
    let (rest, text) = recognize((whole, opt((char('.'), digits)))).parse(input)?;
    if rest.starts_with('.') && !rest.starts_with("..") && !text.contains('.') {
        return lone_point(&input[..=text.len()], text.to_owned());
    }
    Ok((rest, text))
}

pub(super) fn digits(input: &str) -> Parsed<'_, &str> {
    recognize((digit1, many0_count((char('_'), digit1)))).parse(input)
}

/// The count that starts a limit. Only here may commas group thousands.
pub(super) fn leading_count(input: &str) -> Parsed<'_, Amount> {
    let (rest, text) = decimal_text(input, |input| grouped(input, ',').or_else(|_| digits(input)))?;
    if let Ok((after, _)) = many1_count((char(','), digits)).parse(rest) {
        return misplaced_comma(between(input, after), after).stop();
    }
    let (after, scale) = scale(rest)?;
    refuse_grouping_points(input, text, scale)?;
    Ok((after, amount(text)?.times(scale.unwrap_or(1))))
}

/// A whole number within a statement, which is `what` the messages call it.
pub(super) fn whole<'a>(input: &'a str, what: &str) -> Parsed<'a, Spanned<'a, u64>> {
    if input.starts_with('-') {
        return expected(input, what).help("it cannot be negative").stop();
    }
    if let Ok((_, text)) = grouped(input, ',') {
        let (one, two) = (text.replace(',', ""), text.replacen(',', ", ", 1));
        return Fault::new(text, format!("{} could be one number or two", quoted(text)))
            .help(format!("write {}, or put a space after the comma: {}", quoted(&one), quoted(&two)))
            .stop();
    }
    let (rest, Spanned { at, value: (amount, scale) }) =
        spanned(input, |input| require(input, what, (decimal, scale)))?;
    refuse_grouping_points(input, at, scale)?;
    match amount.times(scale.unwrap_or(1)).whole() {
        Some(value) => Ok((rest, Spanned { at, value })),
        None => Fault::new(at, format!("{what} must be a whole number")).stop(),
    }
}

/// `k`, `M`, `G` or a byte unit, if one follows.
pub(super) fn scale(input: &str) -> Parsed<'_, Option<u64>> {
    match word(spaces(input)) {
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
fn refuse_grouping_points<'a>(
    input: &'a str,
    number: &str,
    scale: Option<u64>,
) -> Result<(), nom::Err<Fault<'a>>> {
    match grouped(input, '.') {
        Ok((_, dotted)) if scale.is_none() && dotted.len() >= number.len() => {
            Fault::new(dotted, format!("the point in {} could group thousands", quoted(dotted)))
                .help(format!("for thousands write {}", quoted(&dotted.replace('.', "_"))))
                .stop()
        }
        _ => Ok(()),
    }
}

/// One to three digits with no leading zero, then triples after `separator`.
fn grouped(input: &str, separator: char) -> Parsed<'_, &str> {
    let run = |least, most| take_while_m_n(least, most, |letter: char| letter.is_ascii_digit());
    let triple = (char(separator), run(3, 3), not(digit1));
    recognize((one_of("123456789"), run(0, 2), many1_count(triple))).parse(input)
}

fn amount(text: &str) -> Result<Amount, nom::Err<Fault<'_>>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches(['0', '_']);
    let decimals = fraction.bytes().filter(u8::is_ascii_digit).count();
    if decimals > MOST_DECIMALS {
        return Fault::new(text, format!("the number is above the bound of {MOST_DECIMALS} decimals")).stop();
    }
    let mut digits = whole.bytes().chain(fraction.bytes()).filter(u8::is_ascii_digit);
    let numerator =
        digits.try_fold(0u128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()));
    Ok(Amount::new(numerator, 10u128.pow(decimals as u32)))
}
