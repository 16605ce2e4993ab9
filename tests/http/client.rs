//! The layer for outgoing requests.

use std::error::Error;
use std::time::Duration;

use axum::Router;
use axum::response::AppendHeaders;
use http::{HeaderMap, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioExecutor;
use throttlex::http::{ClientLayer, ResponseBody};
use throttlex::{Denied, Limiter, ManualClock, Reason};
use tower::{Layer, ServiceExt};

use crate::harness::{Client, eventually, limiter, serve};

type Answer = Result<Response<ResponseBody<Incoming>>, Box<dyn Error + Send + Sync>>;

/// Answers with the status and headers that the request names.
async fn upstream() -> Client {
    let echo = async |asked: HeaderMap| {
        let status = asked.get("status").map_or(StatusCode::OK, |code| code.as_bytes().try_into().unwrap());
        let echoed = ["retry-after", "date"].map(|name| Some((name, asked.get(name)?.clone())));
        (status, AppendHeaders(echoed.into_iter().flatten()), "text")
    };
    serve(Router::new().fallback(echo)).await
}

fn send(layer: &ClientLayer, to: Client, headers: &[(&str, &str)]) -> impl Future<Output = Answer> + use<> {
    let request = Request::get(format!("http://{}/", to.server));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
    layer.layer(client).oneshot(request.body(String::new()).unwrap())
}

fn denial(answer: Answer) -> Option<Denied> {
    answer.err().map(|error| *error.downcast().unwrap())
}

#[tokio::test]
async fn requests_wait_their_turn_for_each_upstream_and_wait_out_a_block() {
    let (clock, one, other) = (ManualClock::new(), upstream().await, upstream().await);
    let layer = ClientLayer::new(Limiter::builder("1/s").clock(clock.clone()).build().unwrap());
    send(&layer, one, &[]).await.unwrap();
    let second = tokio::spawn(send(&layer, one, &[("status", "429"), ("retry-after", "20")]));
    eventually("it waits", async || clock.next_wake() == Some(Duration::from_secs(1))).await;
    send(&layer, other, &[]).await.unwrap();
    clock.advance(Duration::from_secs(1));
    assert_eq!(second.await.unwrap().unwrap().status(), 429);

    let third = tokio::spawn(send(&layer, one, &[]));
    eventually("it waits", async || clock.next_wake() == Some(Duration::from_secs(20))).await;
    clock.advance(Duration::from_secs(20));
    assert_eq!(third.await.unwrap().unwrap().status(), 200);
}

#[tokio::test]
async fn retry_after_is_obeyed_within_reason() {
    let (upstream, huge) = (upstream().await, "9".repeat(400));
    // The limiter's clock is at the start of 2026, and the upstream's at the start of 2021.
    let date = "Fri, 01 Jan 2021 00:00:00 GMT";
    for (status, retry_after, blocked_ms) in [
        ("429", "7", Some(7_000)),
        ("503", "1.5", Some(1_500)),
        ("429", "Fri, 01 Jan 2021 00:01:30 GMT", Some(90_000)),
        ("429", "1767225600", Some(300_000)),
        ("429", &huge, Some(300_000)),
        ("429", "Fri, 31 Dec 9999 23:59:59 GMT", Some(300_000)),
        ("429", "Thu, 01 Jan 1970 00:00:00 GMT", None),
        ("429", "0", None),
        ("429", "-5", None),
        ("429", "inf", None),
        ("429", "1.2.3", None),
        ("429", "", None),
        ("500", "7", None),
        ("202", "7", None),
    ] {
        let layer = ClientLayer::new(limiter("9/s")).wait_at_most(Duration::ZERO);
        let asked = [("status", status), ("retry-after", retry_after), ("date", date)];
        assert_eq!(send(&layer, upstream, &asked).await.unwrap().status().as_str(), status);
        let wait = denial(send(&layer, upstream, &[]).await).and_then(|denied| denied.retry_after());
        assert_eq!(wait, blocked_ms.map(Duration::from_millis), "{status} {retry_after}");
    }
}

#[tokio::test]
async fn the_key_the_cost_and_the_longest_block_can_be_set() {
    let limiter = limiter("10/min");
    let layer =
        ClientLayer::new(limiter.clone()).key(|_| "vendor").cost(|_| 4).block_at_most(Duration::from_secs(3));
    send(&layer, upstream().await, &[("status", "429"), ("retry-after", "60")]).await.unwrap();
    assert_eq!(limiter.peek("vendor").await.unwrap_err().retry_after(), Some(Duration::from_secs(3)));
    limiter.unblock("vendor").await.unwrap();
    assert_eq!(limiter.check("vendor").await.unwrap().remaining(), 5);
}

#[tokio::test]
async fn a_slot_is_held_by_the_body_and_pushback_opens_a_breaker() {
    let upstream = upstream().await;
    let layer = ClientLayer::new(limiter("1 concurrent; breaker 100% of 2")).wait_at_most(Duration::ZERO);
    let unread = send(&layer, upstream, &[("status", "429")]).await.unwrap();
    assert_eq!(denial(send(&layer, upstream, &[]).await).unwrap().reason(), Reason::Busy);
    drop(unread);
    send(&layer, upstream, &[("status", "502")]).await.unwrap();
    assert_eq!(denial(send(&layer, upstream, &[]).await).unwrap().reason(), Reason::BreakerOpen);
}
