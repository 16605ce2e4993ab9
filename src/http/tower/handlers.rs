//! What axum's handlers take and return.

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;

use crate::Denied;
use crate::http::admission::NO_ADMISSION;
use crate::http::{Admission, Http, refusal};

impl<S: Sync> FromRequestParts<S> for Admission {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(parts: &mut Parts, _state: &S) -> Result<Self, Self::Rejection> {
        parts.extensions.get().cloned().ok_or((StatusCode::INTERNAL_SERVER_ERROR, NO_ADMISSION))
    }
}

/// Answers with the status, header fields and body that the layer would.
impl IntoResponse for Denied {
    fn into_response(self) -> Response {
        refusal::from_handler::<Http>(&self).map(Body::from)
    }
}
