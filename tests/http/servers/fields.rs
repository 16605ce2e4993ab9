//! The header fields, as a structured-fields parser reads them.

use std::time::{Duration, UNIX_EPOCH};

use throttlex::http::Fields;
use throttlex::{Limiter, ManualClock};

use super::{Layer, behind, start, under};
use crate::harness::{HandlerResponse, Reply, handler, limiter};

/// Each item of a list as `name parameter=value ..`.
fn items(reply: &Reply, field: &str) -> Vec<String> {
    let text = reply.header(field);
    let list: sfv::List = sfv::Parser::new(&text).parse().unwrap();
    let spell = |entry: &sfv::ListEntry| {
        let sfv::ListEntry::Item(item) = entry else { panic!("{text} has an inner list") };
        let parameters = item.params.iter().map(|(name, value)| match value.as_integer() {
            Some(integer) => format!(" {}={}", name.as_str(), i64::from(integer)),
            None => format!(" {}={}", name.as_str(), value.as_string().unwrap().as_str()),
        });
        item.bare_item.as_string().unwrap().as_str().to_owned() + &parameters.collect::<String>()
    };
    list.iter().map(spell).collect()
}

#[tokio::test]
async fn every_limit_that_applied_is_an_item() {
    let client = under(
        r#"exempt when path == "/health"
           rule api { limit 10/min, 1000/day fixed, 4 concurrent }
           rule chat { when path == "/chat"; limit 500/h fixed cost query.n }
           rule odd { when path == "/odd"; limit 5/1500ms, 9/month fixed }
           rule trial { limit 7/min; shadow }"#,
    )
    .await;
    let api = ["api:1 q=10 w=60", "api:2 q=1000 w=86400", "api:3 q=4 qu=concurrent-requests"];
    let reply = client.get("/").await;
    assert_eq!(items(&reply, "ratelimit-policy"), api);
    assert_eq!(items(&reply, "ratelimit"), ["api:1 r=9 t=60", "api:2 r=999 t=86400", "api:3 r=3"]);
    assert_eq!(reply.header("x-ratelimit-limit"), "");

    let reply = client.get("/chat?n=120").await;
    assert_eq!(items(&reply, "ratelimit-policy")[3..], ["chat q=500 w=3600 throttlex-cost=query.n"]);
    assert_eq!(items(&reply, "ratelimit")[3..], ["chat r=380 t=3600"]);

    let reply = client.get("/odd").await;
    assert_eq!(items(&reply, "ratelimit-policy")[3..], ["odd:1 q=5", "odd:2 q=9"]);
    assert_eq!(items(&reply, "ratelimit")[3..], ["odd:1 r=4 t=2", "odd:2 r=8 t=2678400"]);

    assert_eq!(items(&client.get("/").await, "ratelimit-policy"), api);
    assert!(!client.get("/health").await.headers.contains_key("ratelimit"));
}

#[tokio::test]
async fn retry_after_is_never_earlier_than_a_reset() {
    let client = behind(Layer::new(limiter("6/min burst 2, 1000/day fixed"))).await;
    assert_eq!(client.statuses(["/", "/"]).await, [200, 200]);
    let reply = client.get("/").await;
    assert_eq!(reply.header("retry-after"), "10");
    assert_eq!(items(&reply, "ratelimit"), ["default:1 r=0 t=10", "default:2 r=998"]);
    assert_eq!(reply.problem()["violated-policies"], serde_json::json!(["default:1"]));
}

#[tokio::test]
async fn any_name_and_count_make_valid_fields() {
    let name = "a\"b\\c\r\nx: é%";
    let limiter = Limiter::builder("1000000000000000/day fixed, 1/min").name(name).clock(ManualClock::new());
    let client = behind(Layer::new(limiter.build().unwrap())).await;
    let escaped = "a%22b%5Cc%0D%0Ax: %C3%A9%25";
    let policies = items(&client.get("/").await, "ratelimit-policy");
    assert_eq!(policies[0], format!("{escaped}:1 q=999999999999999 w=86400"));

    let problem = client.get("/").await.problem();
    assert_eq!(problem["violated-policies"][0], format!("{escaped}:2"));
    assert!(problem["detail"].as_str().unwrap().contains(name));
}

