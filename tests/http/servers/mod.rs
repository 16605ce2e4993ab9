//! What holds on every server. `on_axum` and `on_actix` each include these tests, and supply `Layer` and `start`.

mod attributes;
mod denials;
mod fields;
mod handlers;
mod permits;
mod spellings;

use super::{Layer, start};
use crate::harness::{Call, Client, Handler, HandlerResponse, handler, policy};

/// Answers any path behind `layer`.
pub async fn behind<L: 'static>(layer: Layer<L>) -> Client {
    serve(layer, |_| async { HandlerResponse::text(200, "hello") }).await
}

pub async fn under(text: &str) -> Client {
    behind(Layer::new(policy(text))).await
}

pub async fn serve<L: 'static, F>(
    layer: Layer<L>,
    answer: impl Fn(Call) -> F + Send + Sync + 'static,
) -> Client
where
    F: Future<Output = HandlerResponse> + Send + 'static,
{
    let answer: Handler = handler(move |call| futures::FutureExt::map(answer(call), Ok));
    start(layer, None, answer).await
}
