//! What a policy is told of a request, however that is spelled.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use throttlex::redis::RedisStore;
use throttlex::{Event, ManualClock, PolicyLimiter, Request};
use throttlex_test_support::Redis;

use super::{Layer, behind, under};
use crate::harness::{Plan, policy};

#[tokio::test]
async fn another_spelling_of_a_path_meets_the_same_rule_and_key() {
    let client = under(r#"rule login { when path == "/api/login"; per path; limit 1/min }"#).await;
    assert_eq!(client.get("/api/login").await.status, 200);
    for target in [
        "/api/login?x=1",
        "/api/login/",
        "//api///login//",
        "/api/./login",
        "/x/../api/login",
        "/../api/login",
        "/api/x/%2e%2E/login",
        "/%61pi/logi%6E",
        "/api%2Flogin",
        "/api%5Clogin",
        "/a%2Fb/../api/login",
        "/api//../login",
        "http://elsewhere.example/api/login",
    ] {
        assert_eq!(client.get(target).await.status, 429, "{target}");
    }
    assert_eq!(client.statuses(["/api/logins", "/api/%256cogin", "OPTIONS *"]).await, [200; 3]);
}

#[tokio::test]
async fn normalizing_takes_no_request_out_of_the_rule_of_the_route_that_serves_it() {
    let client = under(
        r#"exempt when path == "/health"
           deny when path starts_with "/admin/"
           rule api { when path starts_with "/api/"; limit 1/min }
           rule export { when path matches "/users/*/export"; limit 1/min }"#,
    )
    .await;
    assert_eq!(client.statuses(["/api/x", "/users/1/export"]).await, [200, 200]);
    let targets = ["/api/../health", "/api/../x", "/api/", "/users/a%2Fb/export", "/users/../export"];
    assert_eq!(client.statuses(targets).await, [429; 5]);
    assert_eq!(client.statuses(["/admin/../health", "/x/../admin/", "/./health"]).await, [403, 403, 200]);

    let reply = client.get("/api/../users/1/export").await;
    assert_eq!(reply.status, 400);
    assert!(reply.problem()["detail"].as_str().unwrap().contains("`path` can be read in several ways"));
}

#[tokio::test]
async fn a_rule_for_an_alias_frees_it_from_no_other() {
    let client = under(
        r#"exempt when path == "/health/"
           rule folder { when path == "/a/"; limit 1/min }
           rule file { when path == "/a"; limit 1/min }
           rule probe { when method == "HEAD" and path == "/b"; limit 2/min }
           rule read { when method == "GET" and path in ["/b", "/c", "/health"]; limit 1/min }"#,
    )
    .await;
    assert_eq!(client.statuses(["/a", "/a/", "/a"]).await, [200, 429, 429]);
    assert_eq!(client.statuses(["HEAD /b", "/b", "HEAD /b", "/health/"]).await, [200, 429, 429, 200]);
    assert_eq!(client.statuses(["HEAD /c", "HEAD /c/", "get /c", "POST /c"]).await, [429, 429, 429, 200]);
}

#[tokio::test]
async fn a_host_is_the_same_in_any_case_and_on_any_port() {
    let client = under(r#"rule shop { when host in ["shop.example", ::1]; limit 0/min }"#).await;
    for host in
        ["shop.example", "SHOP.Example", "shop.example:8080", "shop.example.:", "me@shop.example", "[::1]:80"]
    {
        assert_eq!(client.status_with(&[("host", host)]).await, 429, "{host}");
    }
    assert_eq!(client.status_with(&[("host", "other.example")]).await, 200);
    // actix-web refuses this itself.
    assert!(matches!(
        client.status_with(&[("host", "other.example"), ("host", "shop.example")]).await,
        400 | 429
    ));
    assert_eq!(client.get("http://shop.example/").await.status, 429);
    assert_eq!(client.send("http://other.example/", &[("host", "shop.example")]).await.status, 429);
}

#[tokio::test]
async fn repeating_a_header_gives_no_fresh_key() {
    let client = under("rule keys { per header.X-Api-Key; limit 1/min }").await;
    let with = async |keys: &[&str]| {
        client.status_with(&keys.iter().map(|key| ("x-api-key", *key)).collect::<Vec<_>>()).await
    };
    assert_eq!([with(&["a"]).await, with(&["é"]).await, with(&["a"]).await], [200, 200, 429]);
    assert_eq!([with(&["a", "a"]).await, with(&["a", "c"]).await, with(&["c", "a"]).await], [429, 400, 400]);
    assert_eq!([with(&[]).await, with(&[]).await], [200, 429]);
}

#[tokio::test]
async fn a_query_is_decoded_and_each_of_its_repeated_values_counts() {
    let client = under(
        r#"rule bulk { when method == "GET" and query.format == "csv zip" and query.all == 1; limit 0/min }
           rule rows { when path == "/rows"; limit 100/min cost query.n }"#,
    )
    .await;
    let lines = [
        "/?format=csv+zip&all=1",
        "/?%66ormat=csv%20zip&all=01",
        "/?format=json&format=csv+zip&all=0&all=1",
        "HEAD /?format=csv+zip&format=json&all=0&all=1",
    ];
    assert_eq!(client.statuses(lines).await, [429; 4]);
    assert_eq!(client.statuses(["/?format=json&format=xml&tag=a&tag=b", "/rows?n=1&n=1"]).await, [200; 2]);
    assert_eq!(client.get("/rows?n=1&n=99").await.status, 400);
    let many: String = (0..2_000).map(|value| format!("&format={value}")).collect();
    assert_eq!(client.get(&format!("/?{many}")).await.status, 400);
}

#[tokio::test]
async fn only_the_application_supplies_its_own_attributes() {
    let text = r#"tier pro when plan == "pro"
                  rule api { per user or ip; limit 1/min; tier pro: 2/min }"#;
    let client = under(text).await;
    assert_eq!(client.get("/").await.status, 200);
    let claims = [("user", "mallory"), ("plan", "pro"), ("x-user", "mallory"), ("ip", "192.0.2.1")];
    assert_eq!(client.send("/?user=mallory&plan=pro&ip=192.0.2.1", &claims).await.status, 429);

    let layer = Layer::new(policy(text)).attributes(|head, request| {
        request.with("user", head.uri.query()).with("plan", head.extensions.get::<Plan>().map(|plan| plan.0))
    });
    assert_eq!(behind(layer).await.statuses(["/?a", "/?a", "/?a", "/?b"]).await, [200, 200, 429, 200]);

    let client = under("rule api { when org == \"acme\"; limit 1/min }").await;
    assert_eq!(client.statuses(["/", "/"]).await, [200, 429]);
}

/// The layer supplies no `team`, so its requests fall under `all`.
const BEFORE_RELOAD: &str =
    "rule all { when not has team; limit 1/min }\nrule teams { when has team; per team; limit 1/min }";

#[tokio::test]
async fn a_reloaded_policy_gets_the_attributes_that_it_uses_even_from_waiters() {
    let clock = ManualClock::new();
    let limiter =
        PolicyLimiter::builder(BEFORE_RELOAD.parse().unwrap()).clock(clock.clone()).build().unwrap();
    let client = behind(Layer::new(limiter.clone()).wait_at_most(Duration::from_secs(90))).await;
    let waiter = client.second_request(&clock, "/?team=red").await;

    limiter.reload("rule teams { per query.team; limit 1/h }".parse().unwrap()).unwrap();
    assert_eq!(waiter.await.unwrap().status, 200);
    assert_eq!(client.statuses(["/?team=red", "/?team=blue", "/"]).await, [429, 200, 200]);
}

#[tokio::test]
async fn a_reload_in_the_middle_of_a_request_lets_it_escape_neither_policy() {
    let (old, new) = ("rule all { limit 0/min }", r#"deny when query.team == "red""#);
    let redis = Redis::start();
    let on_redis =
        PolicyLimiter::builder(old.parse().unwrap()).name("shop").store_timeout(Duration::from_secs(60));
    for limiter in [policy(old), on_redis.store(RedisStore::lazy(redis.url()).unwrap()).build().unwrap()] {
        let client = behind(Layer::new(limiter.clone()).cost(move |_| {
            limiter.reload(new.parse().unwrap()).unwrap();
            1
        }))
        .await;
        assert_eq!(client.statuses(["/?team=red"; 2]).await, [429, 403]);
    }
}

#[tokio::test]
async fn a_waiter_keeps_its_deadline_through_a_reload() {
    let clock = ManualClock::new();
    let limiter =
        PolicyLimiter::builder(BEFORE_RELOAD.parse().unwrap()).clock(clock.clone()).build().unwrap();
    let client = behind(Layer::new(limiter.clone()).wait_at_most(Duration::from_secs(90))).await;
    let waiter = client.second_request(&clock, "/?team=red").await;

    clock.advance(Duration::from_secs(50));
    // The key is spent before the reload, which wakes the waiter.
    limiter.check(&Request::new().with("team", "red")).await.unwrap();
    limiter.reload("rule teams { per query.team; limit 1/min }".parse().unwrap()).unwrap();
    let ended = tokio::time::timeout(Duration::from_secs(60), waiter).await;
    assert_eq!(ended.expect("it waits on, past its deadline").unwrap().status, 429);
}

#[tokio::test]
async fn a_waiter_is_read_anew_for_a_reloaded_policy_and_reported_once() {
    let first = r#"rule all { when path starts_with "/"; limit 1/min }"#;
    let raised = r#"rule all { when path starts_with "/"; limit 9/min }"#;
    for (line, target, status, denials) in [
        (r#"deny when path starts_with "/admin""#, "/admin/../x", 403, 1),
        (r#"deny when query.team != "red""#, "/?team=red", 200, 0),
        ("rule teams { per query.team; limit 9/min }", "/?team=red&team=blue", 400, 1),
    ] {
        let (clock, heard) = (ManualClock::new(), Arc::new(AtomicUsize::new(0)));
        let counter = heard.clone();
        let limiter =
            PolicyLimiter::builder(first.parse().unwrap()).clock(clock.clone()).on_event(move |event| {
                counter.fetch_add(matches!(event, Event::Denied { .. }).into(), SeqCst);
            });
        let limiter = limiter.build().unwrap();
        let client = behind(Layer::new(limiter.clone()).wait_at_most(Duration::from_secs(90))).await;
        let waiter = client.second_request(&clock, target).await;

        limiter.reload(format!("{line}\n{raised}").parse().unwrap()).unwrap();
        let reply = waiter.await.unwrap();
        assert_eq!((reply.status, heard.load(SeqCst)), (status, denials), "{line}");
        assert_eq!(reply.text.contains("can be read in several ways"), status == 400, "{line}");
    }
}

#[tokio::test]
async fn the_closure_has_the_last_word_on_the_cost() {
    let layer = Layer::new(policy("rule all { limit 10/min }"))
        .attributes(|head, request| if head.method == "POST" { request.cost(5) } else { request })
        .cost(|_| 2);
    let client = behind(layer).await;
    assert_eq!(client.get("/").await.header("ratelimit"), r#""all";r=8;t=60"#);
    assert_eq!(client.get("POST /").await.header("ratelimit"), r#""all";r=3;t=60"#);
}
