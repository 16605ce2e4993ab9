//! How long a permit is held, and what it learns.

use std::io;

use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, mpsc};

use super::{Layer, serve};
use crate::harness::{Call, Client, HandlerResponse, eventually, limiter, policy};

/// `/stream` sends a chunk, and ends once `gate` has a permit for it.
async fn streaming<L: 'static>(layer: Layer<L>) -> (Client, &'static Semaphore) {
    let gate: &Semaphore = Box::leak(Box::new(Semaphore::new(0)));
    let answer = move |call: Call| async move {
        let last = stream::once(async move {
            gate.acquire().await.unwrap().forget();
            Ok("last")
        });
        match call.path.as_str() {
            "/stream" => HandlerResponse::stream(stream::iter([Ok("first")]).chain(last)),
            _ => HandlerResponse::text(200, "hello"),
        }
    };
    (serve(layer, answer).await, gate)
}

#[tokio::test]
async fn a_slot_is_held_until_the_body_ends() {
    let limiter = limiter("9/min");
    let by_key = streaming(Layer::new(limiter.clone())).await;
    limiter.set_limits("1 concurrent").unwrap();
    let limiter = policy("rule all { limit 9/min }");
    let by_policy = streaming(Layer::new(limiter.clone())).await;
    limiter
        .reload("tier t when has path\nrule all { limit 9/min; tier t: 1 concurrent }".parse().unwrap())
        .unwrap();

    let by_own_limits = streaming(
        Layer::new(policy("rule all { limit 9/min }"))
            .attributes(|_, request| request.limits("all", "1 concurrent".parse().unwrap())),
    )
    .await;

    for (client, gate) in [by_key, by_policy, by_own_limits] {
        let response = client.open("/stream", &[]).await;
        let busy = client.get("/").await;
        assert_eq!((busy.status, busy.header("retry-after")), (429, "1".into()));
        assert_eq!(busy.problem()["reason"], "busy");

        gate.add_permits(1);
        assert_eq!(response.collect().await.unwrap().to_bytes(), "firstlast");
        assert_eq!(client.statuses(["/", "HEAD /", "/"]).await, [200; 3]);
    }
}

#[tokio::test]
async fn a_client_that_disconnects_mid_stream_frees_its_slot() {
    let (client, _gate) = streaming(Layer::new(limiter("1 concurrent"))).await;
    let mut response = client.open("/stream", &[]).await;
    assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "first");
    assert_eq!(client.get("/").await.status, 429);
    drop(response);
    eventually("the slot is free", async || client.get("/").await.status == 200).await;
}

#[tokio::test]
async fn a_client_that_leaves_before_the_response_frees_its_slot() {
    let (started, mut starts) = mpsc::unbounded_channel();
    let hang = move |call: Call| {
        started.send(()).unwrap();
        async move {
            if call.path == "/hang" {
                std::future::pending::<()>().await;
            }
            HandlerResponse::text(200, "")
        }
    };
    let client = serve(Layer::new(limiter("1 concurrent")), hang).await;
    let leaver = tokio::spawn(async move { client.get("/hang").await.status });
    starts.recv().await;
    assert_eq!(client.get("/").await.status, 429);
    leaver.abort();
    eventually("the slot is free", async || client.get("/").await.status == 200).await;
}

#[tokio::test]
async fn server_errors_and_broken_bodies_open_a_breaker() {
    let cut = || {
        stream::iter([Ok("first")]).chain(stream::once(async {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            Err(io::Error::other("cut"))
        }))
    };
    for (line, opens) in [
        ("/200", false),
        ("/404", false),
        ("/429", false),
        ("/500", true),
        ("HEAD /504", true),
        ("/cut", true),
        ("/flagged", true),
    ] {
        let layer = Layer::new(limiter("9/min; breaker 100% of 2, open 30s")).with_admission();
        let client = serve(layer, move |call| async move {
            match call.path.as_str() {
                "/cut" => return HandlerResponse::stream(cut()),
                "/flagged" => call.admission().count_as_failure(),
                _ => {}
            }
            HandlerResponse::text(call.number().unwrap_or(200), "text")
        })
        .await;
        for _ in 0..2 {
            let _whole_or_not = client.open(line, &[]).await.collect().await;
        }
        let reply = client.get("/200").await;
        let expected = if opens { (503, "30".into()) } else { (200, String::new()) };
        assert_eq!((reply.status, reply.header("retry-after")), expected, "{line}");
    }
}

#[tokio::test]
async fn successes_count_too() {
    let layer = Layer::new(limiter("9/min; breaker 100% of 2"));
    let client = serve(layer, async |call| HandlerResponse::text(call.number().unwrap(), "")).await;
    let lines = ["/500", "/204", "/500", "/500", "/200"];
    assert_eq!(client.statuses(lines).await, [500, 204, 500, 500, 503]);
}

#[tokio::test]
async fn a_handler_reads_the_decision_and_settles_the_cost() {
    let client = serve(Layer::new(limiter("10/min")).with_admission(), async |call| {
        call.admission().settle(call.number().unwrap().into()).await;
        HandlerResponse::text(200, call.admission().remaining())
    })
    .await;
    for (target, remaining) in [("/0", "9"), ("/7", "9"), ("/3", "2")] {
        assert_eq!(client.get(target).await.text, remaining);
    }
    assert_eq!(client.get("/0").await.status, 429);
}

#[tokio::test]
async fn a_kept_admission_keeps_the_slot_and_its_cost_is_applied_at_the_end() {
    let (keep, mut kept) = mpsc::unbounded_channel();
    let client = serve(Layer::new(limiter("10/min, 1 concurrent")).with_admission(), move |call| {
        keep.send(call.admission().clone()).unwrap();
        async { HandlerResponse::text(200, "") }
    })
    .await;
    assert_eq!(client.statuses(["/", "/"]).await, [200, 429]);
    kept.recv().await.unwrap().set_cost(6);
    assert_eq!(client.get("/").await.header("ratelimit"), r#""default:1";r=3;t=60, "default:2";r=0"#);
}
