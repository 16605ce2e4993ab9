//! `testing::scope`.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use futures::future::join;
use smol::future::yield_now;
use throttlex::{Denied, ManualClock, MemoryStore, TokioClock, testing, throttle};

use crate::stage::{Stage, on_every_executor, secs};

on_every_executor!(
    scopes_that_take_turns_on_a_thread_share_nothing,
    an_inner_scope_hides_the_outer_even_if_it_panics,
    the_store_is_not_made,
);

#[throttle("1/day", reject)]
async fn daily() -> Result<(), Denied> {
    Ok(())
}

async fn scopes_that_take_turns_on_a_thread_share_nothing(_: Stage) {
    let twice = || {
        testing::scope(ManualClock::new(), async {
            let first = daily().await.is_ok();
            yield_now().await;
            (first, daily().await.is_ok())
        })
    };
    assert_eq!(join(twice(), twice()).await, ((true, false), (true, false)));
}

async fn an_inner_scope_hides_the_outer_even_if_it_panics(stage: Stage) {
    daily().await.unwrap();
    testing::scope(ManualClock::new(), daily()).await.unwrap();
    let panics = testing::scope(ManualClock::new(), async { panic!("on purpose") });
    AssertUnwindSafe(panics).catch_unwind().await.unwrap_err();
    assert_eq!(daily().await.unwrap_err().retry_after(), Some(secs(86_400)));
    stage.pass(secs(86_400)).await;
    daily().await.unwrap();
}

async fn the_store_is_not_made(_: Stage) {
    fn production() -> MemoryStore {
        panic!("a test reached for the real store");
    }

    #[throttle("1/day; lease 1s; on failure deny", store = production(), name = "vendor", reject)]
    async fn call() -> Result<(), Denied> {
        Ok(())
    }

    assert_eq!((call().await.is_ok(), call().await.is_ok()), (true, false));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_spawned_task_is_in_the_scope_only_if_it_inherits() {
    testing::scope(ManualClock::new(), async {
        daily().await.unwrap();
        tokio::spawn(testing::inherit(daily())).await.unwrap().unwrap_err();
        tokio::spawn(daily()).await.unwrap().unwrap();
    })
    .await;
    daily().await.unwrap_err();
    testing::scope(ManualClock::new(), daily()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn paused_time_skips_the_waits() {
    #[throttle("2/hour")]
    async fn slow() {}

    let start = tokio::time::Instant::now();
    testing::scope(TokioClock::new(), async {
        for _ in 0..5 {
            slow().await;
        }
    })
    .await;
    assert_eq!(start.elapsed(), secs(7200));
}