#[tokio::test]
async fn the_fields_follow_a_change_of_limits() {
    let limiter = limiter("5/min");
    let client = behind(Layer::new(limiter.clone())).await;
    assert_eq!(items(&client.get("/").await, "ratelimit-policy"), ["default q=5 w=60"]);
    limiter.set_limits("8/min").unwrap();
    assert_eq!(items(&client.get("/").await, "ratelimit-policy"), ["default q=8 w=60"]);
}

#[tokio::test]
async fn the_older_fields_are_sent_on_request() {
    let x = |reply: &Reply| {
        ["limit", "remaining", "reset"].map(|name| reply.header(&format!("x-ratelimit-{name}")))
    };
    for fields in [Fields::XRateLimit, Fields::Both, Fields::None] {
        let clock = ManualClock::at(UNIX_EPOCH + Duration::from_millis(1_000_000_500));
        let limiter = Limiter::builder("1/min, 100/day").clock(clock).build().unwrap();
        let client = behind(Layer::new(limiter).fields(fields)).await;
        let expected = if fields == Fields::None { ["", "", ""] } else { ["1", "0", "1000061"] };
        for retry_after in ["", "60"] {
            let reply = client.get("/").await;
            assert_eq!(x(&reply), expected);
            assert_eq!(reply.header("retry-after"), retry_after);
            assert_eq!(reply.headers.contains_key("ratelimit"), fields == Fields::Both);
        }
    }
}

#[tokio::test]
async fn two_layers_both_have_their_say() {
    let layer = |name: &str, limits: &str| {
        let limiter = Limiter::builder(limits).name(name).clock(ManualClock::new()).build().unwrap();
        Layer::new(limiter).fields(Fields::Both)
    };
    let hello = || handler(async |_| Ok(HandlerResponse::text(200, "")));
    let reply = start(layer("inner", "2/min"), Some(layer("outer", "9/min")), hello()).await.get("/").await;
    assert_eq!(items(&reply, "ratelimit"), ["inner r=1 t=60", "outer r=8 t=60"]);
    assert_eq!(reply.header("x-ratelimit-remaining"), "1");

    let reply = start(layer("api", "2/min"), Some(layer("api", "9/h")), hello()).await.get("/").await;
    assert_eq!(items(&reply, "ratelimit"), ["api r=1 t=60", "api#2 r=8 t=3600"]);
    assert_eq!(items(&reply, "ratelimit-policy"), ["api q=2 w=60", "api#2 q=9 w=3600"]);
}

#[tokio::test]
async fn t_is_the_time_until_more_is_available() {
    for (limits, expected) in [
        ("100/min bucket", ["r=99 t=1", "r=99 t=1", "r=98 t=1"]),
        ("1/min burst 5", ["r=4 t=60", "r=3 t=40", "r=2 t=40"]),
        ("3/7min burst 3", ["r=2 t=140", "r=1 t=120", "r=0 t=120"]),
        ("5/min fixed", ["r=4 t=60", "r=3 t=40", "r=2 t=40"]),
    ] {
        let clock = ManualClock::new();
        let client = behind(Layer::new(Limiter::builder(limits).clock(clock.clone()).build().unwrap())).await;
        for (pause, expected) in [20, 0, 0].into_iter().zip(expected) {
            assert_eq!(
                items(&client.get("/").await, "ratelimit"),
                [format!("default {expected}")],
                "{limits}"
            );
            clock.advance(Duration::from_secs(pause));
        }
    }
}

#[tokio::test]
async fn a_handlers_denial_is_described_in_the_layers_style() {
    for (fields, draft, x_limit) in [
        (Fields::Draft10, &["default r=0 t=60", "default#2 r=8 t=10"][..], ""),
        (Fields::XRateLimit, &[], "1"),
        (Fields::None, &[], ""),
    ] {
        let own = limiter("1/min");
        own.check(()).await.unwrap();
        let spent = handler(move |_| {
            std::future::ready(own.check(()).blocking().map(|_| HandlerResponse::text(200, "")))
        });
        let reply = start(Layer::new(limiter("9/10s")).fields(fields), None, spent).await.get("/").await;
        assert_eq!((reply.status, reply.header("retry-after")), (429, "60".into()));
        assert_eq!(items(&reply, "ratelimit"), draft);
        assert_eq!(reply.header("x-ratelimit-limit"), x_limit);
    }
}
