//! Rules that handlers check by name, and rules that count by the response's status.

use std::time::Duration;

use futures::future::join_all;
use throttlex::http::TrustedProxies;
use throttlex::redis::RedisStore;
use throttlex::{PolicyLimiter, Request};
use throttlex_test_support::Redis;
use tokio::sync::Semaphore;

use super::{Layer, start};
use crate::harness::{Client, HandlerResponse, eventually, handler, limiter, policy};

const LOGIN: &str = include_str!("../../../examples/policies/login.throttle");

/// Checks the rules that the policy leaves to handlers. A request says in its query what would be in its body:
/// `NAME` or `NAME&right`. Passwords are checked once `checks` has a permit.
async fn login_server(limiter: PolicyLimiter, checks: usize) -> (Client, &'static Semaphore) {
    let checks: &Semaphore = Box::leak(Box::new(Semaphore::new(checks)));
    let answer = handler(move |call| async move {
        let (name, is_right) =
            call.query.strip_suffix("&right").map_or((&*call.query, false), |name| (name, true));
        let rules =
            if call.path == "/login" { &["login_by_pair", "login_by_name"][..] } else { &["reset_by_name"] };
        for rule in rules {
            call.admission().check(rule, Request::new().with("username", name)).await?;
        }
        drop(checks.acquire().await);
        Ok(HandlerResponse::text(if is_right { 200 } else { 401 }, ""))
    });
    let layer = Layer::new(limiter).with_admission().trust(TrustedProxies::new(["127.0.0.1"]).unwrap());
    (start(layer, None, answer).await, checks)
}

fn in_memory_and_on(redis: &Redis) -> [PolicyLimiter; 2] {
    let builder =
        PolicyLimiter::builder(LOGIN.parse().unwrap()).name("shop").store_timeout(Duration::from_secs(60));
    [policy(LOGIN), builder.store(RedisStore::lazy(redis.url()).unwrap()).build().unwrap()]
}

async fn post(client: Client, host: u8, target: &str) -> (u16, String) {
    let reply =
        client.send(&format!("POST {target}"), &[("x-forwarded-for", &format!("192.0.2.{host}"))]).await;
    let cause =
        |problem: serde_json::Value| format!("{} {}", problem["reason"], problem["violated-policies"]);
    (reply.status, if reply.status == 429 { cause(reply.problem()).replace('"', "") } else { String::new() })
}

/// Sends 30 logins at once, of which the limit by address admits 20, and gives the statuses of those.
async fn rush(client: Client, checks: &Semaphore, password: &'static str) -> Vec<u16> {
    let send =
        |user| tokio::spawn(async move { post(client, 1, &format!("/login?u{user}{password}")).await });
    let logins: Vec<_> = (0..30).map(send).collect();
    eventually("ten are refused", async || logins.iter().filter(|login| login.is_finished()).count() == 10)
        .await;
    checks.add_permits(1);
    let replies = join_all(logins).await.into_iter().map(Result::unwrap);
    replies.filter(|(_, cause)| cause != "limited [login_by_address]").map(|(status, _)| status).collect()
}

#[tokio::test]
async fn correct_logins_are_given_back_and_ban_nobody() {
    let redis = Redis::start();
    for limiter in in_memory_and_on(&redis) {
        let (client, checks) = login_server(limiter, 0).await;
        assert_eq!(rush(client, checks, "&right").await, [200; 20]);
        for _ in 0..25 {
            assert_eq!(post(client, 1, "/login?ada&right").await.0, 200);
        }
    }
}

#[tokio::test]
async fn guesses_in_parallel_cannot_outrun_the_limit_and_then_lead_to_a_ban() {
    let redis = Redis::start();
    for limiter in in_memory_and_on(&redis) {
        let (client, checks) = login_server(limiter.clone(), 0).await;
        assert_eq!(rush(client, checks, "").await, [401; 20]);
        for _ in 0..2 {
            assert_eq!(post(client, 1, "/login?ada&right").await, (429, "banned [login_by_address]".into()));
        }
        assert_eq!(post(client, 2, "/login?ada&right").await.0, 200);

        // A reset forgets the failures too.
        limiter
            .rule("login_by_address")
            .unwrap()
            .reset(&Request::new().with("ip", "192.0.2.1"))
            .await
            .unwrap();
        checks.forget_permits(1);
        assert_eq!(rush(client, checks, "&right").await, [200; 20]);
    }
}

