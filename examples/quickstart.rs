//! Calls that are admitted, delayed and refused, in memory.
//!
//! `cargo run --release --example quickstart`

use std::error::Error;
use std::time::Instant;

use throttlex::{Denied, Limiter, throttle};

/// Callers wait their turn.
#[throttle("3/s sliding")]
async fn fetch(page: u32) -> String {
    format!("page {page}")
}

/// Each user has a limit of their own, and gets an error at once when it is used up.
#[throttle("2/min", key = user, reject)]
async fn search(user: &str) -> Result<String, Denied> {
    Ok(format!("results for {user}"))
}

fn main() -> Result<(), Box<dyn Error>> {
    futures::executor::block_on(async {
        println!("#[throttle(\"3/s sliding\")]");
        for page in 1..=7 {
            let asked = Instant::now();
            let text = fetch(page).await;
            match asked.elapsed().as_secs_f64() {
                ..0.5 => println!("  admitted  {text}"),
                waited => println!("  delayed   {text}, by {waited:.1} s"),
            }
        }

        println!("\n#[throttle(\"2/min\", key = user, reject)]");
        for user in ["alice", "alice", "alice", "bob"] {
            match search(user).await {
                Ok(results) => println!("  admitted  {results}"),
                Err(denied) => println!("  refused   {user}: {denied}"),
            }
        }

        println!("\nLimiter::new(\"10/s burst 20, 1000/day fixed\")");
        let limiter = Limiter::new("10/s burst 20, 1000/day fixed")?;
        for cost in [15, 5, 5, 50] {
            match limiter.check("alice").cost(cost).await {
                Ok(allowed) => println!("  admitted  a cost of {cost}, with {} left", allowed.remaining()),
                Err(denied) => println!("  refused   a cost of {cost}: {denied}"),
            }
        }
        Ok(())
    })
}
