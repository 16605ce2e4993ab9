//! A server that enforces a policy file, reloads it when it changes, and shows what it does at `/metrics`.
//!
//! ```sh
//! cargo run --example axum_server --features tower,watch,metrics,redis -- \
//!     examples/policies/saas.throttle 127.0.0.1:3000 [--redis URL] [--trust CIDR]
//! ```

use std::error::Error;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use axum::{Router, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;
use throttlex::http::{RateLimitLayer, TrustedProxies};
use throttlex::redis::RedisStore;
use throttlex::{Event, Policy, PolicyLimiter};
use tokio::net::TcpListener;

const USAGE: &str = "usage: axum_server POLICY ADDR [--redis URL] [--trust CIDR]...";

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = serve(std::env::args().skip(1)).await else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

/// Serves until interrupted.
pub async fn serve(mut arguments: impl Iterator<Item = String>) -> Result<(), Box<dyn Error + Send + Sync>> {
    let (mut operands, mut redis, mut proxies) = (Vec::new(), None, Vec::new());
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--redis" => redis = Some(arguments.next().ok_or(USAGE)?),
            "--trust" => proxies.push(arguments.next().ok_or(USAGE)?),
            option if option.starts_with('-') => return Err(USAGE.into()),
            _ => operands.push(argument),
        }
    }
    let [policy, address] = operands.as_slice() else { return Err(USAGE.into()) };

    let mut builder = PolicyLimiter::builder(Policy::from_file(policy)?).name("axum_server").on_event(log);
    if let Some(url) = redis {
        builder = builder.store(RedisStore::lazy(url)?);
    }
    let limiter = builder.build()?;
    let _watcher = limiter.watch(policy)?;
    let layer = RateLimitLayer::new(limiter.clone()).trust(TrustedProxies::new(proxies)?);

    let metrics = PrometheusBuilder::new().install_recorder()?;
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });

    // A layer wraps only what comes before it, so scrapes are never limited.
    let app = Router::new()
        .fallback(async || "hello\n")
        .layer(layer)
        .route("/metrics", get(async move || metrics.render()));

    let listener =
        TcpListener::bind(address).await.map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
        .with_graceful_shutdown(async { tokio::signal::ctrl_c().await.unwrap_or_default() })
        .await?;
    limiter.shutdown().await;
    Ok(())
}

fn log(event: &Event<'_>) {
    match event {
        Event::Reloaded => eprintln!("reloaded the policy"),
        Event::ReloadFailed { error } => eprintln!("kept the old policy:\n{error}"),
        Event::StoreError { error, .. } => eprintln!("{error}"),
        Event::StoreBreaker { state, .. } => eprintln!("the store's breaker is {state}"),
        _ => {}
    }
}
