//! Four processes share one limit through Redis, and together admit exactly its count.
//!
//! `cargo run --example fleet --features redis` starts a `redis-server` of its own. To use yours, add `-- redis://HOST`.

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures::future::join_all;
use throttlex::Limiter;
use throttlex::redis::RedisStore;
use throttlex_test_support::Redis;

const LIMIT: &str = "100/min sliding";

fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => {
            let redis = Redis::start();
            launch(&redis.url())
        }
        [url] => launch(url),
        [url, user, ..] => smol::block_on(serve(url, user)),
    }
}

/// Starts this program four times, for a user whom no earlier run has seen.
fn launch(url: &str) -> Result<(), Box<dyn Error>> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([url, &format!("user-{}", std::process::id())]).stdout(Stdio::piped());
    let processes = (0..4).map(|_| command.spawn()).collect::<Result<Vec<_>, _>>()?;

    let mut total = 0;
    for (number, process) in (1..).zip(processes) {
        let admitted: u32 = String::from_utf8(process.wait_with_output()?.stdout)?.trim().parse()?;
        println!("process {number} admitted {admitted} of 250");
        total += admitted;
    }
    println!("together they admitted {total} under {LIMIT}");
    Ok(())
}

/// One process of the fleet, which gets 250 requests for the user, ten at a time.
async fn serve(url: &str, user: &str) -> Result<(), Box<dyn Error>> {
    let limiter = Limiter::builder(LIMIT)
        .name("fleet-example")
        .store(RedisStore::connect(url).await?)
        // After the default of 100 ms, a Redis that is slow would leave each process to its own share.
        .store_timeout(Duration::from_secs(5))
        .build()?;

    let mut admitted = 0;
    for _ in 0..25 {
        admitted += join_all((0..10).map(|_| limiter.check(user))).await.iter().flatten().count();
        smol::Timer::after(Duration::from_millis(10)).await;
    }
    println!("{admitted}");
    Ok(())
}
