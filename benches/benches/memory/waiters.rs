//! How much of a rate waiters get on the real clock.

use std::time::Instant;

use futures::future::join_all;
use throttlex::Limiter;
use throttlex_benches::{row, table};

const CALLS: usize = 2_000;

pub fn run() {
    table(
        "Waiters on `1000/s burst 100`, after the burst",
        &["Waiters", "Calls a second", "Share of the rate"],
    );
    for waiters in [1, 200] {
        let limiter = Limiter::new("1000/s burst 100").unwrap();
        let waiter = || async {
            for _ in 0..CALLS / waiters {
                limiter.check(()).wait().await.unwrap();
            }
        };
        limiter.check(()).cost(100).blocking().unwrap();
        let start = Instant::now();
        smol::block_on(join_all((0..waiters).map(|_| waiter())));
        let rate = CALLS as f64 / start.elapsed().as_secs_f64();
        row(&[waiters.to_string(), format!("{rate:.1}"), format!("{:.2}%", rate / 10.0)]);
    }
}
