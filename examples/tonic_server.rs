//! A gRPC server behind a policy, and a client that runs into it and then obeys its advice.
//!
//! ```sh
//! cargo run --example tonic_server --features tonic
//! ```

use std::error::Error;
use std::time::Duration;

use throttlex::PolicyLimiter;
use throttlex::http::RateLimitLayer;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

/// A method's path is `/package.Service/Method`, and metadata are headers.
const POLICY: &str = r#"
rule checks  { when path == "/grpc.health.v1.Health/Check"; per ip; limit 3/s }
rule watches { when path == "/grpc.health.v1.Health/Watch"; per ip; limit 2 concurrent }
"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let address = incoming.local_addr()?;
    let (_reporter, health) = tonic_health::server::health_reporter();
    let server = Server::builder()
        .layer(RateLimitLayer::new(PolicyLimiter::new(POLICY.parse()?)?))
        .add_service(health)
        .serve_with_incoming(incoming);
    tokio::spawn(server);

    let mut client = HealthClient::new(Endpoint::new(format!("http://{address}"))?.connect().await?);
    for _ in 0..5 {
        match client.check(HealthCheckRequest::default()).await {
            Ok(reply) => println!("ok: {:?}", reply.metadata().get("ratelimit")),
            Err(status) => {
                println!("{:?}: {}", status.code(), status.message());
                let pushback = status.metadata().get("grpc-retry-pushback-ms").ok_or("no advice")?;
                tokio::time::sleep(Duration::from_millis(pushback.to_str()?.parse()?)).await;
            }
        }
    }
    Ok(())
}
