//! The gate, the tower layers and the actix-web middleware, over real sockets.

mod client;
mod example;
mod fleet;
mod gate;
mod grpc;
mod harness;
mod nginx;
mod on_actix;
mod on_axum;
mod properties;
mod readiness;
