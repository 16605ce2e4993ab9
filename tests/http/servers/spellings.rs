//! Requests that a client could spell so as to escape a limit.

use throttlex::PolicyLimiter;
use throttlex::http::TrustedProxies;

use super::{Layer, behind, under};
use crate::harness::{limiter, policy};

#[tokio::test]
async fn head_is_subject_to_the_rules_and_tiers_of_get() {
    for text in [
        r#"tier download when method == "GET" and path == "/export"
           rule api { per ip; limit 100/min; tier download: 2/hour }"#,
        r#"rule export { when method == "GET" and path == "/export"; per ip; limit 2/hour }
           rule writes { when method != "GET"; per ip; limit 100/min }"#,
    ] {
        let lines = ["/export", "/export", "/export", "HEAD /export", "HEAD /export/", "HEAD /other"];
        assert_eq!(under(text).await.statuses(lines).await, [200, 200, 429, 429, 429, 200], "{text}");
    }
}

#[tokio::test]
async fn deny_extends_to_aliases_and_exempt_does_not() {
    let client = under(
        r#"deny when method == "GET" and path == "/export" and ip not in [10.0.0.0/8]
           exempt when method == "GET" and path == "/health"
           rule api { per ip; limit 1/min }"#,
    )
    .await;
    assert_eq!(client.statuses(["HEAD /export", "/export/", "HEAD /export/"]).await, [403; 3]);
    assert_eq!(
        client.statuses(["/health/", "/health/", "HEAD /health", "/health"]).await,
        [200, 429, 429, 200]
    );
}

