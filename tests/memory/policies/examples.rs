//! The policies in `examples/policies/` do what their comments say.

use throttlex::Reason;

use crate::{exhaust, limiter, request};

#[test]
fn saas() {
    let (limiter, _) = limiter(include_str!("../../../examples/policies/saas.throttle"));
    let member =
        |org, plan| request(&[("path", "/api/items"), ("org", org), ("plan", plan), ("user", "ada")]);
    assert_eq!(exhaust(&limiter, &request(&[("path", "/api/items"), ("ip", "192.0.2.1")])).0, 5);
    assert_eq!(exhaust(&limiter, &member("a", "free")), (20, "plan", Reason::Limited));
    assert_eq!(
        exhaust(&limiter, &member("b", "pro").with("method", "POST")),
        (60, "member_writes", Reason::Limited)
    );
    assert_eq!(exhaust(&limiter, &member("b", "pro")), (140, "plan", Reason::Limited));
    assert_eq!(exhaust(&limiter, &member("c", "enterprise").with("path", "/api/search")).0, 2_000);
    assert_eq!(exhaust(&limiter, &member("d", "suspended")).2, Reason::Forbidden);

    let export = member("e", "pro").with("path", "/api/projects/7/export");
    let _running = limiter.acquire(&export).blocking().unwrap();
    assert_eq!(exhaust(&limiter, &export), (0, "exports", Reason::Busy));
}

#[test]
fn login() {
    let (limiter, _) = limiter(include_str!("../../../examples/policies/login.throttle"));
    let attempt = |host: u32, username| {
        request(&[("method", "POST"), ("path", "/login"), ("username", username)])
            .with("ip", format!("192.0.2.{host}"))
    };
    assert_eq!(exhaust(&limiter, &attempt(0, "ada")), (5, "login_by_pair", Reason::Limited));
    assert_eq!((1..20).map(|host| exhaust(&limiter, &attempt(host, "ada")).0).sum::<u64>(), 45);
    assert_eq!(["b", "c", "d", "e"].map(|name| exhaust(&limiter, &attempt(0, name)).0), [5, 5, 5, 0]);
    assert_eq!(exhaust(&limiter, &attempt(0, "f")), (0, "login_by_address", Reason::Banned));
    assert_eq!(
        exhaust(&limiter, &attempt(0, "ada").with("path", "/password-reset")),
        (1, "reset_by_name", Reason::Limited)
    );
}

#[test]
fn llm_gateway() {
    let (limiter, _) = limiter(include_str!("../../../examples/policies/llm-gateway.throttle"));
    let prompt =
        |plan, model| request(&[("org", plan), ("plan", plan), ("model", model), ("tokens", "30000")]);
    assert_eq!(exhaust(&limiter, &prompt("free", "large-2")).2, Reason::Forbidden);
    assert_eq!(exhaust(&limiter, &prompt("team", "large-2")), (13, "customer", Reason::Limited));

    let permit = limiter.acquire(&prompt("free", "small")).blocking().unwrap();
    assert_eq!(exhaust(&limiter, &prompt("free", "small")), (0, "customer", Reason::Limited));
    smol::block_on(permit.settle_of("tokens", 900));
    assert_eq!(exhaust(&limiter, &prompt("free", "small")), (1, "customer", Reason::Limited));
}
