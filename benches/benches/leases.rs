//! Leases beside a script call for each decision and beside `MemoryStore`, and the cost of an outage.
//!
//! Sections: `single` and `hundred` (busy keys on a real Redis; an algorithm's name picks its rows of both),
//! `open` (a check while the store's breaker is open), `flood` (200,000 checks at once) and `fleet` (50
//! simulated processes, on virtual time).

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/fleet/sim/mod.rs"]
mod sim;

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::future::join_all;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use redis::aio::MultiplexedConnection;
use throttlex::redis::RedisStore;
use throttlex::store::{Amendment, Charges, Few, Place, Receipt, Scope, Verdict};
use throttlex::{Event, KeyBytes, Limiter, Store, StoreError, async_trait};
use throttlex_benches::script::{BUCKET, DAY, Script, connect};
use throttlex_benches::{keys, median, nanos_each, quantile, row, table, wanted};
use throttlex_test_support::{Proxy, Redis};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::sim::{Load, ms};

const ROUNDS: usize = 3;
const CALLERS: usize = 256;
/// Slices start small, and double with each round trip.
const WARM_UP: Duration = ms(350);
/// As long as a window, so that each round has the end of one.
const ROUND: Duration = ms(1_000);

/// The calls to all stores that are [`Counted`].
static CALLS: AtomicU64 = AtomicU64::new(0);

struct Counted(RedisStore);

#[derive(Clone)]
enum Contender {
    Script(MultiplexedConnection, Arc<Script>),
    Check(Limiter),
}

/// What callers did in the measured part of a round.
#[derive(Default)]
struct Work {
    decisions: u64,
    store_calls: u64,
    /// The nanoseconds of some of them.
    samples: Vec<f64>,
}

fn main() {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    for (section, count) in [("single", 1), ("hundred", 100)] {
        let limits = ["1G/s sliding", "1G/s fixed", "1G/s bucket"].into_iter();
        let limits: Vec<_> = limits.filter(|limit| wanted(&format!("{section} {limit}"))).collect();
        if !limits.is_empty() {
            leased(&runtime, &keys(count).into(), &limits);
        }
    }
    if wanted("open") {
        open();
    }
    if wanted("flood") {
        flood(&runtime);
    }
    if wanted("fleet") {
        fleet();
    }
}

fn leased(runtime: &Runtime, keys: &Arc<[String]>, limits: &[&str]) {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis);
    proxy.delay(ms(5));
    let script = Script { digest: redis.run(&["SCRIPT", "LOAD", BUCKET]), count: 100_000_000, period: DAY };
    let script = Contender::Script(runtime.block_on(connect(&redis.url())), script.into());
    let round = |contender: &Contender| run(runtime, contender, keys, CALLERS, false);
    let baseline = median(&mut [(); ROUNDS].map(|()| round(&script).rate()));
    let round_trip = median(&mut run(runtime, &script, keys, 1, true).samples);

    let title = format!(
        "Busy keys: {}. With {CALLERS} callers a script per call decides {:.0}k/s, and one round trip takes {:.0} us",
        keys.len(),
        baseline / 1e3,
        round_trip / 1e3
    );
    let columns = [
        "Limit",
        "Leased",
        "To the script",
        "Time to `MemoryStore`'s",
        "p99",
        "With 5 ms",
        "Decisions a call",
    ];
    table(&title, &columns);
    for &limit in limits {
        let [near, far] = [("near", redis.url()), ("far", proxy.url())].map(|(name, url)| {
            let store = Counted(runtime.block_on(RedisStore::connect(url)).unwrap());
            let limiter = Limiter::builder(format!("{limit}; lease 100ms; on failure deny"));
            Contender::Check(limiter.name(name).store(store).build().unwrap())
        });
        let memory = Contender::Check(Limiter::new(limit).unwrap());
        let rounds = [(); ROUNDS].map(|()| [&memory, &near, &far].map(round));
        let of_rounds = |figure: fn([f64; 3]) -> f64| {
            median(&mut rounds.each_ref().map(|round| figure(round.each_ref().map(Work::rate))))
        };
        let sum = |figure: fn(&Work) -> u64| rounds.iter().map(|[_, near, _]| figure(near)).sum::<u64>();
        let per_call = sum(|work| work.decisions) / sum(|work| work.store_calls);
        let p99 = quantile(&mut run(runtime, &near, keys, CALLERS, true).samples, 0.99);
        let leased = of_rounds(|[_, near, _]| near);
        row(&[
            format!("`{limit}`"),
            format!("{:.1}M/s", leased / 1e6),
            format!("{:.0}x", leased / baseline),
            format!("{:.2}x", of_rounds(|[memory, near, _]| memory / near)),
            format!("{p99:.0} ns"),
            format!("{:.0}%", 100.0 * of_rounds(|[_, near, far]| far / near)),
            per_call.to_string(),
        ]);
    }
}

