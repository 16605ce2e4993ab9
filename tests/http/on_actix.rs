//! The middleware for actix-web.

#[allow(clippy::duplicate_mod, reason = "the same tests run on both servers")]
#[path = "servers/mod.rs"]
pub mod servers;

use actix_web::dev::Service;
use actix_web::error::ErrorUnauthorized;
use actix_web::middleware::{Condition, NormalizePath};
use actix_web::web::{self, Bytes};
use actix_web::{App, HttpMessage, HttpRequest, HttpResponse, HttpServer, test};
use futures::TryStreamExt;
use throttlex::http::Admission;
use throttlex::http::actix::RateLimit;
use throttlex::{Denied, throttle};

use crate::harness::{Call, Client, Handler, HandlerResponse, Plan, limiter, listen, policy};

type Layer<L> = RateLimit<L>;

/// Serves what the closure makes. The type of an `App` is too long to name.
macro_rules! serve {
    ($app:expr) => {{
        let (listener, client) = listen().await;
        let server = HttpServer::new($app).workers(2).disable_signals().h1_allow_half_closed(false);
        tokio::spawn(server.listen(listener.into_std().unwrap()).unwrap().run());
        client
    }};
}

async fn start<L: 'static>(inner: Layer<L>, outer: Option<Layer<L>>, handler: Handler) -> Client {
    let answer = move |request: HttpRequest, admission: Option<Admission>| {
        let answer =
            handler(Call { path: request.path().into(), query: request.query_string().into(), admission });
        async move {
            Ok::<_, Denied>(match answer.await? {
                HandlerResponse::Text(status, text) => {
                    HttpResponse::build(status.try_into().unwrap()).body(text)
                }
                HandlerResponse::Stream(chunks) => HttpResponse::Ok().streaming(chunks.map_ok(Bytes::from)),
            })
        }
    };
    serve!(move || {
        App::new()
            .default_service(web::to(answer.clone()))
            .wrap(inner.clone())
            .wrap(Condition::new(outer.is_some(), outer.as_ref().unwrap_or(&inner).clone()))
            .wrap_fn(|request, inner| {
                request.extensions_mut().insert(Plan("pro"));
                request.extensions_mut().insert(throttlex::Request::new().with("org", "acme"));
                inner.call(request)
            })
    })
}

fn set_body(response: &mut HttpResponse<Bytes>, text: String) {
    *response = std::mem::replace(response, HttpResponse::Ok().message_body(Bytes::new()).unwrap())
        .set_body(text.into());
}

#[tokio::test]
async fn every_spelling_that_reaches_a_route_is_counted_under_it() {
    let limit = Layer::new(policy(r#"rule route { when route == "/api/users/{id}"; limit 1/min }"#));
    let client = serve!(move || {
        let api = web::scope("/api").route("/users/{id}", web::to(async || ""));
        App::new().service(api).wrap(NormalizePath::trim()).wrap(limit.clone())
    });
    let lines =
        ["/api/users/1", "/api/users/2", "/%61pi/users/3", "/api/users/a%2Fb", "//api/users/4/", "/api/none"];
    assert_eq!(client.statuses(lines).await, [200, 429, 429, 429, 429, 404]);
}

#[tokio::test]
async fn a_scope_is_limited_by_its_whole_path() {
    let limit = Layer::new(policy(r#"rule items { when path == "/api/items"; limit 1/min }"#));
    let client = serve!(move || {
        App::new().service(web::scope("/api").route("/items", web::to(async || "")).wrap(limit.clone()))
    });
    assert_eq!(client.statuses(["/api/items", "/api/items", "/%61pi/items"]).await, [200, 429, 429]);
}

#[tokio::test]
async fn an_error_of_inner_middleware_gets_the_fields_and_is_no_failure() {
    let limit = Layer::new(limiter("9/min; breaker 100% of 1"));
    let client = serve!(move || {
        let refuse = || async { Err::<actix_web::dev::ServiceResponse, _>(ErrorUnauthorized("who?")) };
        App::new().wrap_fn(move |_, _| refuse()).wrap(limit.clone())
    });
    for fields in [r#""default";r=8;t=60"#, r#""default";r=7;t=60"#] {
        let reply = client.get("/").await;
        assert_eq!((reply.status, reply.header("ratelimit")), (401, fields.into()));
    }
}

#[tokio::test]
async fn a_throttled_handler_answers_as_the_middleware_does() {
    #[throttle("1/hour", reject)]
    async fn search() -> Result<&'static str, Denied> {
        Ok("found")
    }
    serve!(|| App::new().route("/", web::to(search))).assert_one_search_an_hour().await;
}

#[tokio::test]
async fn what_the_program_has_not_supplied_is_named() {
    let app = App::new().default_service(web::to(async |_: Admission| "")).wrap(Layer::new(limiter("9/min")));
    let (app, get) = (test::init_service(app).await, test::TestRequest::get);
    for (request, cause) in
        [(get(), "peer_addr"), (get().peer_addr(([192, 0, 2, 1], 80).into()), "with_admission()")]
    {
        let response = test::call_service(&app, request.to_request()).await;
        assert_eq!(response.status(), 500);
        assert!(str::from_utf8(&test::read_body(response).await).unwrap().contains(cause));
    }
}
