//! What applies to a request.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use throttlex_core::{Key, KeyBytes};
use throttlex_policy::{Environment, Evaluator, Flow, Limits, Request, Value};

use crate::policy;

fn compile(text: &str) -> Evaluator {
    let mut environment = Environment::default();
    environment.add_function("lower", |arguments| Some(arguments.first()?.as_str()?.to_lowercase()));
    environment.add_function("join", |arguments| arguments.iter().map(Value::to_string).collect::<String>());
    policy(text).compile(&environment).unwrap()
}

fn holds<'a>(condition: &str, value: impl Into<Value<'a>>) -> bool {
    compile(&format!("deny when {condition}")).evaluate(&Request::new().with("a", value), |_| {})
        == Flow::Forbidden
}

/// Each rule that applies, as `rule: limits for key`.
fn applied(evaluator: &Evaluator, request: &Request<'_>) -> Vec<String> {
    let mut rules = Vec::new();
    evaluator.evaluate(request, |found| {
        rules.push(format!(
            "{}: {} for {}",
            evaluator.policy().rules()[found.rule].name(),
            found.limits,
            found.key
        ));
    });
    rules
}

#[test]
fn conditions_on_text() {
    #[rustfmt::skip]
    let rows: [(&str, &[&str], &[&str]); 20] = [
        (r#"a == "x""#, &["x"], &["X", "x ", ""]),
        ("a == 7", &["7", "007", "+7", "7.00"], &["7.", " 7", "7e0", "0x7", "-7"]),
        (r#"a == 7.50"#, &["7.5", "07.500"], &["7.05", "75"]),
        ("a == 0", &["-0", "0.0", "-00.00"], &["", "-", "."]),
        ("a == true", &["true"], &["True", "1"]),
        ("a > 1.5KiB", &["1537", "1536.0001", "999999999999999999999999999999999999999999999"], &["1536", "big"]),
        ("a <= -0.5", &["-0.5", "-00.51", "-999999999999999999999999999999999999999999999"], &["-0.49", "0", "x"]),
        ("a < 9007199254740993", &["9007199254740992"], &["9007199254740993"]),
        ("a == 10.0.0.1", &["10.0.0.1", "::ffff:10.0.0.1", "::FFFF:a00:1"], &["10.0.0.2", "10.0.0.1:80"]),
        ("a == fe80::1", &["FE80:0::1"], &["fe80::2"]),
        ("a in [10.1.0.0/16, 10.0.0.0/8, 10.0.0.0/24, ::/0]", &["10.255.0.1", "::ffff:10.2.0.0", "::1"], &["11.0.0.0", "10"]),
        (r#"a in ["10.0.0.0/8", ::ffff:192.0.2.0/120]"#, &["10.1.2.3", "10.0.0.0/8", "192.0.2.9"], &["192.0.3.0"]),
        ("a in [200,404]", &["200", "404"], &["200404"]),
        ("a in []", &[], &["", "0"]),
        (r#"a starts_with "00" and a ends_with "7" and a contains "1""#, &["0017"], &["17", "007"]),
        (r#"a matches "/users/*/files/**""#, &["/users/7/files/", "/users//files/a/b"], &["/users/7/8/files/a", "/users/7/files"]),
        (r#"a matches "/a/**/b""#, &["/a/b", "/a/x/y/b"], &["/a/xb", "/ab", "/a/b/c"]),
        (r#"a matches "**.png""#, &["/x/y.png", ".png"], &["/x/y.png/"]),
        (r#"lower(a) == "x" or a == "y" and not has a"#, &["X"], &["y"]),
        (r#"join(a, "-", 1k, dead::beef, lower(a)) == "A-1000dead::beefa""#, &["A"], &["a"]),
    ];
    for (condition, passing, failing) in rows {
        passing.iter().for_each(|value| assert!(holds(condition, *value), "{condition} for {value:?}"));
        failing.iter().for_each(|value| assert!(!holds(condition, *value), "{condition} for {value:?}"));
        assert!(!holds(condition, None::<&str>), "{condition} with nothing");
    }
    assert!(holds(r#"a != "x" and a not in [1] and not a < 1 and lower(a) != "x""#, None::<&str>));
}

#[test]
fn typed_values_mean_what_their_text_does() {
    let mapped: IpAddr = "::ffff:10.0.0.1".parse().unwrap();
    assert!(holds(r#"a == "404" and a starts_with "4" and a matches "*4""#, 404u16));
    assert!(holds(r#"a in [10.0.0.0/8] and a ends_with ".1" and a starts_with "10.""#, mapped));
    assert!(holds("a == 340282366920938463463374607431768211455 and a > 1", u128::MAX));
    assert!(
        holds("a == -3", -3i8)
            && holds("a == 3", 3.0)
            && holds("a == 0.1", 0.1)
            && holds("a == false", false)
    );
    assert!(!holds("a > 0 or a <= 0", f64::NAN));

    let values = [Value::from(7), "+007".into(), "7.5".into(), mapped.into(), "::ffff:a00:1".into()];
    let plain = Some(mapped.to_canonical());
    assert_eq!(values.each_ref().map(Value::as_integer), [Some(7), Some(7), None, None, None]);
    assert_eq!(values.each_ref().map(Value::as_address), [None, None, None, plain, plain]);
}

#[test]
fn keywords_are_contextual() {
    let evaluator = compile(
        "rule rule { when not == 1 and has has and not not in [2] and not in in [3] and or.x-y == 4; per per or or; limit 1/s }",
    );
    assert_eq!(policy(&evaluator.policy().to_string()), *evaluator.policy());
    let request = Request::new().with("not", 1).with("has", "").with("or.x-y", 4).with("or", "k");
    assert_eq!(applied(&evaluator, &request), ["rule: 1/s sliding for (or, k)"]);
    let negated = policy("deny when not (not in [1])");
    assert_eq!(policy(&negated.to_string()), negated);
}

#[test]
fn keys_tell_clients_apart_and_spellings_together() {
    let evaluator = compile(
        "rule one { per a; limit 1/s }\nrule both { per a, b; limit 1/s }\nrule either { per a or b; limit 1/s }\nrule all { limit 1/s }",
    );
    let key = |rule, a: Option<&str>, b: Option<&str>| {
        evaluator.key(rule, &Request::new().with("a", a).with("b", b))
    };
    let one = |a: &str| key(0, Some(a), None);
    assert_eq!(
        [one("alice"), one("007"), one("-7")],
        ["alice".to_key_bytes(), 7.to_key_bytes(), (-7).to_key_bytes()]
    );
    assert_eq!(
        [one("::ffff:10.0.0.1"), one("2001:db8::1"), one("-01.50")],
        [one("10.0.0.1"), one("2001:db8::2"), one("-1.5")]
    );
    assert_ne!(one("2001:db8::1"), one("2001:db8:0:1::1"));
    assert_ne!(one(&"9".repeat(60)), one(&"9".repeat(61)));
    assert_eq!([one(""), key(2, Some(""), Some("y"))], [key(0, None, None), key(2, None, Some("y"))]);
    assert_ne!(key(1, Some("a:b"), Some("c")), key(1, Some("a"), Some("b:c")));
    assert_ne!(key(1, Some("x"), None), key(1, None, Some("x")));
    assert_ne!(key(2, Some("x"), None), key(2, None, Some("x")));
    assert_eq!(key(2, Some("x"), Some("y")), key(2, Some("x"), None));
    assert_eq!(key(3, Some("x"), None), KeyBytes::UNIT);
}

#[test]
fn a_missing_key_is_named() {
    let evaluator = compile("rule r { per org, lower(email) or ip; limit 1/s }");
    let missing = |request: Request<'_>| evaluator.missing(0, &request).map(|name| name.as_str());
    assert_eq!(missing(Request::new()), Some("org"));
    assert_eq!(missing(Request::new().with("org", 1)), Some("email"));
    assert_eq!(missing(Request::new().with("org", 1).with("email", 5)), Some("lower"));
    assert_eq!(missing(Request::new().with("org", 1).with("ip", "::1")), None);
}

#[test]
fn a_requests_own_limits_come_before_tiers() {
    let evaluator = compile(
        "rule r { limit 1/s; tier late: 3/s; tier early: 2/s; lease 1s }\ntier early when has a\ntier late when has b\ndeny when has c",
    );
    let own = |text: &str| text.parse::<Limits>().unwrap();
    let request = Request::new().with("b", 1);
    assert_eq!(applied(&evaluator, &request), ["r: 3/s sliding for ()"]);
    let request = request.with("a", 1);
    assert_eq!(applied(&evaluator, &request), ["r: 2/s sliding for ()"]);
    let request = request.limits("r", own("8/s")).limits("r", own("9/s"));
    assert_eq!(applied(&evaluator, &request), ["r: 9/s sliding for ()"]);

    let flow = |request: Request<'_>| evaluator.evaluate(&request, |_| panic!("no rule applies"));
    assert_eq!(flow(request.clone().limits("typo", own("1/s"))), Flow::Invalid);
    assert_eq!(flow(request.clone().limits("r", own("1 concurrent"))), Flow::Invalid);
    assert_eq!(flow(request.limits("typo", own("1/s")).with("c", 1)), Flow::Forbidden);
}

#[test]
fn every_rule_sees_the_same_tier_among_many() {
    let tiers: String = (1..40).map(|n| format!("tier t{n} when plan == {n}\n")).collect();
    let lists: String = (1..40).map(|n| format!("; tier t{n}: {n}/min")).collect();
    let evaluator = compile(&format!("{tiers}rule a {{ limit 1/s{lists} }}\nrule b {{ limit 1/s{lists} }}"));
    for plan in 1..40 {
        let expected = ["a", "b"].map(|rule| format!("{rule}: {plan}/min sliding for ()"));
        assert_eq!(applied(&evaluator, &Request::new().with("plan", plan)), expected);
    }
}

#[test]
fn a_function_is_called_once_and_only_when_needed() {
    let (calls, mut environment) = (Arc::new(AtomicUsize::new(0)), Environment::default());
    let counter = calls.clone();
    environment.add_function("slow", move |_| counter.fetch_add(1, Ordering::Relaxed) + 1);
    let text: String = (0..8)
        .map(|n| format!("rule r{n} {{ when has b and slow(a) == {n}; per slow(a); limit 1/s }}\n"))
        .collect();
    let evaluator = policy(&text).compile(&environment).unwrap();
    assert!(applied(&evaluator, &Request::new().with("a", 1)).is_empty());
    assert!(applied(&evaluator, &Request::new().with("b", 1)).is_empty());
    assert_eq!(calls.load(Ordering::Relaxed), 0);
    assert_eq!(applied(&evaluator, &Request::new().with("a", 1).with("b", 1)), ["r1: 1/s sliding for 1"]);
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

#[test]
fn a_request_holds_any_number_of_attributes() {
    let mut request = Request::new().with("secret", "hunter2").cost(5);
    (0..20).for_each(|n| request.set(format!("a{n}"), n));
    let request = request.with("a1", None::<u8>).with("a19", "19.0").with("a18", "1.5").with("a17", -1);
    let request =
        request.with("a16", "9".repeat(20)).with("a15", "9".repeat(50)).with("a14", "many").into_owned();
    let costs =
        ["a0", "a1", "a13", "a14", "a15", "a16", "a17", "a18", "a19"].map(|name| request.named_cost(name));
    assert_eq!(costs, [Some(0), None, Some(13), None, Some(u64::MAX), Some(u64::MAX), None, None, Some(19)]);
    assert_eq!((request.own_cost(), Request::new().own_cost()), (5, 1));
    assert!(!format!("{request:?}").contains("hunter2"));
}

#[test]
fn names_that_start_alike_are_different_attributes() {
    let names = ["", "\0", "a", "a\0", "\0a", "header.", "header.a", "header.b", "header.ab", "header.ba"];
    let mut set = Request::new();
    let mut with = Request::new();
    for round in [0, 100] {
        for (name, value) in names.into_iter().zip(round..) {
            set.set(name, value);
            with = with.with(name, value);
        }
    }
    for request in [set, with] {
        assert_eq!(
            names.map(|name| request.named_cost(name).unwrap()),
            [100, 101, 102, 103, 104, 105, 106, 107, 108, 109]
        );
        assert!(request.get("header.c").is_none());
    }
}

#[test]
fn an_explanation_gives_the_reasons() {
    let evaluator = compile(
        r#"tier pro when plan == "pro"
           deny when user == "mallory"
           rule api { per org; limit 1/s; tier pro: 9/s cost tokens }
           rule login { when has plan and (lower(path) == "/login" or has form); limit 1/s }"#,
    );
    let request = Request::new().with("plan", "pro").with("path", "/\u{1b}");
    let expected = "rule api applies: 9/s sliding cost tokens (tier pro); \
                    one key for all such requests, as org is missing; \
                    the cost tokens is missing or not a whole number\n\
                    rule login does not apply: `lower(path) == \"/login\" or has form` is false: \
                    lower(path) is \"/\\u{1b}\", form is missing\n";
    assert_eq!(evaluator.explain(&request).to_string(), expected);
    let forbidden = evaluator.explain(&request.clone().with("user", "mallory"));
    assert_eq!(forbidden.to_string(), "forbidden by line 2: deny when user == \"mallory\"\n");
    let invalid = evaluator.explain(&request.limits("apj", Limits::default()));
    assert_eq!(invalid.to_string(), "invalid: the request has limits for `apj`, which is no rule\n");
}

#[test]
fn an_explanation_says_who_shares_the_key() {
    let evaluator = compile(
        "rule all { limit 1/s }\nrule org { per org; limit 1/s }\nrule pair { per org, user; limit 1/s }",
    );
    let expected = "rule all applies: 1/s sliding; one key for all requests\n\
                    rule org applies: 1/s sliding; key acme\n\
                    rule pair applies: 1/s sliding; key (acme, ()), as user is missing\n";
    assert_eq!(evaluator.explain(&Request::new().with("org", "acme")).to_string(), expected);
}

#[test]
fn built_in_functions_need_no_program_and_give_way_to_its_own() {
    let rule = |key: &str| policy(&format!("rule r {{ per {key}; limit 1/s }}"));
    let key = |call: &str, value: &str, environment: &Environment| {
        rule(call).compile(environment).unwrap().key(0, &Request::new().with("a", value))
    };
    let mut environment = Environment::default();
    for (call, value, result) in [
        ("lower(trim(a))", " ÉVE@Example.com\t", "éve@example.com"),
        ("subnet(a, 24, 56)", "192.0.2.77", "192.0.2.0/24"),
        ("subnet(a, 24, 56)", "2002:c000:24d::1", "192.0.2.0/24"),
        ("subnet(a, 24, 56)", "2001:db8:0:1ff::1", "2001:db8:0:100::/56"),
        ("subnet(a, 0, 128)", "2001:db8::1", "2001:db8::1/128"),
    ] {
        assert_eq!(key(call, value, &environment), result.to_key_bytes());
        assert_eq!(rule(call).functions().count(), 0);
    }
    assert_eq!(key("subnet(a, 24, 56)", "no address", &environment), KeyBytes::UNIT);
    for call in ["lower()", "trim(a, a)", "subnet(a, 24)", "subnet(a, 33, 56)", "subnet(a, 24, b)"] {
        let error = rule(call).compile(&environment).unwrap_err().to_string();
        assert!(error.contains("does not take these arguments"), "{error}");
    }

    environment.add_function("lower", |_| "own");
    environment.add_function("subnet", |_| "own");
    assert_eq!(
        [key("lower(a)", "A", &environment), key("subnet(a)", "A", &environment)],
        ["own".to_key_bytes(); 2]
    );
}

#[test]
fn a_number_in_quotes_is_compared_by_its_spelling() {
    assert!(holds(r#"a == "1.1""#, "1.1") && !holds(r#"a == "1.1""#, "1.10") && holds("a == 1.1", "1.10"));
    assert!(holds(r#"a == "7""#, 7) && !holds(r#"a == "7""#, "007") && !holds(r#"a == "007""#, 7));
    assert!(
        holds(r#"a in ["007", 8]"#, "007")
            && holds(r#"a in ["007", 8]"#, "08")
            && holds(r#"a not in ["007"]"#, "7")
    );
    assert!(holds(r#"a == "::1""#, "0::1") && holds(r#"a > "1.1""#, "1.20"));
}

#[test]
fn a_missing_key_falls_back_to_the_address() {
    let evaluator = compile("rule one { per user; limit 1/s }\nrule either { per user or ip; limit 1/s }");
    let anonymous = Request::new().with("ip", "192.0.2.1");
    assert_eq!(evaluator.key(0, &anonymous), evaluator.key(1, &anonymous));
    assert_eq!(evaluator.missing(0, &anonymous).unwrap().as_str(), "user");
    for other in
        [Request::new().with("ip", "192.0.2.2"), Request::new().with("user", "192.0.2.1"), Request::new()]
    {
        assert_ne!(evaluator.key(0, &anonymous), evaluator.key(0, &other));
    }
}

#[test]
fn a_request_can_say_which_rules_apply() {
    let evaluator = compile(
        "deny when has x\nrule a { when has y; limit 1/s }\nrule b { limit 2/s }\nrule c { limit 3/s }",
    );
    let named = Request::new().only_rules(["c", "a", "c"]);
    assert_eq!(applied(&evaluator, &named).iter().map(|line| &line[..1]).collect::<String>(), "ac");
    let explanation = evaluator.explain(&named).to_string();
    assert!(
        explanation.contains("rule a applies")
            && explanation.contains("b does not apply: the request names other")
    );
    assert_eq!(evaluator.evaluate(&named.with("x", 1), |_| {}), Flow::Forbidden);
    assert_eq!(evaluator.evaluate(&Request::new().only_rules(["d"]), |_| {}), Flow::Invalid);
}