#[tokio::test]
async fn a_guess_that_is_cut_off_counts() {
    let limiter = policy(LOGIN);
    let (client, _checks) = login_server(limiter.clone(), 0).await;
    let attempt = Request::new().with("method", "POST").with("path", "/login").with("ip", "192.0.2.1");
    let send = |user| tokio::spawn(async move { post(client, 1, &format!("/login?u{user}&right")).await });
    let logins: Vec<_> = (0..20).map(send).collect();
    eventually("all are admitted", async || limiter.peek(&attempt).await.is_err()).await;
    logins.iter().for_each(|login| login.abort());
    eventually("it is banned", async || post(client, 1, "/login?ada").await.1.starts_with("banned")).await;
}

#[tokio::test]
async fn a_name_in_the_body_is_limited_and_unrelated_users_are_not() {
    let (client, _) = login_server(policy(LOGIN), 1).await;
    for name in ["ada", "ADA", "Ada", "ada", "aDa"] {
        assert_eq!(post(client, 1, &format!("/login?{name}")).await.0, 401);
    }
    assert_eq!(post(client, 1, "/login?ada&right").await, (429, "limited [login_by_pair]".into()));
    assert_eq!(
        [post(client, 2, "/login?ada&right").await.0, post(client, 1, "/login?bob&right").await.0],
        [200; 2]
    );

    for (host, name, status) in [(1, "ada", 200), (2, "bob", 200), (3, "eve", 200), (4, "ada", 429)] {
        assert_eq!(post(client, host, &format!("/password-reset?{name}&right")).await.0, status, "{name}");
    }
}

#[tokio::test]
async fn the_fields_show_what_the_handler_has_charged_and_what_was_given_back() {
    let (client, _) = login_server(policy(LOGIN), 1).await;
    let fields = r#""login_by_address";r=19;t=3600, "login_by_pair";r=4;t=900, "login_by_name";r=49;t=3600"#;
    assert_eq!(client.get("POST /login?ada").await.header("ratelimit"), fields);
    assert_eq!(client.get("POST /login?ada&right").await.header("ratelimit"), fields);

    for (limits, fields) in
        [("100/min", "r=70;t=60"), ("100/h bucket", "r=70;t=36"), ("100/min cost 2", "r=98;t=60")]
    {
        let settle = handler(async |call| {
            call.admission().settle(30).await;
            Ok(HandlerResponse::text(200, ""))
        });
        let client = start(Layer::new(limiter(limits)).cost(|_| 10).with_admission(), None, settle).await;
        assert_eq!(client.get("/").await.header("ratelimit"), format!(r#""default";{fields}"#));
    }
}

#[tokio::test]
async fn a_named_rule_sees_the_layers_attributes_and_holds_its_slot_for_the_response() {
    let text = r#"exempt when path == "/health"
                  deny when model == "secret"
                  tier acme when org == "acme"
                  rule chat { when has model; per ip, model; limit 1/min; tier acme: 10/min, 1 concurrent }"#;
    let chat = handler(async |call| {
        let request = || Request::new().with("model", &call.query).cost(2);
        let held = call.admission().acquire("chat", request()).await?;
        held.settle(3).await;
        drop(held);
        let again = call.admission().check("chat", request()).await.map_err(|denied| denied.reason());
        Ok(HandlerResponse::text(200, format!("{} {:?}", call.admission().ip().unwrap(), again.err())))
    });
    let client = start(Layer::new(policy(text)).with_admission(), None, chat).await;
    for remaining in [7, 4] {
        let reply = client.get("/?small").await;
        assert_eq!(reply.text, "127.0.0.1 Some(Busy)");
        assert_eq!(reply.header("ratelimit"), format!(r#""chat:1";r={remaining};t=60, "chat:2";r=0"#));
    }
    assert_eq!(client.get("/health?small").await.text, "127.0.0.1 None");
    assert_eq!(client.get("/?secret").await.status, 403);
}

#[tokio::test]
async fn a_rule_that_does_not_exist_is_the_programs_mistake() {
    let check = || {
        handler(async |call| {
            call.admission().check("nope", Request::new()).await.map(|_| HandlerResponse::text(200, ""))
        })
    };
    let by_policy =
        start(Layer::new(policy("rule api { limit 9/min }")).with_admission(), None, check()).await;
    let by_key = start(Layer::new(limiter("9/min")).with_admission(), None, check()).await;
    for client in [by_policy, by_key] {
        let reply = client.get("/").await;
        assert!(reply.status == 500 && reply.text.contains("unknown rule"), "{}", reply.text);
    }
}
