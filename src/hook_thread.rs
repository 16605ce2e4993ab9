//! Calls a limiter's hook for the events that arise in its background tasks.
//!
//! Those tasks share one thread with every other limiter's. If they called the hook themselves, one that blocks would
//! stop all heartbeats, and let the slots of live permits expire.

use std::sync::OnceLock;
use std::thread;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::select;
use futures_lite::future::block_on;
use throttlex_core::time::SECOND;
use throttlex_core::{Clock, SystemClock};

use crate::event::Event;

/// How many events may wait for the hook. Any more are dropped.
const BACKLOG: usize = 1 << 16;

type Call = Box<dyn FnOnce() + Send>;

/// A thread that starts with the first call, and ends when this is dropped and its calls are done.
#[derive(Default)]
pub(crate) struct HookThread(OnceLock<UnboundedSender<Call>>);

impl HookThread {
    /// Has the thread call `hook` with a copy of `event`.
    pub(crate) fn send(&self, event: Event<'_>, hook: impl FnOnce(Event<'_>) + Send + 'static) {
        let calls = self.0.get_or_init(|| {
            let (sender, mut calls) = unbounded::<Call>();
            let run = move || std::iter::from_fn(|| block_on(calls.next())).for_each(|call| call());
            let _refused = thread::Builder::new().name("throttlex-hook".into()).spawn(run);
            sender
        });
        if calls.len() < BACKLOG {
            let _no_thread = calls.unbounded_send(call_with_copy(event, hook));
        }
    }

    /// Completes once the calls that have been sent are done, or after a second if the hook is that slow.
    pub(crate) async fn flush(&self) {
        if let Some(calls) = self.0.get() {
            let (done, flushed) = futures::channel::oneshot::channel::<()>();
            drop(calls.unbounded_send(Box::new(|| drop(done))));
            select(flushed, SystemClock.sleep_until(SystemClock.now() + SECOND)).await;
        }
    }
}

fn call_with_copy(event: Event<'_>, hook: impl FnOnce(Event<'_>) + Send + 'static) -> Call {
    /// Makes an owned copy of each `$borrowed` field, which `$event` then borrows.
    macro_rules! later {
        ($($borrowed:ident),* => $event:expr) => {{
            $(let $borrowed = $borrowed.to_owned();)*
            Box::new(move || {
                $(let $borrowed = &$borrowed;)*
                hook($event)
            })
        }};
    }
    match event {
        Event::Denied { key, denied } => {
            let key = key.copied();
            later!(denied => Event::Denied { key: key.as_ref(), denied })
        }
        Event::ShadowDenied { key, denied } => later!(key, denied => Event::ShadowDenied { key, denied }),
        Event::StoreError { store, error } => later!(store, error => Event::StoreError { store, error }),
        Event::StoreBreaker { store, node, state } => {
            later!(store => Event::StoreBreaker { store, node, state })
        }
        Event::Breaker { rule, key, state } => later!(rule, key => Event::Breaker { rule, key, state }),
        Event::Adapted { rule, key, limit, count } => {
            later!(rule, key, limit => Event::Adapted { rule, key, limit, count })
        }
        Event::Threshold { rule, key, limit, percent, used } => {
            later!(key, limit => Event::Threshold { rule, key, limit, percent, used })
        }
        Event::Evicted { keys } => later!(=> Event::Evicted { keys }),
        Event::MissingAttribute { rule, attribute } => later!(=> Event::MissingAttribute { rule, attribute }),
        Event::UnknownCost { name } => later!(name => Event::UnknownCost { name }),
        Event::Reloaded => later!(=> Event::Reloaded),
        Event::ReloadFailed { error } => later!(error => Event::ReloadFailed { error }),
    }
}
