//! Policies and limits inside a user's configuration, and decisions as data.

use std::collections::BTreeMap;

use serde_json::json;
use throttlex::{Limits, Policy, Request};

use crate::{limiter, policy};

#[test]
fn policies_and_limits_are_strings() {
    let plans: BTreeMap<String, Limits> =
        serde_json::from_value(json!({"free": "10 rpm", "top": "unlimited"})).unwrap();
    assert_eq!(serde_json::to_value(&plans).unwrap(), json!({"free": "10/min sliding", "top": "unlimited"}));

    let original = policy(include_str!("showcase.throttle"));
    let written = serde_json::to_string(&original).unwrap();
    assert_eq!(serde_json::from_str::<Policy>(&written).unwrap(), original);
}

#[test]
fn a_mistake_keeps_its_suggestion() {
    let error = serde_json::from_str::<Policy>(r#""rule a { limit 1/secnd }""#).unwrap_err().to_string();
    assert!(error.starts_with("unknown unit `secnd`") && error.contains("did you mean `second`?"), "{error}");
}

#[test]
fn decisions_serialize() {
    let (limiter, _) = limiter("rule api { limit 1/min }");
    let allowed = serde_json::to_value(limiter.check(&Request::new()).blocking().unwrap()).unwrap();
    let denied = serde_json::to_value(limiter.check(&Request::new()).blocking().unwrap_err()).unwrap();
    let fields = |decision: &serde_json::Value| {
        json!(["allowed", "rule", "reason", "retry_after_us"].map(|name| &decision[name]))
    };
    assert_eq!(fields(&allowed), json!([true, "api", null, null]));
    assert_eq!(fields(&denied), json!([false, "api", "limited", 60_000_000]));
}
