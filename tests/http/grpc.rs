//! A tonic server and client.

use std::convert::Infallible;

use axum::body::Body;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use throttlex::http::RateLimitLayer;
use tonic::Code;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::{Layer, ServiceExt, service_fn};

use crate::harness::{eventually, limiter, listen, policy};

async fn under(text: &str) -> HealthClient<Channel> {
    let ((listener, client), (reporter, health)) = (listen().await, tonic_health::server::health_reporter());
    let mut server = Server::builder().layer(RateLimitLayer::new(policy(text)));
    let serving = server.add_service(health).serve_with_incoming(TcpIncoming::from(listener));
    tokio::spawn(async move { (serving.await, reporter).0 });
    HealthClient::new(Endpoint::new(format!("http://{}", client.server)).unwrap().connect().await.unwrap())
}

#[tokio::test]
async fn a_denial_is_a_status_with_advice() {
    let mut client =
        under(r#"rule checks { when path ends_with "/Check" and ip == 127.0.0.1; limit 1/min }"#).await;
    let reply = client.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(reply.metadata().get("ratelimit").unwrap(), r#""checks";r=0;t=60"#);

    let status = client.check(HealthCheckRequest::default()).await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert_eq!(status.message(), "rate limit exceeded (rule checks: 1/min sliding); retry after 1min");
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "60000");
}

#[tokio::test]
async fn each_refusal_has_its_code() {
    for (text, code) in [
        (r#"deny when host == 127.0.0.1"#, Code::PermissionDenied),
        ("rule tokens { limit 9/min cost header.tokens }", Code::InvalidArgument),
        ("rule routes { per route; limit 9/min }", Code::Internal),
    ] {
        let status = under(text).await.check(HealthCheckRequest::default()).await.unwrap_err();
        assert_eq!(status.code(), code);
        assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "-1");
    }
}

#[tokio::test]
async fn a_stream_holds_its_slot_until_it_is_cancelled() {
    let mut client = under("rule watches { per ip; limit 1 concurrent }").await;
    let stream = client.watch(HealthCheckRequest::default()).await.unwrap();
    let second = client.watch(HealthCheckRequest::default()).await;
    assert_eq!(second.unwrap_err().code(), Code::ResourceExhausted);
    drop(stream);
    eventually("the slot is free", async || client.watch(HealthCheckRequest::default()).await.is_ok()).await;
}

#[tokio::test]
async fn a_status_that_blames_the_server_is_a_failure_in_the_head_or_the_trailers() {
    for (code, opens) in [(Code::Ok, false), (Code::NotFound, false), (Code::Internal, true)] {
        for in_trailers in [false, true] {
            let answer = service_fn(move |_| async move {
                let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), (code as i32).into())]);
                let mut response = Response::new(Body::empty());
                if in_trailers {
                    *response.body_mut() =
                        Body::new(Body::from("reply").with_trailers(async { Some(Ok(status)) }));
                } else {
                    *response.headers_mut() = status;
                }
                Ok::<_, Infallible>(response)
            });
            let service =
                RateLimitLayer::new(limiter("9/min; breaker 100% of 1")).key(|_| Some(())).layer(answer);
            let call =
                || Request::post("/").header("content-type", "application/grpc+proto").body(()).unwrap();
            service.clone().oneshot(call()).await.unwrap().collect().await.unwrap();
            let next = service.oneshot(call()).await.unwrap();
            assert_eq!(next.headers().get("grpc-status").is_some_and(|code| code == "14"), opens, "{code}");
        }
    }
}
