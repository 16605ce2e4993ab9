//! Who is denied, and what they are told.

use std::time::Duration;

use serde_json::json;
use throttlex::http::TrustedProxies;
use throttlex::{Limiter, ManualClock};

use super::{Layer, behind, under};
use crate::harness::limiter;

#[tokio::test]
async fn a_denial_is_429_with_a_problem_and_a_wait_rounded_up() {
    let clock = ManualClock::new();
    let limiter = Limiter::builder("2/min").name("api").clock(clock.clone()).build().unwrap();
    let client = behind(Layer::new(limiter)).await;
    assert_eq!(client.statuses(["/", "/"]).await, [200, 200]);

    clock.advance(Duration::from_millis(500));
    let reply = client.get("/").await;
    assert_eq!((reply.status, reply.header("retry-after")), (429, "60".into()));
    let expected = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too Many Requests",
        "status": 429,
        "detail": "rate limit exceeded (rule api: 2/min sliding); retry after 1min",
        "reason": "limited",
        "violated-policies": ["api"],
    });
    assert_eq!(reply.problem(), expected);

    clock.advance(Duration::from_micros(59_499_999));
    assert_eq!(client.get("/").await.header("retry-after"), "1");
}

#[tokio::test]
async fn a_client_that_sleeps_for_retry_after_is_admitted() {
    let obey = async |limits: &str| {
        let clock = ManualClock::new();
        let client = behind(Layer::new(Limiter::builder(limits).clock(clock.clone()).build().unwrap())).await;
        let denial = loop {
            clock.advance(Duration::from_millis(70));
            let reply = client.get("/").await;
            if reply.status == 429 {
                break reply;
            }
        };
        clock.advance(Duration::from_secs(denial.header("retry-after").parse().unwrap()));
        assert_eq!(client.get("/").await.status, 200, "{limits}");
    };
    let limits =
        ["2/1500ms sliding", "2/1500ms fixed", "1/1500ms burst 2", "1/1500ms leaky", "1/s; ban 2500ms"];
    futures::future::join_all(limits.map(obey)).await;
}

#[tokio::test]
async fn denials_that_no_wait_helps_have_no_retry_after() {
    let client = under(
        r#"deny when path == "/admin"
           rule tokens { when path == "/chat"; limit 100/min cost query.tokens }"#,
    )
    .await;
    for (target, status, reason) in [
        ("/admin", 403, "forbidden"),
        ("/chat?tokens=101", 429, "never"),
        ("/chat?tokens=-1", 400, "invalid"),
        ("/chat", 400, "invalid"),
    ] {
        let reply = client.get(target).await;
        assert_eq!((reply.status, reply.header("retry-after")), (status, String::new()), "{target}");
        assert_eq!(reply.problem()["reason"], reason);
    }
}

#[tokio::test]
async fn a_request_can_wait_its_turn_and_a_full_queue_is_503() {
    let clock = ManualClock::new();
    let limiter = Limiter::builder("1/s").clock(clock.clone()).max_waiters(1).build().unwrap();
    let client = behind(Layer::new(limiter).wait_at_most(Duration::from_secs(5))).await;
    let waiter = client.second_request(&clock, "/").await;

    let reply = client.get("/").await;
    assert_eq!((reply.status, reply.header("retry-after")), (503, "1".into()));
    assert_eq!(reply.problem()["reason"], "queue_full");
    clock.advance(Duration::from_secs(1));
    assert_eq!(waiter.await.unwrap().status, 200);
}

#[tokio::test]
async fn the_response_can_be_edited() {
    let layer = Layer::new(limiter("0/min")).on_denied(|denied, head, response| {
        *response.status_mut() = 418.try_into().unwrap();
        super::super::set_body(response, format!("{} at {}", denied.reason(), head.path()));
    });
    let reply = behind(layer).await.get("//tea").await;
    assert_eq!((reply.status, reply.text.as_str()), (418, "never at /tea"));
}

#[tokio::test]
async fn a_key_and_a_cost_can_be_given() {
    let layer = Layer::new(limiter("3/min"))
        .key(|head| head.uri.query().map(str::to_owned))
        .cost(|head| if head.method == "POST" { 3 } else { 1 });
    let lines = ["POST /?a", "/?a", "/?b", "POST /?b", "POST /", "/", "/?127.0.0.1"];
    assert_eq!(behind(layer).await.statuses(lines).await, [200, 429, 200, 429, 200, 429, 200]);
}

#[tokio::test]
async fn forwarding_headers_are_not_believed_by_default_or_from_strangers() {
    let strangers = TrustedProxies::new(["10.0.0.0/8"]).unwrap();
    for layer in [Layer::new(limiter("1/min")), Layer::new(limiter("1/min")).trust(strangers)] {
        let client = behind(layer).await;
        assert_eq!(client.status_with(&[("x-forwarded-for", "192.0.2.1")]).await, 200);
        let claims =
            [("x-forwarded-for", "192.0.2.2"), ("forwarded", "for=192.0.2.2"), ("x-real-ip", "192.0.2.2")];
        assert_eq!(client.status_with(&claims).await, 429);
    }
}

#[tokio::test]
async fn an_ipv6_network_is_one_client_and_a_mapped_address_is_its_ipv4_self() {
    let proxies = TrustedProxies::new(["127.0.0.1"]).unwrap();
    let client = behind(Layer::new(limiter("1/min")).trust(proxies)).await;
    for (address, status) in [
        ("2001:db8::1", 200),
        ("2001:db8::ffff:2", 429),
        ("2001:db8:0:1::1", 200),
        ("::ffff:192.0.2.1", 200),
        ("::ffff:192.0.2.2", 200),
        ("192.0.2.1", 429),
    ] {
        assert_eq!(client.status_with(&[("x-forwarded-for", address)]).await, status, "{address}");
    }
}
