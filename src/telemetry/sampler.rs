//! The gauges of the whole process, which ThrottleX's own thread publishes once a second.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, MutexGuard};
use throttlex_core::time::SECOND;
use throttlex_core::{Clock, KeyBytes, MemoryStore, Micros, PerProcess, SystemClock};

use super::catalog::{KEYS, MEMORY, METADATA, Series};
use super::handles;

/// A breaker that gets calls changes its state at the end of each `open` time. One that has not for this long
/// is no longer counted: it has been forgotten, or has gone with its rule or limiter.
const FORGOTTEN: Micros = 3_600 * SECOND;

pub(super) type Stores = Mutex<Vec<MemoryStore>>;

/// A forked child has no copy of the sampler's thread, so it starts its own, for the limiters that it builds.
static GAUGES: PerProcess<OnceLock<Mutex<Gauges>>> = PerProcess::new();

#[derive(Default)]
struct Gauges {
    by_series: HashMap<(&'static str, [&'static str; 4]), Gauge>,
    /// By the name of their limiter. Those of limiters with one name are added up.
    stores: HashMap<&'static str, Vec<Weak<Stores>>>,
}

struct Gauge {
    series: Series,
    value: u64,
    /// If it counts breakers: those that are not closed, and when each last changed.
    open: Option<HashMap<KeyBytes, Micros>>,
}

/// The first call in a process starts the sampler.
fn lock() -> MutexGuard<'static, Gauges> {
    let gauges = GAUGES.get().get_or_init(|| {
        SystemClock.spawn(Box::pin(async {
            loop {
                SystemClock.sleep_until(SystemClock.now() + SECOND).await;
                handles::next_round();
                sample();
            }
        }));
        Mutex::default()
    });
    gauges.lock()
}

/// Counts the keys in `stores` for as long as they live.
pub(super) fn watch(limiter: &'static str, stores: &Arc<Stores>) {
    lock().stores.entry(limiter).or_default().push(Arc::downgrade(stores));
}

pub(super) fn set(series: Series, value: u64) {
    update(series, |gauge| gauge.value = value);
}

/// Notes whether one of the breakers that `series` counts is open.
pub(super) fn breaker(series: Series, which: KeyBytes, is_open: bool) {
    update(series, |gauge| {
        let open = gauge.open.get_or_insert_default();
        if is_open {
            open.insert(which, SystemClock.now());
        } else {
            open.remove(&which);
        }
        gauge.value = open.len() as u64;
    });
}

fn update(series: Series, change: impl FnOnce(&mut Gauge)) {
    let mut gauges = lock();
    let entry = gauges.by_series.entry((series.metric.name, series.values));
    let gauge = entry.or_insert(Gauge { series, value: 0, open: None });
    change(gauge);
    let value = gauge.value;
    drop(gauges);
    publish(series, value);
}

/// Holds no lock of its own while it calls the recorder, which may use a limiter.
fn sample() {
    let (mut gauges, now, mut readings) = (lock(), SystemClock.now(), Vec::new());
    for Gauge { series, value, open } in gauges.by_series.values_mut() {
        if let Some(open) = open {
            open.retain(|_, changed| now.saturating_sub(*changed) < FORGOTTEN);
            *value = open.len() as u64;
        }
        readings.push((*series, *value));
    }
    let mut limiters = Vec::new();
    gauges.stores.retain(|limiter, stores| {
        stores.retain(|stores| stores.strong_count() > 0);
        limiters.push((*limiter, stores.clone()));
        !stores.is_empty()
    });
    drop(gauges);
    for (limiter, stores) in limiters {
        let stores = stores.iter().filter_map(Weak::upgrade).flat_map(|stores| stores.lock().clone());
        let stats = stores.map(|store| store.stats());
        let (keys, bytes) = stats.fold((0, 0), |(keys, bytes), more| (keys + more.keys, bytes + more.bytes));
        for (metric, value) in [(&KEYS, keys), (&MEMORY, bytes)] {
            readings.push((Series { metric, values: [limiter, "", "", ""] }, value as u64));
        }
    }
    readings.into_iter().for_each(|(series, value)| publish(series, value));
}

fn publish(series: Series, value: u64) {
    metrics::with_recorder(|recorder| {
        recorder.describe_gauge(series.metric.name.into(), None, series.metric.help.into());
        recorder.register_gauge(&series.key(), &METADATA).set(value as f64);
    });
}
