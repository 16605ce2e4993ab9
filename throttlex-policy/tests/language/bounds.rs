//! The stated bounds: input at one is read, and input past it is refused by name.
//!
//! The large inputs here take minutes if anything about them is quadratic.

use std::fmt::Write;

use throttlex_policy::{Environment, Flow, Limits, Policy, Request, Terms, parse_duration};

use crate::policy;

const MIB: usize = 1 << 20;

fn refusal(text: &str) -> String {
    let error = text.parse::<Policy>().unwrap_err();
    assert!(error.to_string().len() < 50_000, "the message is as large as the input");
    error.diagnostics()[0].message().to_owned()
}

fn repeated(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

#[test]
fn numbers() {
    for (within, past, cause) in [
        ("1000000000000000/s", "1000000000000001/s", "the count is above the bound of 10^15"),
        ("1000000G/s burst 1000000G", "1000000G/s burst 1000001G", "the burst is above the bound of 10^15"),
        ("1/s cost 1000000G", "1/s cost 1000001G", "the cost is above the bound of 10^15"),
        ("1/s adaptive 1..1000000G", "1/s adaptive 1..1000001G", "the count is above the bound of 10^15"),
        ("1/1ms", "1/999us", "the period is below the bound of 1 ms"),
        ("1/366d", "1/366d1us", "the period is above the bound of 366 days"),
        ("0.01/day", "0.001/day", "the period is above the bound of 366 days"),
        ("1/day burst 36525", "1/day burst 36526", "the burst takes over 100 years to drain"),
        ("1/s; ban 36525d", "1/s; ban 36525d 1us", "the duration is above the bound of 100 years"),
        ("1/1.000001s", "1/1.0000000000000001s", "the number is above the bound of 15 decimals"),
    ] {
        assert!(within.parse::<Terms>().is_ok(), "{within}");
        assert_eq!(past.parse::<Terms>().unwrap_err().diagnostics()[0].message(), cause);
    }
    let nines = "9".repeat(MIB / 4);
    assert!(format!("{nines}.5GiB/s").parse::<Limits>().unwrap_err().to_string().contains("bound of 10^15"));
    assert!(
        parse_duration(&format!("{nines}w{nines}d")).unwrap_err().to_string().contains("bound of 100 years")
    );
}

#[test]
fn size() {
    let mut text = String::from("deny when has a #");
    text.push_str(&"x".repeat(4 * MIB - text.len()));
    policy(&text);
    text.push('x');
    assert_eq!(refusal(&text), "the policy is above the bound of 4 MiB");
    assert_eq!(text.parse::<Limits>().unwrap_err().to_string(), "the text is above the bound of 4 MiB");
}

#[test]
fn rules() {
    let mut text =
        repeated(10_000, |n| format!("rule r{n} {{ when path matches \"/*/{n}\"; tier t: 1/s }}\n"));
    let evaluator = policy(&format!("{text}tier t when has a")).compile(&Environment::default()).unwrap();
    let mut matched = Vec::new();
    evaluator.evaluate(&Request::new().with("path", "/v1/9876"), |rule| matched.push(rule.rule));
    assert_eq!(matched, [9_876]);

    write!(text, "rule one_more {{ limit 1/s }}\ntier t when has a").unwrap();
    let error = text.parse::<Policy>().unwrap_err();
    let [only] = error.diagnostics() else { panic!("{error}") };
    assert_eq!(
        (only.message(), only.line()),
        ("the policy is above the bound of 10,000 rules", Some(10_001))
    );
}

#[test]
fn nesting() {
    let mut environment = Environment::default();
    environment.add_function("f", |arguments| arguments[0].to_string());
    for (open, close, end) in [("(has a and ", ")", ""), ("not ", "", ""), ("f(", ")", " == 1")] {
        let core = if end.is_empty() { "a == 1" } else { "a" };
        let nested = |depth| format!("deny when {}{core}{}{end}", open.repeat(depth), close.repeat(depth));
        let deepest = policy(&nested(64));
        assert_eq!(policy(&deepest.to_string()), deepest);
        let evaluator = deepest.compile(&environment).unwrap();
        assert_eq!(evaluator.evaluate(&Request::new().with("a", 1), |_| {}), Flow::Forbidden);
        for depth in [65, 100_000] {
            assert_eq!(refusal(&nested(depth)), "the nesting is above the bound of 64 levels");
        }
    }
}

#[test]
fn mistakes() {
    for text in ["x;".repeat(MIB / 4), "}".repeat(MIB / 4), "rule a { limit 1/s }".repeat(10_000)] {
        assert_eq!(text.parse::<Policy>().unwrap_err().diagnostics().len(), 50);
    }
    assert!(refusal(&"x".repeat(MIB)).starts_with("unknown statement `xxx"));
    assert!(refusal(&"{".repeat(MIB)).starts_with("expected `rule`"));
}

#[test]
fn long_lists_and_chains() {
    let addresses = repeated(50_000, |n| format!("10.{}.{}.0/24,", n / 256, n % 256));
    let chain = repeated(20_000, |n| format!("user == \"u{n}\" or "));
    let limits = repeated(20_000, |n| format!("1/{}ms,", n + 1));
    let tiers = repeated(10_000, |n| format!("tier t{n} when has a{n}\n"));
    let uses = repeated(10_000, |n| format!("tier t{n}: 1/s\n"));
    let text = format!(
        "deny when ip in [{addresses}]\ndeny when {chain} has b\n{tiers}rule a {{ limit {limits} 1/day\n{uses} }}"
    );
    let evaluator = policy(&text).compile(&Environment::default()).unwrap();
    let flow = |name, value| evaluator.evaluate(&Request::new().with(name, value), |_| {});
    assert_eq!([flow("ip", "10.195.79.9"), flow("user", "u19999")], [Flow::Forbidden; 2]);
    assert_eq!([flow("ip", "10.195.80.9"), flow("user", "u20000")], [Flow::Rules; 2]);
}

#[test]
fn no_request_makes_a_pattern_backtrack() {
    let text = format!("deny when path matches \"{}b\"", "**a*a".repeat(10));
    let evaluator = policy(&text).compile(&Environment::default()).unwrap();
    let path = "a".repeat(20_000);
    assert_eq!(evaluator.evaluate(&Request::new().with("path", &path), |_| {}), Flow::Rules);
    assert_eq!(evaluator.evaluate(&Request::new().with("path", path + "b"), |_| {}), Flow::Forbidden);
}
