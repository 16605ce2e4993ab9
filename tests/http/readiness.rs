//! tower's contract for `poll_ready`. `ConcurrencyLimit` reserves its slot there, and panics if it is called
//! without one.

use std::convert::Infallible;
use std::time::Duration;

use futures::FutureExt;
use http::{Request, Response};
use throttlex::http::{ClientLayer, RateLimitLayer};
use throttlex::{Limiter, ManualClock};
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::harness::limiter;

fn one_at_a_time() -> ConcurrencyLimit<BoxCloneService<Request<()>, Response<String>, Infallible>> {
    ConcurrencyLimit::new(BoxCloneService::new(service_fn(async |_| Ok(Response::default()))), 1)
}

fn to(host: &str) -> Request<()> {
    Request::get(format!("http://{host}/")).body(()).unwrap()
}

fn by_host(limiter: Limiter) -> RateLimitLayer<Limiter> {
    RateLimitLayer::new(limiter).key(|head| head.uri.host().map(str::to_owned))
}

#[tokio::test]
async fn back_pressure_passes_through_and_a_denial_gives_up_its_reservation() {
    let mut first = by_host(limiter("0/min")).layer(one_at_a_time());
    let mut second = first.clone();
    first.ready().await.unwrap();
    assert!(second.ready().now_or_never().is_none());
    assert_eq!(first.call(to("a")).await.unwrap().status(), 429);
    assert!(second.ready().now_or_never().is_some());
}

#[tokio::test]
async fn a_waiter_holds_up_no_other_key_and_asks_again_before_it_calls() {
    async fn play<S: Service<Request<()>> + Clone>(wrap: impl Fn(Limiter) -> S) {
        let clock = ManualClock::new();
        let service = wrap(Limiter::builder("1/s").clock(clock.clone()).build().unwrap());
        let passes_at_once =
            |host| service.clone().oneshot(to(host)).now_or_never().is_some_and(|ok| ok.is_ok());
        assert!(passes_at_once("a"));
        let mut waiter = Box::pin(service.clone().oneshot(to("a")));
        assert!(futures::poll!(&mut waiter).is_pending());
        assert!(passes_at_once("b"));

        let mut rival = service.clone();
        assert!(rival.ready().await.is_ok());
        clock.advance(Duration::from_secs(1));
        assert!(futures::poll!(&mut waiter).is_pending());
        drop(rival);
        assert!(waiter.await.is_ok());
    }
    play(|limiter| by_host(limiter).wait_at_most(Duration::from_secs(5)).layer(one_at_a_time())).await;
    play(|limiter| ClientLayer::new(limiter).layer(one_at_a_time())).await;
}

#[tokio::test]
async fn an_error_of_the_inner_service_is_passed_on_and_counts_as_a_failure() {
    let broken = service_fn(async |_| Err::<Response<String>, _>("broken"));
    let service = by_host(limiter("9/min; breaker 100% of 1")).layer(broken);
    assert_eq!(service.clone().oneshot(to("a")).await.unwrap_err(), "broken");
    assert_eq!(service.oneshot(to("a")).await.unwrap().status(), 503);
}
