//! What every part of one limiter uses: its clock, its event hook and its background tasks.

use std::convert::Infallible;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::stream::SelectAll;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use throttlex_core::{AnyClock, Clock, KeyBytes, MemoryStore, Micros, Name, SystemClock};

use crate::decision::Decision;
use crate::event::{Event, Hook};
use crate::hook_thread::HookThread;
#[cfg(feature = "metrics")]
use crate::telemetry::Observer;
use crate::telemetry::log;

pub(crate) struct Runtime {
    /// The limiter's name.
    pub(crate) name: Name,
    pub(crate) clock: AnyClock,
    #[cfg(feature = "metrics")]
    pub(crate) observer: Observer,
    hook: Option<Hook>,
    hook_thread: HookThread,
    /// Each detached task holds a clone of the sender, so the receiver ends when they are all done.
    tasks: Mutex<(UnboundedSender<Infallible>, UnboundedReceiver<Infallible>)>,
    /// The receivers that `tasks_done` has taken from `tasks`, and that have not ended yet.
    earlier_tasks: futures::lock::Mutex<SelectAll<UnboundedReceiver<Infallible>>>,
}

impl Runtime {
    pub(crate) fn new(name: Name, clock: AnyClock, hook: Option<Hook>) -> Self {
        #[cfg(feature = "metrics")]
        let observer = Observer::new(name);
        #[cfg(feature = "metrics")]
        let hook = Some(observer.before(hook));
        Self {
            name,
            clock,
            #[cfg(feature = "metrics")]
            observer,
            hook,
            hook_thread: HookThread::default(),
            tasks: Mutex::new(unbounded()),
            earlier_tasks: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Micros {
        self.clock.now()
    }

    /// Gives a store in memory this limiter's clock, if it has none, and counts its keys as this limiter's.
    pub(crate) fn adopt(&self, store: MemoryStore) -> MemoryStore {
        #[cfg(feature = "metrics")]
        self.observer.watch(&store);
        store.clock(self.clock.clone())
    }

    /// Calls the user's hook, so no lock may be held. A panic in it ends only that call: the request that raised
    /// the event may have been charged and have no permit yet.
    pub(crate) fn emit(&self, event: Event<'_>) {
        log::event(self, &event);
        let Some(hook) = &self.hook else { return };
        if SystemClock::is_background_thread() {
            let hook = hook.clone();
            self.hook_thread.send(event, move |event| call(&hook, event));
        } else {
            call(hook, event);
        }
    }

    #[inline(always)]
    pub(crate) fn emit_evictions(&self, keys: u64) {
        if keys > 0 {
            self.emit(Event::Evicted { keys });
        }
    }

    /// Tells metrics and the hook of the decision that a caller gets. Peeks are not reported.
    #[inline(always)]
    pub(crate) fn report(&self, decision: &Decision, key: Option<&KeyBytes>, _tier: Option<Name>) {
        #[cfg(feature = "metrics")]
        self.observer.decision(decision, _tier);
        if decision.reason.is_some() && self.hook.is_some() {
            self.emit_denial(decision.clone(), key.copied());
        }
    }

    /// Sees a task through, whatever becomes of the caller. It is polled once here, so that a remote store has
    /// queued its call when this returns.
    pub(crate) fn detach(&self, task: impl Future<Output = ()> + Send + 'static) {
        let under_way = self.tasks.lock().0.clone();
        // This may run in a `Drop`, where a store's panic would abort the process.
        self.clock.start(AssertUnwindSafe(task).catch_unwind().map(|_panicked| drop(under_way)).boxed());
    }

    /// Completes once the detached tasks that are under way are done, and their events have reached the hook.
    pub(crate) async fn tasks_done(&self) {
        let mut earlier = self.earlier_tasks.lock().await;
        earlier.push(mem::replace(&mut *self.tasks.lock(), unbounded()).1);
        earlier.next().await;
        drop(earlier);
        self.hook_thread.flush().await;
    }

    #[inline(never)]
    fn emit_denial(&self, decision: Decision, key: Option<KeyBytes>) {
        if let Err(denied) = &decision.into_result() {
            self.emit(Event::Denied { key: key.as_ref(), denied });
        }
    }
}

fn call(hook: &Hook, event: Event<'_>) {
    let _panicked = catch_unwind(AssertUnwindSafe(|| hook(&event)));
}
