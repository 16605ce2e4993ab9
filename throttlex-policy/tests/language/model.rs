//! A naive policy that writes itself as text and evaluates itself, sharing no code with the real one.

use std::net::IpAddr;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::{collection, option};
use throttlex_core::{Key, KeyBytes};
use throttlex_policy::Flow;

pub const ATTRIBUTES: [&str; 3] = ["a", "b", "c.x-y"];
/// Few enough that tests often pass, and exact as floats.
const NUMBERS: &[&str] = &["0", "7", "-7", "7.0", "7.5", "-0.25", "10"];
const ADDRESSES: &[&str] =
    &["10.0.0.1", "::ffff:10.0.0.1", "10.1.0.0", "11.0.0.0", "db8::1", "db8::2", "db9::"];
const RANGES: &[&str] = &["10.0.0.0/8", "10.0.0.0/16", "10.1.0.0/32", "db8::/32", "::/0"];

pub type Attributes = [Option<String>; 3];

/// An attribute's position, and whether the function `tail` is applied to it.
#[derive(Clone, Copy, Debug)]
pub struct Operand(usize, bool);

#[derive(Clone, Debug)]
pub enum Condition {
    And(Box<Self>, Box<Self>),
    Or(Box<Self>, Box<Self>),
    Not(Box<Self>),
    Has(Operand),
    Test(Operand, &'static str, String),
    In(Operand, bool, Vec<String>, Vec<&'static str>),
}

#[derive(Clone, Debug)]
pub struct Rule {
    when: Option<Condition>,
    per: Vec<Vec<Operand>>,
    tiers: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Model {
    gates: Vec<(bool, Condition)>,
    tiers: [Condition; 3],
    rules: Vec<Rule>,
}

#[derive(PartialEq)]
enum Meaning {
    Number(f64),
    Address(IpAddr),
    Text(String),
}

pub fn tail(text: &str) -> Option<String> {
    text.get(1..).map(str::to_owned)
}

pub fn value() -> impl Strategy<Value = String> {
    let listed = |values: &'static [&'static str]| select(values).prop_map(str::to_owned);
    prop_oneof![3 => "[/xy]{0,4}", 1 => listed(NUMBERS), 1 => listed(ADDRESSES), 1 => listed(&["007", "+7", "\"\\\n", "xé#"])]
}

pub fn model() -> impl Strategy<Value = Model> {
    let per = collection::vec(collection::vec(operand(), 1..3), 0..3);
    let tiers = proptest::sample::subsequence(vec![0, 1, 2], 0..=3).prop_shuffle();
    let rule = (option::weighted(0.9, condition()), per, tiers).prop_map(|(when, per, tiers)| Rule {
        when,
        per,
        tiers,
    });
    // Gates are kept rare enough that most requests reach the rules.
    let gate = (any::<bool>(), condition(), value()).prop_map(|(exempts, when, guard)| {
        (exempts, Condition::And(when.into(), Condition::Test(Operand(0, false), "==", guard).into()))
    });
    (collection::vec(gate, 0..7), [condition(), condition(), condition()], collection::vec(rule, 1..14))
        .prop_map(|(gates, tiers, rules)| Model { gates, tiers, rules })
}

fn operand() -> impl Strategy<Value = Operand> {
    (0..ATTRIBUTES.len(), prop::bool::weighted(0.2))
        .prop_map(|(attribute, called)| Operand(attribute, called))
}

fn condition() -> impl Strategy<Value = Condition> {
    let test = |operators: &'static [&'static str], values: BoxedStrategy<String>| {
        (operand(), select(operators), values)
            .prop_map(|(operand, operator, value)| Condition::Test(operand, operator, value))
    };
    let list = (
        operand(),
        prop::bool::weighted(0.2),
        collection::vec(value(), 0..4),
        collection::vec(select(RANGES), 0..3),
    );
    let leaf = prop_oneof![
        operand().prop_map(Condition::Has),
        test(&["==", "==", "!="], value().boxed()),
        test(&["<", "<=", ">", ">="], select(NUMBERS).prop_map(str::to_owned).boxed()),
        test(&["starts_with", "starts_with", "ends_with", "contains"], "[/xy17]{0,2}".boxed()),
        test(&["matches"], "[/xy*]{0,5}".boxed()),
        list.prop_map(|(operand, negated, values, ranges)| Condition::In(operand, negated, values, ranges)),
    ];
    leaf.prop_recursive(3, 8, 2, |inner| {
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(one, other)| Condition::And(one.into(), other.into())),
            (inner.clone(), inner.clone()).prop_map(|(one, other)| Condition::Or(one.into(), other.into())),
            inner.prop_map(|inner| Condition::Not(inner.into())),
        ]
    })
}

