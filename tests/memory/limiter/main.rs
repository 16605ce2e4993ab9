//! `Limiter` in memory, answering at once.

mod allocation;
mod bans;
mod decisions;
mod memory;
mod permits;
mod pressure;
mod properties;
mod races;
mod setup;
mod timelines;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use throttlex::{Builder, Limiter, ManualClock};

const SECOND: Duration = Duration::from_secs(1);

fn limiter(limits: &str) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    (Limiter::builder(limits).clock(clock.clone()).build().unwrap(), clock)
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}

/// Keeps what `note` makes of each event.
fn listening<R, T: Send + 'static>(
    builder: Builder<R>,
    note: fn(&throttlex::Event<'_>) -> Option<T>,
) -> (Builder<R>, Arc<Mutex<Vec<T>>>) {
    let notes = Arc::new(Mutex::new(Vec::new()));
    let kept = notes.clone();
    (builder.on_event(move |event| kept.lock().unwrap().extend(note(event))), notes)
}
