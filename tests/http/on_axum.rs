//! The tower layer, under axum and hyper.

#[path = "servers/mod.rs"]
pub mod servers;

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};
use http::{Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use throttlex::http::{Admission, RateLimitLayer};
use throttlex::{Denied, throttle};
use tower::{Layer as _, ServiceExt, service_fn};

use crate::harness::{Call, Client, Handler, HandlerResponse, Plan, limiter, listen, policy, serve};

type Layer<L> = RateLimitLayer<L>;

async fn start<L: 'static>(inner: Layer<L>, outer: Option<Layer<L>>, handler: Handler) -> Client {
    let answer = async move |uri: Uri, admission: Result<Admission, _>| {
        Ok::<_, Denied>(
            match handler(Call {
                path: uri.path().into(),
                query: uri.query().unwrap_or_default().into(),
                admission: admission.ok(),
            })
            .await?
            {
                HandlerResponse::Text(status, text) => {
                    (StatusCode::from_u16(status).unwrap(), text).into_response()
                }
                HandlerResponse::Stream(chunks) => Body::from_stream(chunks).into_response(),
            },
        )
    };
    let app = outer.into_iter().fold(Router::new().fallback(answer).layer(inner), Router::layer);
    serve(app.layer(Extension(Plan("pro"))).layer(Extension(throttlex::Request::new().with("org", "acme"))))
        .await
}

fn set_body(response: &mut Response<Bytes>, text: String) {
    *response.body_mut() = text.into();
}

#[tokio::test]
async fn nested_routers_show_the_whole_path_and_route() {
    let text = r#"rule path { when path == "/api/v1/ping"; limit 1/min }
                  rule route { when route == "/api/v1/users/{id}"; limit 1/min }"#;
    let routes = || Router::new().route("/ping", get(async || "")).route("/users/{id}", get(async || ""));
    let layer = || RateLimitLayer::new(policy(text));
    for app in [
        Router::new().nest("/api", Router::new().nest("/v1", routes().layer(layer()))),
        Router::new().nest("/api", Router::new().nest("/v1", routes())).layer(layer()),
        Router::new().nest_service("/api/v1", routes().layer(layer())),
    ] {
        let lines = ["/api/v1/ping", "/api/v1/ping", "/api/v1/users/1", "/api/v1/users/2", "/api/v1/none"];
        assert_eq!(serve(app).await.statuses(lines).await, [200, 429, 200, 429, 404]);
    }

    let outside = layer().layer(routes()).oneshot(Request::new(String::new())).await.unwrap();
    assert_eq!(outside.status(), 500);
}

#[tokio::test]
async fn a_server_that_supplies_no_address_is_told_so_if_one_is_needed() {
    let hello = || Router::new().fallback(async || "hello");
    let by_policy = |text| RateLimitLayer::new(policy(text));
    for (app, status) in [
        (hello().layer(RateLimitLayer::new(limiter("9/min"))), 500),
        (hello().layer(by_policy("rule all { per ip; limit 9/min }")), 500),
        (hello().layer(by_policy("rule all { per path; limit 9/min }")), 200),
        (hello().layer(RateLimitLayer::new(limiter("9/min")).key(|_| Some(()))), 200),
        (hello().layer(RateLimitLayer::new(limiter("9/min")).peer(|_| "192.0.2.1".parse().ok())), 200),
    ] {
        let (listener, client) = listen().await;
        tokio::spawn(axum::serve(listener, app).into_future());
        let reply = client.get("/").await;
        assert_eq!(reply.status, status);
        assert_eq!(reply.text.contains("into_make_service_with_connect_info"), status == 500);
    }
}

#[tokio::test]
async fn hyper_tells_the_service_of_each_peer() {
    let (listener, client) = listen().await;
    let hello = service_fn(async |_| Ok::<_, Infallible>(Response::new(String::from("hello"))));
    let service = RateLimitLayer::new(limiter("1/min")).layer(hello);
    tokio::spawn(async move {
        while let Ok((stream, peer)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone().with_peer(peer.ip()));
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
            );
        }
    });
    assert_eq!(client.statuses(["/", "/"]).await, [200, 429]);
}

#[tokio::test]
async fn a_mocked_peer_serves_in_tests() {
    let peer = axum::extract::connect_info::MockConnectInfo(std::net::SocketAddr::from(([192, 0, 2, 1], 80)));
    let app =
        Router::new().fallback(async || "hello").layer(RateLimitLayer::new(limiter("1/min"))).layer(peer);
    for status in [200, 429] {
        assert_eq!(app.clone().oneshot(Request::new(Body::empty())).await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn a_throttled_handler_answers_as_the_layer_does() {
    #[throttle("1/hour", reject)]
    async fn search() -> Result<&'static str, Denied> {
        Ok("found")
    }
    serve(Router::new().route("/", get(search))).await.assert_one_search_an_hour().await;
}

#[tokio::test]
async fn a_handler_that_gets_no_admission_is_told_why() {
    let app = Router::new().fallback(async |_: Admission| "").layer(Layer::new(limiter("4 concurrent")));
    let reply = serve(app).await.get("/").await;
    assert!(reply.status == 500 && reply.text.contains("with_admission()"), "{}", reply.text);
}
