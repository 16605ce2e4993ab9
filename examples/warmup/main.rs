//! An algorithm of your own: a limit that starts low for a key that has been idle, and climbs to its count.
//!
//! ```text
//! cargo run --example warmup --features redis,sqlite                      # in memory
//! cargo run --example warmup --features redis,sqlite -- limits.db         # or on SQLite
//! cargo run --example warmup --features redis,sqlite -- redis://localhost # or on Redis
//! ```

use std::time::Duration;

use throttlex::redis::RedisStore;
use throttlex::{PolicyLimiter, Request, SqliteStore};

mod algorithm;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let policy = include_str!("warmup.throttle").parse()?;
    let builder = PolicyLimiter::builder(policy).name("example").algorithm("warmup", algorithm::Warmup::new);
    let limiter = match std::env::args().nth(1) {
        Some(url) if url.contains("://") => builder.store(smol::block_on(RedisStore::connect(url))?),
        Some(path) => builder.store(SqliteStore::open(path)?),
        None => builder,
    };
    let (limiter, request) = (limiter.build()?, Request::new().with("backend", "search"));
    for second in 1..=5 {
        let mut admitted = 0;
        let denied = loop {
            match limiter.check(&request).blocking() {
                Ok(_) => admitted += 1,
                Err(denied) => break denied,
            }
        };
        println!("second {second}: admitted {admitted}");
        std::thread::sleep(denied.retry_after().unwrap_or(Duration::from_secs(1)));
    }
    Ok(())
}