/// Callers on one thread, each of which goes round the keys in an order of its own.
fn run(runtime: &Runtime, contender: &Contender, keys: &Arc<[String]>, callers: usize, timed: bool) -> Work {
    let (start, clock) = (Instant::now() + WARM_UP, quanta::Clock::new());
    // Callers that never wait take turns, and look at the time only then.
    let turn = if matches!(contender, Contender::Check(_)) { 251 } else { 1 };
    let calls_before = runtime.spawn(async move {
        tokio::time::sleep_until(start.into()).await;
        CALLS.load(Relaxed)
    });
    let tasks = (0..callers).map(|caller| {
        let (mut contender, keys, clock) = (contender.clone(), keys.clone(), clock.clone());
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.shuffle(&mut StdRng::seed_from_u64(caller as u64));
        runtime.spawn(async move {
            let (mut work, mut keys, mut measures) =
                (Work::default(), order.iter().cycle().map(|index| &keys[*index]), false);
            loop {
                for (index, key) in keys.by_ref().take(turn).enumerate() {
                    let began = (timed && measures && index % 16 == 0).then(|| clock.raw());
                    let admitted = match &mut contender {
                        Contender::Check(limiter) => black_box(limiter.check(key).await).is_ok(),
                        Contender::Script(connection, script) => script.admits(connection, key).await,
                    };
                    work.samples.extend(began.map(|began| clock.delta_as_nanos(began, clock.raw()) as f64));
                    assert!(admitted);
                }
                match Instant::now().checked_duration_since(start) {
                    Some(passed) if passed >= ROUND => return work,
                    Some(_) => (work.decisions, measures) = (work.decisions + turn as u64, true),
                    None => {}
                }
                if turn > 1 {
                    tokio::task::yield_now().await;
                }
            }
        })
    });
    let mut all = Work::default();
    for work in runtime.block_on(join_all(tasks)).into_iter().map(Result::unwrap) {
        all.decisions += work.decisions;
        all.samples.extend(work.samples);
    }
    Work { store_calls: CALLS.load(Relaxed) - runtime.block_on(calls_before).unwrap(), ..all }
}

fn open() {
    let mut redis = Redis::start();
    redis.kill();
    let (store, keys) = (RedisStore::lazy(redis.url()).unwrap(), keys(8_192));
    let time = |limiter: &Limiter| {
        let checks = keys.iter().cycle().take(1 << 20);
        nanos_each(1 << 20, || checks.for_each(|key| _ = black_box(limiter.check(key).blocking())))
    };
    table("A check while the breaker is open, 8,192 keys", &["Rule", "Time", "`MemoryStore`", "Ratio"]);
    let (limit, memory) = ("1M/h bucket", Limiter::new("1M/h bucket").unwrap());
    for mode in ["nodes 4", "nodes 4; lease 100ms", "on failure allow", "on failure deny"] {
        let limiter = Limiter::builder(format!("{limit}; {mode}")).name("open").store(store.clone());
        let limiter = limiter.build().unwrap();
        let rounds = [(); 7].map(|()| [time(&limiter), time(&memory)]);
        let [open, memory] = [0, 1].map(|side| median(&mut rounds.map(|round| round[side])));
        row(&[
            format!("`{mode}`"),
            format!("{open:.0} ns"),
            format!("{memory:.0} ns"),
            format!("{:.2}x", open / memory),
        ]);
    }
}

fn flood(runtime: &Runtime) {
    let (redis, failures) = (Redis::start(), Arc::new(AtomicU64::new(0)));
    let (store, counter) = (runtime.block_on(RedisStore::connect(redis.url())).unwrap(), failures.clone());
    let limiter =
        Limiter::builder("100k/h; on failure allow").name("flood").store(store).on_event(move |event| {
            counter.fetch_add(
                matches!(event, Event::StoreError { .. } | Event::StoreBreaker { .. }).into(),
                Relaxed,
            );
        });
    let (limiter, began) = (limiter.build().unwrap(), Instant::now());
    let check = |limiter: Limiter| async move { limiter.check("key").await.is_ok() };
    let checks =
        async { (0..200_000).map(|_| check(limiter.clone())).collect::<JoinSet<_>>().join_all().await };
    let answers = runtime.block_on(checks);
    let admitted = answers.into_iter().filter(|admitted| *admitted).count();
    table("200,000 checks at once on `100k/h`", &["Admitted", "Store errors and breaker changes", "Time"]);
    row(&[admitted.to_string(), failures.load(Relaxed).to_string(), format!("{:.2?}", began.elapsed())]);
}

fn fleet() {
    const SECONDS: u64 = 3;
    table(
        "50 simulated processes, `lease 100ms`, round trips of 1 ms",
        &["Limit", "Demand", "Admitted at 200k/s", "Decisions a call", "Denied at 50k/s", "Decisions a call"],
    );
    for limit in ["100k/s sliding", "100k/s fixed", "100k/s bucket"] {
        for (demand, hot_share) in [("even", 0.0), ("90% on one", 0.9)] {
            let terms = &format!("{limit}; lease 100ms");
            let [twice, half] = [200_000, 50_000].map(|per_second| {
                Load { terms, processes: 50, per_second, hot_share, round_trip: ms(1) }.run(SECONDS)
            });
            row(&[
                format!("`{limit}`"),
                demand.into(),
                format!("{:.1}% of the limit", twice.admitted as f64 / (1_000 * SECONDS) as f64),
                format!("{:.1}", twice.asked as f64 / twice.store_calls as f64),
                format!("{} of {}", half.asked - half.admitted, half.asked),
                format!("{:.0}", half.asked as f64 / half.store_calls as f64),
            ]);
        }
    }
}

impl Work {
    fn rate(&self) -> f64 {
        self.decisions as f64 / ROUND.as_secs_f64()
    }
}

#[async_trait]
impl Store for Counted {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        CALLS.fetch_add(1, Relaxed);
        self.0.decide(charges).await
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        CALLS.fetch_add(1, Relaxed);
        self.0.amend(amendment).await
    }

    fn place(&self, scope: &Scope, key: &KeyBytes) -> Place {
        self.0.place(scope, key)
    }

    fn keeps_time(&self) -> bool {
        self.0.keeps_time()
    }
}
