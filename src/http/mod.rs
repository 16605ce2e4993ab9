//! [tower](https://docs.rs/tower) middleware for HTTP and gRPC.
//!
//! [`RateLimitLayer`] protects an axum, hyper or tonic server. [`ClientLayer`] keeps outgoing requests within
//! somebody else's limits.
//!
//! ```no_run
//! use std::net::SocketAddr;
//!
//! use axum::{Router, routing::get};
//! use throttlex::{Limiter, http::RateLimitLayer};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let app = Router::new()
//!     .route("/", get(async || "hello"))
//!     .layer(RateLimitLayer::new(Limiter::new("100/min")?));
//!
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
//! axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
//! # Ok(()) }
//! ```

mod admission;
mod attributes;
mod body;
mod client;
mod fields;
mod gate;
mod grant;
mod grpc;
mod head;
mod layer;
mod path;
mod proxies;
mod readings;
mod refusal;
mod service;
mod waiter;

pub use admission::Admission;
pub use body::ResponseBody;
pub use client::{Client, ClientLayer};
pub use fields::Fields;
pub use head::Head;
pub use layer::RateLimitLayer;
pub use path::normalized as normalized_path;
pub use proxies::TrustedProxies;
pub use service::{RateLimit, ResponseFuture};
