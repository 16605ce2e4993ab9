//! Waiting for a limiter, on tokio, smol and `futures::executor::block_on`.

mod advice;
mod cancelling;
mod clocks;
mod hooks;
mod order;
mod parked;
mod patience;
mod pipelines;
mod priority;
mod property;
mod room;
mod stage;
mod starvation;
#[path = "../../support/src/wait.rs"]
mod wait;

use std::time::Duration;

use throttlex::{Allowed, Denied, Limiter};

use stage::{Stage, Task};

type Waiter = Task<Result<Allowed, Denied>>;

impl Stage {
    fn limiter(&self, limits: &str) -> Limiter {
        Limiter::builder(limits).clock(self.clock.clone()).build().unwrap()
    }

    /// A limiter that has just admitted a cost of `used` for the key `()`.
    fn used(&self, limits: &str, used: u64) -> Limiter {
        let limiter = self.limiter(limits);
        limiter.check(()).cost(used).blocking().unwrap();
        limiter
    }

    fn waiter(&self, limiter: &Limiter, cost: u64) -> Waiter {
        let limiter = limiter.clone();
        self.start(async move { limiter.check(()).cost(cost).wait().await })
    }

    fn waiter_for(&self, limiter: &Limiter, timeout: Duration) -> Waiter {
        let limiter = limiter.clone();
        self.start(async move { limiter.check(()).wait_at_most(timeout).await })
    }
}

/// The millisecond at which each was admitted. `None` for those that still wait, or were cancelled.
#[track_caller]
fn admitted(waiters: &[Waiter]) -> Vec<Option<u128>> {
    let time = |waiter: &Waiter| waiter.ended_at().inspect(|time| _ = waiter.gave_at(*time).unwrap());
    waiters.iter().map(|waiter| time(waiter).as_ref().map(Duration::as_millis)).collect()
}
