//! Each thread's handles on counters and histograms.
//!
//! Asking a recorder for a handle hashes its labels and takes a lock, which costs more than a whole check.
//! Label values are all static, so a thread finds its handle by their addresses.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::LocalKey;

use ahash::AHashMap;
use metrics::{Counter, Histogram, Key, Recorder, Unit};

use super::catalog::{METADATA, Series};

/// Handles of an earlier round are asked for again, since an exporter may drop a series that was idle.
static ROUND: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static COUNTERS: Handles<Counter> = Handles::default();
    static HISTOGRAMS: Handles<Histogram> = Handles::default();
}

type Handles<H> = RefCell<AHashMap<ByAddress, Cached<H>>>;

struct ByAddress(Series);

struct Cached<H> {
    key: Key,
    handle: H,
    /// The address of the recorder that gave the handle, and the round.
    source: (usize, u64),
}

pub(super) fn count(series: Series, by: u64) {
    let register = |recorder: &dyn Recorder, key: &Key| {
        recorder.describe_counter(series.metric.name.into(), None, series.metric.help.into());
        recorder.register_counter(key, &METADATA)
    };
    with_handle(&COUNTERS, series, register, |counter| counter.increment(by));
}

pub(super) fn time(series: Series, seconds: f64) {
    let register = |recorder: &dyn Recorder, key: &Key| {
        recorder.describe_histogram(
            series.metric.name.into(),
            Some(Unit::Seconds),
            series.metric.help.into(),
        );
        recorder.register_histogram(key, &METADATA)
    };
    with_handle(&HISTOGRAMS, series, register, |histogram| histogram.record(seconds));
}

pub(super) fn next_round() {
    ROUND.fetch_add(1, Relaxed);
}

/// Does nothing in a thread that is ending, or inside a recorder that itself uses a limiter.
#[inline]
fn with_handle<H>(
    handles: &'static LocalKey<Handles<H>>,
    series: Series,
    register: impl Fn(&dyn Recorder, &Key) -> H,
    apply: impl FnOnce(&H),
) {
    let _ending = handles.try_with(|handles| {
        let Ok(mut handles) = handles.try_borrow_mut() else { return };
        metrics::with_recorder(|recorder| {
            let source = (ptr::from_ref(recorder).addr(), ROUND.load(Relaxed));
            let cached = handles.entry(ByAddress(series)).or_insert_with(|| {
                let key = series.key();
                Cached { handle: register(recorder, &key), key, source }
            });
            if cached.source != source {
                (cached.handle, cached.source) = (register(recorder, &cached.key), source);
            }
            apply(&cached.handle);
        });
    });
}

impl PartialEq for ByAddress {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let (one, other) = (self.0, other.0);
        ptr::eq(one.metric, other.metric) && (0..4).all(|at| ptr::eq(one.values[at], other.values[at]))
    }
}

impl Eq for ByAddress {}

impl Hash for ByAddress {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(ptr::from_ref(self.0.metric).addr());
        self.0.values.iter().for_each(|value| hasher.write_usize(value.as_ptr().addr()));
    }
}
