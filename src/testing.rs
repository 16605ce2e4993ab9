//! Testing functions that have [`#[throttle]`](crate::throttle), with no sleeping and no shared state.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use throttlex_core::Clock;

use crate::macro_support::Registry;

/// Set for good by the first scope, so that a program with none never looks at the thread's.
static IN_USE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The scope of the future that this thread is polling.
    static CURRENT: RefCell<Option<Arc<Registry>>> = const { RefCell::new(None) };
}

/// Gives the annotated functions that `future` calls fresh state in memory, on `clock`.
///
/// A `store` option is not evaluated, and functions with one `name` still share their limits. Functions with
/// `limiter` or `policy` keep using that. An inner scope hides an outer one. A task that the future spawns
/// is outside the scope unless it [inherits](inherit) it.
///
/// ```
/// use std::time::Duration;
/// use throttlex::{Denied, ManualClock, testing, throttle};
///
/// #[throttle("1/hour", reject)]
/// async fn report() -> Result<(), Denied> {
///     Ok(())
/// }
///
/// let clock = ManualClock::new();
/// futures::executor::block_on(testing::scope(clock.clone(), async {
///     assert!(report().await.is_ok());
///     assert!(report().await.is_err());
///     clock.advance(Duration::from_secs(3600));
///     assert!(report().await.is_ok());
/// }));
/// ```
pub fn scope<F: IntoFuture>(clock: impl Clock, future: F) -> Scoped<F::IntoFuture> {
    Scoped { registry: Some(Arc::new(Registry::new(clock))), future: future.into_future() }
}

/// Keeps `future` in the [`scope`] where this is called, wherever it is then spawned. Outside any scope it
/// changes nothing.
pub fn inherit<F: IntoFuture>(future: F) -> Scoped<F::IntoFuture> {
    Scoped { registry: current(), future: future.into_future() }
}

pin_project! {
    /// The future of [`scope`] and [`inherit`].
    #[must_use = "a future does nothing until it is awaited"]
    pub struct Scoped<F> {
        registry: Option<Arc<Registry>>,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _entered = this.registry.clone().map(|registry| {
            // Only this thread has to see it, so no ordering is needed.
            IN_USE.store(true, Relaxed);
            Entered { outer: CURRENT.replace(Some(registry)) }
        });
        this.future.poll(cx)
    }
}

impl<F> std::fmt::Debug for Scoped<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scoped").finish_non_exhaustive()
    }
}

/// Restores the outer scope, after a panic too.
struct Entered {
    outer: Option<Arc<Registry>>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.outer.take());
    }
}

#[inline(always)]
pub(crate) fn is_in_use() -> bool {
    IN_USE.load(Relaxed)
}

pub(crate) fn current() -> Option<Arc<Registry>> {
    // A thread that is ending has no scope.
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}
