//! The tower layers, over real sockets.

mod attributes;
mod client;
mod denials;
#[cfg(feature = "metrics")]
mod example;
mod fields;
mod fleet;
mod grpc;
mod harness;
mod nginx;
mod permits;
mod readiness;
