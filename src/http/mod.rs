//! Rate limiting for HTTP and gRPC.
//!
//! | To | Use | Feature |
//! |---|---|---|
//! | protect an axum, hyper or tonic server | `RateLimitLayer` | `tower` |
//! | protect an actix-web server | `actix::RateLimit` | `actix` |
//! | protect a server on any other framework | [`Gate`] | `http` |
//! | keep outgoing requests within somebody else's limits | `ClientLayer`, or `ClientMiddleware` | `tower`, or `reqwest` |
//! | read a logged request as a server would | [`RawRequest`] | `http` |
//!
//! The first three are one type, [`GenericGate`], and have the same options.

#[cfg(feature = "actix")]
pub mod actix;
mod admission;
mod admitted;
#[cfg(any(feature = "tower", feature = "reqwest"))]
mod body;
#[cfg(any(feature = "tower", feature = "reqwest"))]
mod client;
mod engine;
mod evaluation;
mod fields;
mod framework;
mod gate;
mod grpc;
mod head;
mod options;
mod path;
mod proxies;
mod raw;
mod readings;
mod refusal;
#[cfg(feature = "tower")]
mod tower;

pub use admission::Admission;
pub use admitted::Admitted;
#[cfg(any(feature = "tower", feature = "reqwest"))]
pub use body::ResponseBody;
#[cfg(feature = "reqwest")]
pub use client::ClientMiddleware;
#[cfg(feature = "tower")]
pub use client::{Client, ClientLayer};
#[cfg(any(feature = "tower", feature = "reqwest"))]
pub use client::{GenericClient, Outgoing, Settlement};
pub use fields::Fields;
pub use framework::{Framework, Headers, Http};
pub use gate::{Gate, GenericGate};
pub use head::Head;
pub use path::normalized as normalized_path;
pub use proxies::{TrustedProxies, parse_address};
pub use raw::{RawRequest, Unreadable};
pub use throttlex_policy::is_http_attribute;
#[cfg(feature = "tower")]
pub use tower::{RateLimit, RateLimitLayer, ResponseFuture};
