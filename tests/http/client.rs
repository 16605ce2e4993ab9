//! The clients for outgoing requests.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use axum::Router;
use futures::future::Either;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::TokioExecutor;
use throttlex::http::{
    ClientLayer, ClientMiddleware, Fields, Outgoing, RateLimitLayer, ResponseBody, Settlement,
};
use throttlex::{BreakerState, Denied, Limiter, ManualClock, Reason};
use tower::{Layer, ServiceExt};

use crate::harness::{Client, eventually, limiter, serve};

type Headers<'a> = &'a [(&'a str, &'a str)];
type CallResult = Result<Response<ResponseBody<Incoming>>, Box<dyn Error + Send + Sync>>;

/// Answers with the status and headers that the request names.
async fn upstream() -> Client {
    let echo = async |asked: HeaderMap| {
        let status = asked.get("status").map_or(StatusCode::OK, |code| code.as_bytes().try_into().unwrap());
        (status, asked, "text")
    };
    serve(Router::new().fallback(echo)).await
}

fn send(
    layer: &ClientLayer,
    to: Client,
    headers: &[(&str, &str)],
) -> impl Future<Output = CallResult> + use<> {
    send_as(layer, to, headers, Outgoing::new())
}

fn send_as(
    layer: &ClientLayer,
    to: Client,
    headers: &[(&str, &str)],
    outgoing: Outgoing,
) -> impl Future<Output = CallResult> + use<> {
    let request = Request::get(format!("http://{}/", to.server)).extension(outgoing);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
    layer.layer(client).oneshot(request.body(String::new()).unwrap())
}

