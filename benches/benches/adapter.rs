//! The compare-and-swap adapter on a back end that takes 1 ms, beside a load-and-swap loop for each call.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::future::join_all;
use smol::Timer;
use throttlex::cas::{Backend, BackendError, CasStore};
use throttlex::{Limiter, OnFailure, async_trait};
use throttlex_benches::{keys, quantile, row, table};

const RUN: Duration = Duration::from_secs(2);
const ONE_WAY: Duration = Duration::from_micros(500);

/// A map that is half a millisecond away.
#[derive(Default)]
struct Distant {
    values: Mutex<HashMap<String, Vec<u8>>>,
    swaps: AtomicUsize,
}

impl Distant {
    async fn visit<T>(&self, work: impl FnOnce(&mut HashMap<String, Vec<u8>>) -> T) -> T {
        Timer::after(ONE_WAY).await;
        let result = work(&mut self.values.lock().unwrap());
        Timer::after(ONE_WAY).await;
        result
    }
}

#[async_trait]
impl Backend for Distant {
    async fn load(&self, key: &str) -> Result<Option<Vec<u8>>, BackendError> {
        Ok(self.visit(|values| values.get(key).cloned()).await)
    }

    async fn swap(
        &self,
        key: &str,
        old: Option<&[u8]>,
        new: &[u8],
        _: Duration,
    ) -> Result<bool, BackendError> {
        self.swaps.fetch_add(1, Relaxed);
        let swap = self.visit(|values| {
            (values.get(key).map(Vec::as_slice) == old)
                .then(|| values.insert(key.into(), new.into()))
                .is_some()
        });
        Ok(swap.await)
    }
}

/// The least that an adapter can do: count, and try again on a conflict.
async fn count_by_hand(backend: &Distant, key: &str) -> bool {
    loop {
        let old = backend.load(key).await.unwrap();
        let count = old.as_deref().map_or(0, |bytes| u64::from_le_bytes(bytes.try_into().unwrap()));
        if backend.swap(key, old.as_deref(), &(count + 1).to_le_bytes(), RUN).await.unwrap() {
            return true;
        }
    }
}

/// Prints a row, and returns the admissions each second. No limit is reached, so every decision writes.
fn measure(
    name: &str,
    backend: &Distant,
    callers: usize,
    peer: Option<f64>,
    admit: impl AsyncFn(usize) -> bool,
) -> f64 {
    let (start, admit) = (Instant::now(), &admit);
    let callers = (0..callers).map(|caller| async move {
        let mut calls = Vec::new();
        while start.elapsed() < RUN {
            let began = Instant::now();
            calls.push((admit(caller).await, began.elapsed().as_secs_f64() * 1e3));
        }
        calls
    });
    let (admitted, mut waits): (Vec<bool>, Vec<f64>) =
        smol::block_on(join_all(callers)).concat().into_iter().unzip();
    let admitted = admitted.into_iter().filter(|admitted| *admitted).count();
    let rate = admitted as f64 / start.elapsed().as_secs_f64();
    row(&[
        name.into(),
        format!("{rate:.0}"),
        format!("{:.2}x", rate / peer.unwrap_or(rate)),
        format!("{:.4}", backend.swaps.load(Relaxed) as f64 / admitted as f64),
        format!("{:.1}", quantile(&mut waits, 0.5)),
        format!("{:.1}", quantile(&mut waits, 0.99)),
        format!("{}", waits.len() - admitted),
    ]);
    rate
}

fn main() {
    for (title, callers, key_count, store_counts) in [
        ("256 callers, one key", 256, 1, &[1, 4, 16][..]),
        ("256 callers, a key each", 256, 256, &[1]),
        ("One caller", 1, 1, &[1]),
    ] {
        table(title, &["", "Decisions/s", "Ratio", "Swaps a decision", "p50 ms", "p99 ms", "Turned away"]);
        let (keys, backend) = (keys(key_count), Distant::default());
        let key = |caller: usize| &keys[caller % key_count];
        let by_hand = async |caller| count_by_hand(&backend, key(caller)).await;
        let peer = measure("A loop for each call", &backend, callers, None, by_hand);
        // Stores share nothing but the back end, as processes would.
        for &stores in store_counts {
            let backend = Arc::new(Distant::default());
            let limiter = |_| {
                let builder =
                    Limiter::builder("1000000000/day bucket").name("bench").on_failure(OnFailure::Deny);
                builder.store(CasStore::new(backend.clone())).build().unwrap()
            };
            let limiters: Vec<_> = (0..stores).map(limiter).collect();
            let check = async |caller: usize| limiters[caller % stores].check(key(caller)).await.is_ok();
            let name = if stores == 1 { "CasStore".into() } else { format!("{stores} competing CasStores") };
            measure(&name, &backend, callers, Some(peer), check);
        }
    }
}