impl Model {
    /// The base list is `100/s`, and a tier's count is its position.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for (number, Rule { when, per, tiers }) in self.rules.iter().enumerate() {
            text += &format!("rule r{number} {{ limit 100/s\n");
            text.extend(when.iter().map(|when| format!("when {}\n", when.text(0))));
            let part = |part: &Vec<Operand>| part.iter().map(Operand::text).collect::<Vec<_>>().join(" or ");
            if !per.is_empty() {
                text += &format!("per {}\n", per.iter().map(part).collect::<Vec<_>>().join(", "));
            }
            text.extend(tiers.iter().map(|tier| format!("tier t{tier}: {tier}/s;")));
            text += "}\n";
        }
        for (exempts, when) in &self.gates {
            text += &format!("{} when {}\n", if *exempts { "exempt" } else { "deny" }, when.text(0));
        }
        text.extend(
            self.tiers.iter().enumerate().map(|(tier, when)| format!("tier t{tier} when {}\n", when.text(0))),
        );
        text
    }

    /// The flow, and for each rule that applies its position, count, key and whether the key lacks a part.
    pub fn evaluate(&self, request: &Attributes) -> (Flow, Vec<(usize, u64, KeyBytes, bool)>) {
        if let Some((exempts, _)) = self.gates.iter().find(|(_, when)| when.holds(request)) {
            return (if *exempts { Flow::Exempt } else { Flow::Forbidden }, Vec::new());
        }
        let applying = self
            .rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| rule.when.as_ref().is_none_or(|when| when.holds(request)));
        let matches = applying.map(|(number, rule)| {
            let tier = (0..3).find(|tier| rule.tiers.contains(tier) && self.tiers[*tier].holds(request));
            let parts: Vec<_> = rule.per.iter().map(|part| key_part(part, request)).collect();
            let key = match &parts[..] {
                [] => KeyBytes::UNIT,
                [one] => *one,
                [one, other, ..] => (one, other).to_key_bytes(),
            };
            (number, tier.map_or(100, |tier| tier as u64), key, parts.contains(&KeyBytes::UNIT))
        });
        (Flow::Rules, matches.collect())
    }
}

fn key_part(alternatives: &[Operand], request: &Attributes) -> KeyBytes {
    let Some((operand, value)) = alternatives
        .iter()
        .find_map(|operand| Some((operand, operand.value(request).filter(|value| !value.is_empty())?)))
    else {
        return KeyBytes::UNIT;
    };
    let key = match meaning(&value) {
        Meaning::Number(number) if number.fract() == 0.0 => (number as i64).to_key_bytes(),
        Meaning::Number(number) => number.to_string().to_key_bytes(),
        Meaning::Address(address) => address.to_key_bytes(),
        Meaning::Text(text) => text.to_key_bytes(),
    };
    if alternatives.len() > 1 { (operand.text(), key).to_key_bytes() } else { key }
}

impl Operand {
    fn text(&self) -> String {
        if self.1 { format!("tail({})", ATTRIBUTES[self.0]) } else { ATTRIBUTES[self.0].to_owned() }
    }

    fn value(&self, request: &Attributes) -> Option<String> {
        request[self.0].clone().and_then(|value| if self.1 { tail(&value) } else { Some(value) })
    }
}

