//! A `Limiter` on Redis beside what one would write by hand: one script call for each decision.
//!
//! Sections: `keys`, `hot`, `sliding`, `alone`, `million`, `others`. Every figure is the median of rounds in
//! which the contenders take turns on one server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bb8_redis::{RedisConnectionManager, bb8};
use redis::aio::MultiplexedConnection;
use throttlex::redis::RedisStore;
use throttlex::{Limiter, OnFailure};
use throttlex_benches::script::{BUCKET, DAY, Script, connect};
use throttlex_benches::{keys, median, quantile, row, table, wanted};
use throttlex_test_support::Redis;
use tokio::runtime::{Builder, Runtime};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(250);

/// The usual sliding window: a sorted set of admissions.
const SORTED_SET: &str = "
local time = redis.call('TIME')
local now, count, period = time[1] * 1e6 + time[2], tonumber(ARGV[1]), tonumber(ARGV[2])
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - period)
local used = redis.call('ZCARD', KEYS[1])
if used >= count then return -1 end
redis.call('ZADD', KEYS[1], now, now + used)
redis.call('PEXPIRE', KEYS[1], period / 1000)
return count - used - 1";

#[derive(Clone)]
enum Contender {
    Check(Limiter),
    Acquire(Limiter),
    Multiplexed(MultiplexedConnection, Arc<Script>),
    Pooled(bb8::Pool<RedisConnectionManager>, Arc<Script>),
    Incr(MultiplexedConnection),
}

/// Decisions a second, p50, p99 and Redis's CPU time for each in microseconds, and the share admitted.
type Figures = [f64; 5];

struct Bench {
    redis: Redis,
    runtime: Runtime,
    store: RedisStore,
}

fn main() {
    let (some, one) = (Arc::new(keys(10_000)), Arc::new(keys(1)));
    if wanted("keys") {
        let bench = Bench::new();
        let contenders = [
            ("Script per call", bench.script(BUCKET, 1_000, DAY)),
            ("ThrottleX, bucket", bench.check("1000/day bucket")),
            ("ThrottleX, fixed", bench.check("1000/day fixed")),
            ("Script per call, default bb8 pool", bench.pooled(BUCKET, 1_000, DAY)),
            ("INCR", Contender::Incr(bench.connection())),
        ];
        bench.compare("256 callers, 10,000 keys", 256, &some, &contenders);
    }
    if wanted("hot") {
        let bench = Bench::new();
        let contenders = [
            ("Script per call", bench.script(BUCKET, 100_000_000, DAY)),
            ("ThrottleX, bucket", bench.check("100000000/day bucket")),
        ];
        bench.compare("256 callers, one key", 256, &one, &contenders);
    }
    if wanted("alone") {
        let bench = Bench::new();
        let contenders = [
            ("Script per call", bench.script(BUCKET, 1_000, DAY)),
            ("ThrottleX, bucket", bench.check("1000/day bucket")),
        ];
        bench.compare("One caller, 10,000 keys", 1, &some, &contenders);
    }
    if wanted("sliding") {
        sliding(&some);
    }
    if wanted("million") {
        million(&some);
    }
    if wanted("others") {
        let bench = Bench::new();
        let contenders = [
            ("Script per call, one bucket", bench.script(BUCKET, 1_000, DAY)),
            ("`100/s burst 200, 1000/day fixed`", bench.check("100/s burst 200, 1000/day fixed")),
            (
                "A permit of `8 concurrent`, and its release",
                Contender::Acquire(bench.limiter("8 concurrent")),
            ),
        ];
        bench.compare("Other limits: 256 callers, 10,000 keys", 256, &some, &contenders);
        let (few, full) = (Arc::new(keys(100)), [("ThrottleX", bench.check("1000/hour sliding"))]);
        bench.run(&full[0].1, 64, &few, Until::Decisions(200_000));
        bench.compare("Full logs of `1000/hour sliding`: 256 callers, 100 keys", 256, &few, &full);
    }
}

