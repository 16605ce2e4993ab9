//! Background loops that last as long as their owner.

use futures::FutureExt;
use futures::future::{AbortHandle, abortable};
use throttlex_core::Clock;

use crate::engine::Context;

/// A background loop that ends when this is dropped.
pub(super) struct Routine(AbortHandle);

impl Routine {
    pub(super) fn spawn(context: &Context, routine: impl Future<Output = ()> + Send + 'static) -> Self {
        let (routine, handle) = abortable(routine);
        context.clock.spawn(routine.map(drop).boxed());
        Self(handle)
    }
}

impl Drop for Routine {
    fn drop(&mut self) {
        self.0.abort();
    }
}