impl Condition {
    /// Parentheses go only where the place binds more tightly than the condition.
    fn text(&self, binding: u8) -> String {
        let literal = |value: &String| {
            if NUMBERS.contains(&&**value) || ADDRESSES.contains(&&**value) {
                value.clone()
            } else {
                format!("{value:?}")
            }
        };
        match self {
            Self::Or(..) if binding > 0 => format!("({})", self.text(0)),
            Self::And(..) if binding > 1 => format!("({})", self.text(0)),
            Self::Or(one, other) => format!("{} or {}", one.text(0), other.text(1)),
            Self::And(one, other) => format!("{} and\n{}", one.text(1), other.text(2)),
            Self::Not(inner) => format!("not {}", inner.text(2)),
            Self::Has(operand) => format!("has {}", operand.text()),
            Self::Test(operand, operator, value) if operator.len() > 2 => {
                format!("{} {operator} {value:?}", operand.text())
            }
            Self::Test(operand, operator, value) => {
                format!("{} {operator} {}", operand.text(), literal(value))
            }
            Self::In(operand, negated, values, ranges) => {
                let items: Vec<_> = values
                    .iter()
                    .map(literal)
                    .chain(ranges.iter().map(|range| (*range).to_owned()))
                    .collect();
                format!(
                    "{} {} [{}]",
                    operand.text(),
                    if *negated { "not in" } else { "in" },
                    items.join(", ")
                )
            }
        }
    }

    fn holds(&self, request: &Attributes) -> bool {
        match self {
            Self::And(one, other) => one.holds(request) && other.holds(request),
            Self::Or(one, other) => one.holds(request) || other.holds(request),
            Self::Not(inner) => !inner.holds(request),
            Self::Has(operand) => operand.value(request).is_some(),
            Self::Test(operand, "!=", literal) => !Self::Test(*operand, "==", literal.clone()).holds(request),
            Self::Test(operand, operator, literal) => {
                operand.value(request).is_some_and(|value| passes(&value, operator, literal))
            }
            Self::In(operand, negated, values, ranges) => {
                let listed = operand.value(request).is_some_and(|value| {
                    let covers = |range: &&str| matches!(meaning(&value), Meaning::Address(address) if range.parse::<ipnet::IpNet>().unwrap().contains(&address));
                    values.iter().any(|literal| passes(&value, "==", literal)) || ranges.iter().any(covers)
                });
                listed != *negated
            }
        }
    }
}

fn passes(value: &str, operator: &str, literal: &str) -> bool {
    match (operator, meaning(value), meaning(literal)) {
        // A number that is not among these is written in quotes.
        ("==", _, Meaning::Number(_)) if !NUMBERS.contains(&literal) => value == literal,
        ("==", one, other) => one == other,
        ("<", Meaning::Number(one), Meaning::Number(other)) => one < other,
        ("<=", Meaning::Number(one), Meaning::Number(other)) => one <= other,
        (">", Meaning::Number(one), Meaning::Number(other)) => one > other,
        (">=", Meaning::Number(one), Meaning::Number(other)) => one >= other,
        ("starts_with", ..) => value.starts_with(literal),
        ("ends_with", ..) => value.ends_with(literal),
        ("contains", ..) => value.contains(literal),
        ("matches", ..) => glob(literal.as_bytes(), value.as_bytes(), true),
        _ => false,
    }
}

fn meaning(text: &str) -> Meaning {
    match (text.parse(), text.parse::<IpAddr>()) {
        (Ok(number), _) if !text.starts_with('.') => Meaning::Number(number),
        (_, Ok(address)) => Meaning::Address(address.to_canonical()),
        _ => Meaning::Text(text.to_owned()),
    }
}

/// Tries every length for every wildcard.
pub fn glob(pattern: &[u8], text: &[u8], starts_segment: bool) -> bool {
    let stars = pattern.iter().take_while(|byte| **byte == b'*').count();
    let (rest, mut cuts) = (&pattern[stars..], 0..=text.len());
    match (stars, rest) {
        (0, []) => text.is_empty(),
        (0, [first, rest @ ..]) => text.first() == Some(first) && glob(rest, &text[1..], *first == b'/'),
        (1, _) => cuts.any(|cut| !text[..cut].contains(&b'/') && glob(rest, &text[cut..], false)),
        (_, [b'/', after @ ..]) if starts_segment && glob(after, text, true) => true,
        _ => cuts.any(|cut| glob(rest, &text[cut..], false)),
    }
}