/// Fills every log from empty, so both sides do the same work, and then goes on to be denied.
fn sliding(keys: &Arc<Vec<String>>) {
    let bench = Bench::new();
    let contenders = [
        ("Sorted set per call", bench.script(SORTED_SET, 100, 60_000_000)),
        ("ThrottleX", bench.check("100/min sliding")),
    ];
    let (mut filling, mut full, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
    for (name, contender) in &contenders {
        let memory = || bench.redis.info::<f64>("used_memory_dataset").unwrap();
        let before = memory();
        filling.push((*name, bench.run(contender, 256, keys, Until::Decisions(100 * keys.len()))));
        full.push((*name, bench.run(contender, 256, keys, Until::Decisions(20 * keys.len()))));
        bytes.push([name.to_string(), format!("{:.0}", (memory() - before) / keys.len() as f64)]);
    }
    print("`100/min sliding` until the logs are full: 256 callers, 10,000 keys", &filling);
    print("`100/min sliding` on full logs", &full);
    table("Redis memory for a full log", &["", "Bytes"]);
    bytes.iter().for_each(|cells| row(cells));
}

/// On two servers, so that the small one's tables stay small.
fn million(some: &Arc<Vec<String>>) {
    let sides = [some.clone(), Arc::new(keys(1_000_000))].map(|keys| {
        let bench = Bench::new();
        let contender = bench.check("1000/day bucket");
        bench.run(&contender, 256, &keys, Until::Decisions(2 * keys.len()));
        (bench, contender, keys)
    });
    let figures = medians(2, |side| {
        let (bench, contender, keys) = &sides[side];
        bench.run(contender, 256, keys, Until::Time)
    });
    print("ThrottleX, bucket, 256 callers", &[("10,000 keys", figures[0]), ("1,000,000 keys", figures[1])]);
}

#[derive(Clone, Copy)]
enum Until {
    /// For one [`ROUND`], on keys in no order.
    Time,
    /// On each key in turn.
    Decisions(usize),
}

impl Bench {
    fn new() -> Self {
        let redis = Redis::start();
        // On two cores a second worker would take Redis's, which slows every contender.
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let store = runtime.block_on(RedisStore::connect(redis.url())).unwrap();
        Self { redis, runtime, store }
    }

    fn limiter(&self, limits: &str) -> Limiter {
        // A name for each limit, kept short since it is part of every key.
        let name = format!("{:x}", limits.bytes().map(u32::from).sum::<u32>());
        let builder = Limiter::builder(limits).name(name).store(self.store.clone());
        builder.on_failure(OnFailure::Deny).store_timeout(Duration::from_secs(1)).build().unwrap()
    }

    fn check(&self, limits: &str) -> Contender {
        Contender::Check(self.limiter(limits))
    }

    fn connection(&self) -> MultiplexedConnection {
        self.runtime.block_on(connect(&self.redis.url()))
    }

    fn load(&self, source: &str, count: u64, period: u64) -> Arc<Script> {
        Arc::new(Script { digest: self.redis.run(&["SCRIPT", "LOAD", source]), count, period })
    }

    fn script(&self, source: &str, count: u64, period: u64) -> Contender {
        Contender::Multiplexed(self.connection(), self.load(source, count, period))
    }

    fn pooled(&self, source: &str, count: u64, period: u64) -> Contender {
        let manager = RedisConnectionManager::new(self.redis.url()).unwrap();
        let pool = self.runtime.block_on(bb8::Pool::builder().build(manager)).unwrap();
        Contender::Pooled(pool, self.load(source, count, period))
    }

    fn compare(
        &self,
        title: &str,
        callers: usize,
        keys: &Arc<Vec<String>>,
        contenders: &[(&str, Contender)],
    ) {
        for (_, contender) in contenders {
            self.run(contender, 256, keys, Until::Decisions(10_000));
        }
        let figures =
            medians(contenders.len(), |index| self.run(&contenders[index].1, callers, keys, Until::Time));
        print(title, &contenders.iter().map(|(name, _)| *name).zip(figures).collect::<Vec<_>>());
    }

    fn run(&self, contender: &Contender, callers: usize, keys: &Arc<Vec<String>>, until: Until) -> Figures {
        let cpu = || ["used_cpu_sys", "used_cpu_user"].map(|field| self.redis.info::<f64>(field).unwrap());
        let (cpu_before, start) = (cpu(), Instant::now());
        let (offset, decisions) = match until {
            Until::Time => (rand::random_range(0..keys.len()), usize::MAX),
            Until::Decisions(decisions) => (0, decisions),
        };
        let tasks = (0..callers).map(|caller| {
            let (mut contender, keys) = (contender.clone(), keys.clone());
            // Keys were first written in their own order, which is the order of Redis's memory.
            let stride = if decisions == usize::MAX { 7_919 } else { 1 };
            self.runtime.spawn(async move {
                let (mut micros, mut admitted, mut before) = (Vec::new(), 0, Instant::now());
                for turn in (caller..decisions).step_by(callers) {
                    admitted +=
                        usize::from(contender.decide(&keys[(offset + turn * stride) % keys.len()]).await);
                    let now = Instant::now();
                    micros.push((now - std::mem::replace(&mut before, now)).as_secs_f64() * 1e6);
                    if matches!(until, Until::Time) && now - start > ROUND {
                        break;
                    }
                }
                (micros, admitted)
            })
        });
        let results =
            self.runtime.block_on(futures::future::try_join_all(tasks.collect::<Vec<_>>())).unwrap();
        let (seconds, cpu) =
            (start.elapsed().as_secs_f64(), cpu().iter().sum::<f64>() - cpu_before.iter().sum::<f64>());
        let admitted: usize = results.iter().map(|(_, admitted)| admitted).sum();
        let mut micros: Vec<f64> = results.into_iter().flat_map(|(micros, _)| micros).collect();
        let count = micros.len() as f64;
        [
            count / seconds,
            median(&mut micros),
            quantile(&mut micros, 0.99),
            cpu * 1e6 / count,
            admitted as f64 / count,
        ]
    }
}

impl Contender {
    async fn decide(&mut self, key: &str) -> bool {
        let by_redis = |denied: throttlex::Denied| assert!(!denied.degraded(), "{denied}");
        match self {
            Self::Check(limiter) => limiter.check(key).await.map_err(by_redis).is_ok(),
            Self::Acquire(limiter) => limiter.acquire(key).await.map_err(by_redis).is_ok(),
            Self::Multiplexed(connection, script) => script.admits(connection, key).await,
            Self::Pooled(pool, script) => script.admits(&mut pool.get().await.unwrap(), key).await,
            Self::Incr(connection) => {
                redis::cmd("INCR").arg(format!("n:{key}")).query_async::<u64>(connection).await.unwrap() > 0
            }
        }
    }
}

fn medians(contenders: usize, mut run: impl FnMut(usize) -> Figures) -> Vec<Figures> {
    let rounds: Vec<Vec<_>> = (0..ROUNDS).map(|_| (0..contenders).map(&mut run).collect()).collect();
    let of = |index: usize, figure: usize| {
        median(&mut rounds.iter().map(|round| round[index][figure]).collect::<Vec<_>>())
    };
    (0..contenders).map(|index| std::array::from_fn(|figure| of(index, figure))).collect()
}

fn print(title: &str, rows: &[(&str, Figures)]) {
    table(
        title,
        &["", "Decisions/s", "Against the first", "p50, µs", "p99, µs", "Redis CPU each, µs", "Admitted"],
    );
    for (name, [rate, p50, p99, cpu, admitted]) in rows {
        row(&[
            name.to_string(),
            format!("{:.1}k", rate / 1e3),
            format!("{:.2}x", rate / rows[0].1[0]),
            format!("{p50:.0}"),
            format!("{p99:.0}"),
            format!("{cpu:.2}"),
            format!("{:.0}%", admitted * 100.0),
        ]);
    }
}
