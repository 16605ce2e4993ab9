//! Tasks on tokio that share a rate and a cap on concurrency. One of them is cancelled while it waits, and
//! the next takes its turn.
//!
//! `cargo run --example tokio`

use std::time::{Duration, Instant};

use throttlex::throttle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

#[throttle("4/s sliding, 2 concurrent")]
async fn download(file: u32, start: Instant) {
    println!("{:.1} s  file {file} starts", start.elapsed().as_secs_f64());
    sleep(Duration::from_millis(300)).await;
}

#[tokio::main]
async fn main() {
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for file in 1..=9 {
        let longest = Duration::from_millis(if file == 5 { 500 } else { 10_000 });
        tasks.spawn(async move {
            if timeout(longest, download(file, start)).await.is_err() {
                println!("{:.1} s  file {file} is cancelled", start.elapsed().as_secs_f64());
            }
        });
        sleep(Duration::from_millis(1)).await;
    }
    tasks.join_all().await;
}
