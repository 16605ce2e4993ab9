//! `examples/axum_server.rs`.

use std::fs;

use tempfile::TempDir;
use throttlex_test_support::{Port, Redis};
use tokio::net::TcpStream;

use crate::harness::{Client, eventually};

#[allow(dead_code, reason = "its `main`")]
#[path = "../../examples/axum_server.rs"]
mod axum_server;

#[tokio::test]
async fn it_limits_any_path_reloads_and_serves_metrics() {
    let (folder, port, redis) = (TempDir::new().unwrap(), Port::free(), Redis::start());
    let (file, client) = (folder.path().join("api.throttle"), Client::of(port.number()));
    fs::write(&file, "rule api { per ip; limit 2/h }\nstore default { timeout 60s }").unwrap();
    let (policy, address) = (file.to_str().unwrap(), client.server.to_string());
    let arguments = [policy, &address, "--redis", &redis.url(), "--trust", "127.0.0.0/8"].map(String::from);
    tokio::spawn(async { axum_server::serve(arguments.into_iter()).await.unwrap() });
    eventually("it listens", async || TcpStream::connect(client.server).await.is_ok()).await;

    assert_eq!(client.statuses(["/", "POST /any/path", "/"]).await, [200, 200, 429]);
    assert_eq!(client.status_with(&[("x-forwarded-for", "192.0.2.1")]).await, 200);
    assert!(redis.run::<u64>(&["DBSIZE"]) >= 2);
    let metrics = client.get("/metrics").await.text;
    for (outcome, count) in [("allowed", 3), ("limited", 1)] {
        let labels = format!(r#"limiter="axum_server",rule="api",outcome="{outcome}""#);
        assert!(metrics.contains(&format!("throttlex_decisions_total{{{labels}}} {count}\n")), "{metrics}");
    }

    fs::write(&file, "deny when has ip").unwrap();
    eventually("it reloads", async || client.get("/").await.status == 403).await;
}

#[tokio::test]
async fn it_names_what_is_wrong_with_its_arguments() {
    for (line, cause) in
        [("", "usage"), ("a b --redis", "usage"), ("a b --fast", "usage"), ("none b", "none")]
    {
        let error = axum_server::serve(line.split_whitespace().map(String::from)).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{line}: {error}");
    }
}