#[tokio::test]
async fn a_deny_line_can_make_an_exception_of_a_final_slash_or_of_head() {
    for spared in [
        r#"path != "/a/""#,
        r#"path not in ["/a/", "/c"]"#,
        r#"not path starts_with "/a/""#,
        r#"not (has ip and path matches "/a/")"#,
        r#"lower(path) != "/a/""#,
    ] {
        let client = under(&format!("deny when {spared}")).await;
        let lines = ["/a/", "HEAD /a/", "/%61/", "/a", "/b/", "/b/../a/"];
        assert_eq!(client.statuses(lines).await, [200, 200, 200, 403, 403, 403], "{spared}");
    }
    let client = under(r#"deny when method != "HEAD""#).await;
    assert_eq!(client.statuses(["HEAD /", "HEAD /a/", "GET /"]).await, [200, 200, 403]);

    // The exception is from that one test. Other lines and the rules still see the alias.
    let client = under(
        r#"deny when not path ends_with "/"
           deny when path == "/admin"
           rule login { when path == "/login"; limit 1/min }"#,
    )
    .await;
    assert_eq!(client.statuses(["/admin/", "/login/", "/login/", "/other/"]).await, [403, 200, 429, 200]);
}

#[tokio::test]
async fn a_trailing_slash_does_not_lead_into_a_catch_all() {
    let client = under(
        r#"rule login { when path == "/login"; per ip; limit 2/hour }
           rule rest  { when path != "/login"; per ip; limit 100/min }"#,
    )
    .await;
    let lines = ["POST /login", "POST /login", "POST /login", "POST /login/", "POST /%6cogin//", "/other/"];
    assert_eq!(client.statuses(lines).await, [200, 200, 429, 429, 429, 200]);
}

#[tokio::test]
async fn a_bearer_token_is_one_key_however_it_is_written() {
    let client = under("rule api { per bearer; limit 2/hour }").await;
    for (line, status) in [
        ("Bearer k1", 200),
        ("Bearer k1", 200),
        ("Bearer k1", 429),
        ("bearer k1", 429),
        ("Bearer  k1", 429),
        ("BEARER\tk1", 429),
        ("Bearer K1", 200),
        ("Basic k1", 200),
    ] {
        assert_eq!(client.status_with(&[("authorization", line)]).await, status, "{line}");
    }
}

#[tokio::test]
async fn a_subnet_is_one_client() {
    let proxies = TrustedProxies::new(["127.0.0.1"]).unwrap();
    let client =
        behind(Layer::new(policy("rule api { per subnet(ip, 24, 56); limit 2/min }")).trust(proxies)).await;
    for (address, status) in [
        ("2001:db8:0:1::1", 200),
        ("2001:db8:0:2::1", 200),
        ("2001:db8:0:3::1", 429),
        ("2001:db8:0:4::1", 429),
        ("2001:db8:0:5::1", 429),
        ("2001:db8:0:100::1", 200),
        ("192.0.2.1", 200),
        ("64:ff9b::192.0.2.2", 200),
        ("192.0.2.255", 429),
        ("192.0.3.1", 200),
    ] {
        assert_eq!(client.status_with(&[("x-forwarded-for", address)]).await, status, "{address}");
    }
}

#[tokio::test]
async fn clients_behind_nat64_6to4_and_teredo_are_keyed_by_their_ipv4_address() {
    let proxies = TrustedProxies::new(["127.0.0.1"]).unwrap();
    let text = "exempt when ip in [10.0.0.0/8]\nrule api { per ip; limit 1/min }";
    let by_policy = behind(Layer::new(policy(text)).trust(proxies.clone())).await;
    for client in [by_policy, behind(Layer::new(limiter("1/min")).trust(proxies)).await] {
        let from = async |address: &str| client.status_with(&[("x-forwarded-for", address)]).await;
        for host in 1..=5 {
            assert_eq!(from(&format!("64:ff9b::198.51.100.{host}")).await, 200);
        }
        for address in ["198.51.100.1", "2002:c633:6402:7::1", "2001:0:4136:e378:8000:63bf:39cc:9bfc"] {
            assert_eq!(from(address).await, 429, "{address}");
        }
        // Such an address proves less than the one that it holds, so it earns no exemption.
        assert_eq!([from("2002:a00:1::1").await, from("2002:a00:1:1::1").await], [200, 429]);
    }
}

#[tokio::test]
async fn a_missing_key_falls_back_to_the_address_and_no_value_can_pose_as_that() {
    let proxies = TrustedProxies::new(["127.0.0.1"]).unwrap();
    let client =
        behind(Layer::new(policy("rule api { per header.x-api-key; limit 1/min }")).trust(proxies)).await;
    assert_eq!(client.status_with(&[("x-api-key", "192.0.2.1")]).await, 200);
    for (address, status) in [("192.0.2.1", 200), ("192.0.2.2", 200), ("192.0.2.1", 429)] {
        assert_eq!(client.send("OPTIONS /", &[("x-forwarded-for", address)]).await.status, status);
    }
}

#[tokio::test]
async fn an_empty_key_is_counted_by_address_as_a_missing_one_is() {
    let proxies = || TrustedProxies::new(["127.0.0.1"]).unwrap();
    let by_policy =
        |key| Layer::new(policy(&format!("rule api {{ per {key}; limit 1/min }}"))).trust(proxies());
    let by_key = || Layer::new(limiter("1/min")).trust(proxies());
    for client in [
        behind(by_policy("header.x-api-key")).await,
        behind(by_policy("lower(header.x-api-key) or ip")).await,
        behind(by_key().key(|head| Some(head.headers.get("x-api-key")?.as_bytes().to_vec()))).await,
        behind(by_key().key(|head| Some(head.headers.get("x-api-key")?.to_str().ok()?.to_owned()))).await,
    ] {
        for address in ["192.0.2.1", "192.0.2.2"] {
            assert_eq!(client.status_with(&[("x-forwarded-for", address), ("x-api-key", "")]).await, 200);
            assert_eq!(client.status_with(&[("x-forwarded-for", address)]).await, 429);
        }
    }
    // A condition still sees it.
    let client = under(r#"deny when has header.x-debug and header.x-debug == """#).await;
    assert_eq!(client.status_with(&[("x-debug", "")]).await, 403);
}

#[tokio::test]
async fn a_number_in_quotes_is_compared_by_its_spelling() {
    let client = under(
        r#"tier old when query.version == "1.1"
           rule a { when query.phone starts_with "+1"; per query.phone; limit 5/min; tier old: 1/min }"#,
    )
    .await;
    for (version, count) in [("1.10", 5), ("1.1", 1)] {
        let reply = client.get(&format!("/?phone=%2B1555&version={version}")).await;
        assert_eq!(reply.header("ratelimit-policy"), format!(r#""a";q={count};w=60"#));
    }
}

#[tokio::test]
async fn the_first_line_that_holds_for_an_alias_decides() {
    let (deny, exempt) = (r#"deny when method == "GET""#, r#"exempt when method == "HEAD""#);
    assert_eq!(under(&format!("{deny}\n{exempt}")).await.get("HEAD /").await.status, 403);
    assert_eq!(under(&format!("{exempt}\n{deny}")).await.get("HEAD /").await.status, 200);
}

#[tokio::test]
async fn a_request_past_a_bound_is_refused_and_not_charged() {
    let client = under(
        r#"rule api { when path matches "/**/x/**" or query.a == 1 or has header.x-note; limit 1/min }"#,
    )
    .await;
    let (long, values) =
        ("/x".repeat(15_000), (1..=64).map(|value| format!("&a={value}")).collect::<String>());
    for (target, status, cause) in [
        (format!("{long}?{values}"), 414, "`path` is too long"),
        (format!("/?{values}&a=65"), 400, "`query.a` has too many values"),
        (format!("/?a=1{}", "&b".repeat(1_000)), 400, "more than 1000 parameters"),
    ] {
        let reply = client.get(&target).await;
        assert_eq!(reply.status, status);
        assert!(reply.problem()["detail"].as_str().unwrap().contains(cause), "{}", reply.text);
    }
    assert_eq!(client.status_with(&[("x-note", &"n".repeat(66_000))]).await, 431);
    assert_eq!(client.statuses([&long, &format!("/?{values}")]).await, [200, 429]);
}

#[tokio::test]
async fn declared_attributes_need_not_list_the_gates_own() {
    let build = |key: &str| {
        let text =
            format!(r#"rule api {{ when path == "/" and has header.host; per {key} or ip; limit 1/min }}"#);
        PolicyLimiter::builder(text.parse().unwrap()).attributes(["user"]).build()
    };
    assert_eq!(behind(Layer::new(build("user").unwrap())).await.statuses(["/", "/"]).await, [200, 429]);
    assert!(build("usr").unwrap_err().to_string().contains("unknown attribute `usr`"));
}
