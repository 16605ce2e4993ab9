//! The usual ways to combine futures, all of which leave some of them unpolled for a time.

use std::pin::pin;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt, select_biased, stream};
use throttlex::{Clock, Limiter, ManualClock, throttle};

use crate::stage::{Stage, ms, on_every_executor, secs};

on_every_executor!(each_finishes_in_about_the_ideal_time, the_macros_default_form_finishes);

const CALLS: usize = 120;

#[derive(Clone)]
struct Client(Limiter, ManualClock);

type Pipeline = fn(Client) -> BoxFuture<'static, ()>;

const PIPELINES: [(&str, Pipeline); 6] = [
    ("then", |client| stream::iter(0..CALLS).then(move |_| client.call()).collect().boxed()),
    ("buffered", |client| {
        let first = client.clone();
        let calls = stream::iter(0..CALLS / 2).map(move |_| first.call());
        calls.buffered(4).then(move |()| client.call()).collect().boxed()
    }),
    ("buffer_unordered", |client| {
        let first = client.clone();
        let calls = stream::iter(0..CALLS / 2).map(move |_| first.call());
        calls.buffer_unordered(16).then(move |()| client.call()).collect().boxed()
    }),
    ("two buffers", |client| {
        let (first, second) = (client.clone(), client.clone());
        let calls = stream::iter(0..CALLS / 3).map(move |_| first.call()).buffered(8);
        calls.map(move |()| second.call()).buffer_unordered(3).then(move |()| client.call()).collect().boxed()
    }),
    ("select", |client| {
        Box::pin(async move {
            for _ in 0..CALLS / 3 {
                let (mut winner, mut loser) = (pin!(client.call().fuse()), pin!(client.call().fuse()));
                select_biased! { () = winner => {}, () = loser => std::mem::swap(&mut winner, &mut loser) }
                client.call().await;
                loser.await;
            }
        })
    }),
    ("join_all", |client| {
        let group = move |_| {
            let client = client.clone();
            async move {
                join_all((0..2).map(|_| client.call())).await;
                client.call().await;
            }
        };
        join_all((0..CALLS / 3).map(group)).map(drop).boxed()
    }),
];

impl Client {
    fn call(&self) -> BoxFuture<'static, ()> {
        let limiter = self.0.clone();
        Box::pin(async move { drop(limiter.acquire(()).wait().await.unwrap()) })
    }

    /// Holds a slot for 50 ms in every 51, as a pipeline that parked a permit would stop itself.
    async fn compete(self) {
        for _ in 0..20 {
            let permit = self.0.acquire(()).wait().await;
            self.1.sleep_until(self.1.now() + 50_000).await;
            drop(permit);
        }
    }
}

async fn each_finishes_in_about_the_ideal_time(stage: Stage) {
    let cases = [
        ("20/s sliding", secs(5)),
        ("20/s fixed", secs(5)),
        ("20/s bucket", secs(5)),
        ("20/s leaky", ms(119 * 50)),
        ("200/s leaky", ms(119 * 5)),
        ("1 concurrent", secs(1)),
    ];
    let mut runs = Vec::new();
    for (limits, ideal) in cases {
        for (name, pipeline) in PIPELINES {
            let client = Client(stage.limiter(limits), stage.clock.clone());
            let rival = limits.ends_with("concurrent").then(|| stage.start(client.clone().compete()));
            runs.push((limits, name, ideal, stage.start(pipeline(client)), rival));
        }
    }
    stage.pass(secs(10)).await;
    for (limits, name, ideal, run, rival) in runs {
        let end = run.ended_at().unwrap_or(Duration::MAX);
        let took = rival.map_or(end, |rival| rival.ended_at().unwrap_or(Duration::MAX).max(end));
        assert!((ideal..=ideal.mul_f64(1.2)).contains(&took), "{name} on {limits} took {took:?}");
    }
}

async fn the_macros_default_form_finishes(stage: Stage) {
    #[throttle("20/s leaky")]
    async fn call(n: u32) -> u32 {
        n
    }

    let run = stage.start(stream::iter(0..10).map(call).buffered(4).then(call).collect::<Vec<_>>());
    stage.pass(secs(2)).await;
    assert_eq!(run.gave_at(ms(950)), Vec::from_iter(0..10));
}
