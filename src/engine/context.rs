//! What all rules and stores of one limiter share.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use smol::lock::RwLock;
use throttlex_core::{AnyClock, Clock, EvictionListener, KeyBytes, Micros, Name};

use super::queue::Queues;
use crate::decision::Decision;
use crate::event::Event;
#[cfg(feature = "metrics")]
use crate::telemetry::Observer;

pub(crate) type Hook = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

pub(crate) struct Context {
    pub(crate) name: Name,
    pub(crate) clock: AnyClock,
    pub(crate) queues: Queues,
    /// The bytes that each rule's breakers and adaptive counts may take.
    pub(crate) budget: usize,
    /// Stores in memory hold this weakly, and so report evictions for as long as the limiter lives.
    pub(crate) on_eviction: Arc<EvictionListener>,
    #[cfg(feature = "metrics")]
    pub(crate) observer: Observer,
    hook: Option<Hook>,
    /// Each piece of housekeeping under way holds it for reading.
    chores: Arc<RwLock<()>>,
}

impl Context {
    pub(crate) fn new(
        name: Name,
        clock: AnyClock,
        hook: Option<Hook>,
        max_waiters: usize,
        budget: usize,
    ) -> Self {
        #[cfg(feature = "metrics")]
        let observer = Observer::new(name);
        #[cfg(feature = "metrics")]
        let hook = Some(observer.before(hook));
        let listener = hook.clone();
        let on_eviction = Arc::new(move |keys| {
            // The request that evicted has been charged but has no permit yet, so a panic would leak its slots.
            let tell = || listener.iter().for_each(|hook| hook(&Event::Evicted { keys }));
            let _panicked = std::panic::catch_unwind(AssertUnwindSafe(tell));
        });
        Self {
            name,
            clock,
            queues: Queues::new(max_waiters),
            budget,
            on_eviction,
            #[cfg(feature = "metrics")]
            observer,
            hook,
            chores: Arc::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Micros {
        self.clock.now()
    }

    /// Calls the user's hook, so no lock may be held.
    pub(crate) fn emit(&self, event: Event<'_>) {
        if let Some(hook) = &self.hook {
            hook(&event);
        }
    }

    /// Whether anybody wants to [hear](Self::report) of a decision of this kind.
    #[inline(always)]
    pub(crate) fn wants_report(&self, admitted: bool) -> bool {
        cfg!(feature = "metrics") || (self.hook.is_some() && !admitted)
    }

    /// Tells of the decision that a caller gets. Peeks are not reported.
    pub(crate) fn report(&self, decision: &Decision, key: Option<&KeyBytes>) {
        #[cfg(feature = "metrics")]
        self.observer.decision(decision);
        if self.hook.is_some()
            && decision.reason.is_some()
            && let Err(denied) = &decision.clone().into_result()
        {
            self.emit(Event::Denied { key, denied });
        }
    }

    /// Sees a piece of housekeeping through, whatever becomes of the caller. It is polled once here, so
    /// that a store in memory has applied it, and a remote store queued it, when this returns.
    pub(crate) fn detach(&self, chore: impl Future<Output = ()> + Send + 'static) {
        let under_way = self.chores.try_read_arc();
        let mut chore = Box::pin(async move {
            // This may run in a `Drop`, where a store's panic would abort the process.
            let _panicked = AssertUnwindSafe(chore).catch_unwind().await;
            drop(under_way);
        });
        if chore.as_mut().now_or_never().is_none() {
            self.clock.spawn(chore);
        }
    }

    /// Completes once the housekeeping that is under way is done.
    pub(crate) async fn chores_done(&self) {
        self.chores.write().await;
    }
}