fn denial(answer: CallResult) -> Option<Denied> {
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

/// What is left of each limit, with `tokens` as a cost of 0.
async fn left(limiter: &Limiter) -> Vec<u64> {
    let peek = limiter.peek(()).cost(0).cost_of("tokens", 0).cost_of("input_tokens", 0).await;
    let limits = peek.as_ref().map_or_else(Denied::limits, |allowed| allowed.limits());
    limits.iter().map(|limit| limit.remaining()).collect()
}

#[tokio::test]
async fn each_vendors_headers_lower_what_is_left() {
    let upstream = upstream().await;
    let date = ("date", "Fri, 01 Jan 2021 00:00:00 GMT");
    let untouched = [99, 8_900, 8_900];
    let cases: &[(Headers<'_>, [u64; 3])] = &[
        (&[("ratelimit", r#""burst";r=50;t=30, "daily";r=7;t=60"#)], [7, 8_900, 8_900]),
        (&[("ratelimit", "limit=100, remaining=8, reset=30")], [8, 8_900, 8_900]),
        (&[("ratelimit-remaining", "9"), ("ratelimit-reset", "30")], [9, 8_900, 8_900]),
        (&[("x-ratelimit-remaining", "10"), ("x-ratelimit-reset", "1609459230"), date], [10, 8_900, 8_900]),
        (
            &[("x-ratelimit-remaining-requests", "11"), ("x-ratelimit-remaining-tokens", "1234")],
            [11, 1_234, 8_900],
        ),
        (&[("anthropic-ratelimit-requests-remaining", "12")], [12, 8_900, 8_900]),
        (&[("anthropic-ratelimit-input-tokens-remaining", "2000")], [99, 8_900, 2_499]),
        (&[("x-ratelimit-remaining", "5000")], untouched),
        (&[("x-ratelimit-remaining", "-1"), ("x-ratelimit-remaining-tokens", "many")], untouched),
        (&[("ratelimit", r#""a";r=-1, "b";r=, ("#)], untouched),
        (
            &[("ratelimit", r#""a";r=1"#), ("ratelimit-policy", r#""a";q=4;qu="concurrent-requests""#)],
            untouched,
        ),
        (&[("x-ratelimit-remaining", "1"), ("age", "40")], untouched),
        (&[("x-ratelimit-remaining", "1"), ("x-ratelimit-reset", "1609459100"), date], untouched),
    ];
    for (headers, expected) in cases {
        for follows in [true, false] {
            let limiter = limiter("100/min, 9k/min cost tokens, 9k/min cost input_tokens");
            let outgoing = Outgoing::new().key(()).cost_of("tokens", 100).cost_of("input_tokens", 100);
            let layer = ClientLayer::new(limiter.clone()).follow_headers(follows);
            send_as(&layer, upstream, headers, outgoing).await.unwrap();
            assert_eq!(left(&limiter).await, if follows { *expected } else { untouched }, "{headers:?}");
        }
    }
}

#[tokio::test]
async fn requests_that_are_left_say_nothing_of_a_cost_in_tokens() {
    let limiter = limiter("9k/min");
    let layer = ClientLayer::new(limiter.clone()).key(|_| ()).cost(|_| 500);
    send(&layer, upstream().await, &[("x-ratelimit-remaining-requests", "11")]).await.unwrap();
    assert_eq!(left(&limiter).await, [8_500]);
}

#[tokio::test]
async fn a_spent_quota_holds_requests_until_its_reset_and_no_longer_than_the_longest_block() {
    let upstream = upstream().await;
    let huge = "9".repeat(400);
    for (reset, held_ms) in [
        ("7", 7_000),
        ("1m30.5s", 90_500),
        ("250ms", 250),
        ("1609459245", 45_000),
        ("1609459245500", 45_500),
        ("2021-01-01T01:00:20+01:00", 20_000),
        ("6h0m0s", 300_000),
        (&huge, 300_000),
    ] {
        let clock = ManualClock::new();
        let limiter = Limiter::builder("1000/day").clock(clock.clone()).build().unwrap();
        let layer = ClientLayer::new(limiter).wait_at_most(Duration::ZERO);
        let date = ("date", "Fri, 01 Jan 2021 00:00:00 GMT");
        send(&layer, upstream, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", reset), date])
            .await
            .unwrap();
        clock.advance(Duration::from_millis(held_ms - 1));
        assert!(denial(send(&layer, upstream, &[]).await).is_some(), "{reset}");
        clock.advance(Duration::from_millis(1));
        for _ in 0..3 {
            assert_eq!(denial(send(&layer, upstream, &[]).await), None, "{reset}");
        }
    }
}

#[tokio::test]
async fn a_waiter_that_a_header_holds_back_goes_on_at_the_reset() {
    let (clock, upstream) = (ManualClock::new(), upstream().await);
    let layer = ClientLayer::new(Limiter::builder("1000/day").clock(clock.clone()).build().unwrap());
    send(&layer, upstream, &[("ratelimit", r#""a";r=0;t=20"#)]).await.unwrap();
    let mut waiter = std::pin::pin!(send(&layer, upstream, &[]));
    assert!(futures::poll!(&mut waiter).is_pending());
    clock.advance(Duration::from_secs(20));
    assert_eq!(waiter.await.unwrap().status(), 200);
}

#[tokio::test]
async fn grpc_pushback_blocks_and_counts_as_a_failure_in_the_head_or_the_trailers() {
    let status = HeaderMap::from_iter(
        [("grpc-status", "8"), ("grpc-retry-pushback-ms", "2500")]
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())),
    );
    for in_trailers in [false, true] {
        let limiter = limiter("9/s; breaker 100% of 1, open 1s");
        let status = status.clone();
        let service = tower::service_fn(move |_: Request<()>| {
            let trailers = in_trailers.then(|| Ok::<_, Infallible>(Frame::<Bytes>::trailers(status.clone())));
            let mut response = Response::new(StreamBody::new(futures::stream::iter(trailers)));
            if !in_trailers {
                *response.headers_mut() = status.clone();
            }
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let client = ClientLayer::new(limiter.clone()).key(|_| ()).layer(service);
        client.oneshot(Request::new(())).await.unwrap().into_body().collect().await.unwrap();
        let denied = limiter.peek(()).await.unwrap_err();
        assert_eq!(
            (denied.reason(), denied.retry_after()),
            (Reason::Banned, Some(Duration::from_millis(2_500)))
        );
        assert_eq!(limiter.health(()).breaker(), Some(BreakerState::Open));
    }
}

#[tokio::test]
async fn our_own_grpc_server_is_not_asked_again_after_its_pushback() {
    let server = RateLimitLayer::new(limiter("1/hour")).key(|_| Some(()));
    let upstream = serve(Router::new().fallback(async || "").layer(server.fields(Fields::None))).await;
    let layer = ClientLayer::new(limiter("100/s")).wait_at_most(Duration::ZERO);
    let mut sent = 0;
    for _ in 0..50 {
        sent += u32::from(send(&layer, upstream, &[("content-type", "application/grpc")]).await.is_ok());
    }
    assert_eq!(sent, 2);
}

fn reqwest_client(middleware: ClientMiddleware) -> reqwest_middleware::ClientWithMiddleware {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    reqwest_middleware::ClientBuilder::new(client).with(middleware).build()
}

#[tokio::test]
async fn reqwest_holds_a_slot_until_the_body_is_read_and_settles_after_that() {
    let (limiter, url) =
        (limiter("9k/min cost tokens, 1 concurrent"), format!("http://{}/a?b", upstream().await.server));
    let client = reqwest_client(ClientMiddleware::new(limiter.clone()).wait_at_most(Duration::ZERO));
    let send = || client.get(&url).with_extension(Outgoing::new().key(()).cost_of("tokens", 4_000)).send();
    let response = send().await.unwrap();
    assert_eq!((response.url().as_str(), response.content_length()), (&*url, Some(4)));
    let Err(reqwest_middleware::Error::Middleware(error)) = send().await else { panic!("it was sent") };
    assert_eq!(error.downcast_ref::<Denied>().unwrap().reason(), Reason::Busy);

    let settlement = Settlement::of(response.extensions());
    assert_eq!(response.text().await.unwrap(), "text");
    assert_eq!(left(&limiter).await, [5_000, 1]);
    settlement.settle_of("tokens", 500).await;
    assert_eq!(left(&limiter).await, [8_500, 1]);
    settlement.set_cost_of("tokens", 700);
    drop(settlement);
    assert_eq!(left(&limiter).await, [8_300, 1]);
}

#[tokio::test]
async fn reqwest_sends_the_higher_priority_first_and_obeys_the_vendor() {
    let (clock, url) = (ManualClock::new(), format!("http://{}/", upstream().await.server));
    let limiter = Limiter::builder("1/s").clock(clock.clone()).build().unwrap();
    let client = reqwest_client(ClientMiddleware::new(limiter.clone()).key(|_| ()));
    let send =
        |priority| Box::pin(client.get(&url).with_extension(Outgoing::new().priority(priority)).send());
    client.get(&url).header("status", "429").header("retry-after", "20").send().await.unwrap();
    assert_eq!(limiter.peek(()).await.unwrap_err().retry_after(), Some(Duration::from_secs(20)));

    let (mut batch, mut urgent) = (send(0), send(1));
    assert!(futures::poll!(&mut batch).is_pending() && futures::poll!(&mut urgent).is_pending());
    clock.advance(Duration::from_secs(20));
    assert!(matches!(futures::future::select(batch, urgent).await, Either::Right((Ok(_), _))));
}
