//! A response's body, which holds the permit while it lasts.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::{Admission, grpc};

pin_project! {
    /// The body of a response that has passed through a layer. It holds the request's permit until it ends,
    /// fails or is dropped.
    pub struct ResponseBody<B> {
        // `None` in a refusal.
        #[pin]
        inner: Option<B>,
        admission: Option<Admission>,
        refusal: Option<Box<Bytes>>,
    }
}

impl<B: Body> ResponseBody<B> {
    /// Hands the permit to the body, and notes the outcome as far as the head tells it.
    #[inline(always)]
    pub(super) fn wrap(response: Response<B>, admission: Option<Admission>) -> Response<Self> {
        let admission = admission.filter(|admission| {
            let body = response.body();
            if response.status().is_server_error() || grpc::has_failed(response.headers()) {
                admission.count_as_failure();
            } else if body.is_end_stream() || body.size_hint().exact().is_some() {
                // It may never be polled, as after HEAD. A stream has gone well only once it has ended.
                admission.count_as_success();
            }
            !body.is_end_stream()
        });
        response.map(|body| Self { inner: Some(body), admission, refusal: None })
    }

    pub(super) fn refused(text: Bytes) -> Self {
        Self { inner: None, admission: None, refusal: (!text.is_empty()).then(|| text.into()) }
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(mut inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(this.refusal.take().map(|text| Ok(Frame::data(*text))));
        };
        if this.admission.is_none() {
            return inner.poll_frame(cx);
        }
        let frame = ready!(inner.as_mut().poll_frame(cx));
        let failed = match &frame {
            Some(Ok(frame)) if frame.is_data() && !inner.is_end_stream() => None,
            Some(Ok(frame)) => Some(frame.trailers_ref().is_some_and(grpc::has_failed)),
            Some(Err(_)) => Some(true),
            None => Some(false),
        };
        if let Some(failed) = failed
            && let Some(admission) = this.admission.take()
        {
            if failed { admission.count_as_failure() } else { admission.count_as_success() }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.refusal.is_none(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let refusal = || SizeHint::with_exact(self.refusal.as_ref().map_or(0, |text| text.len() as u64));
        self.inner.as_ref().map_or_else(refusal, B::size_hint)
    }
}

/// An empty body, which middleware such as CORS needs for its own responses.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self { inner: None, admission: None, refusal: None }
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").field("admission", &self.admission).finish_non_exhaustive()
    }
}
