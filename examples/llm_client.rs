//! A client of a language model that keeps within its provider's limits on requests, tokens and concurrency.
//!
//! A call's tokens are known only afterwards, so it reserves the most that it may use and then settles.
//! The provider is simulated, and its limits are by the second so that the run is short.
//!
//! `cargo run --example llm_client`

use std::error::Error;
use std::time::{Duration, Instant};

use throttlex::{Denied, Limiter};

/// The most tokens that a reply may have.
const MAX_TOKENS: u64 = 400;

struct Client {
    limiter: Limiter,
    start: Instant,
}

/// What the provider sends.
enum Reply {
    Complete { tokens: u64 },
    Stream { chunks: u64, tokens_each: u64 },
    TooManyRequests { retry_after: Duration },
}

impl Client {
    async fn complete(&self, org: &str, prompt: &str) -> Result<(), Box<dyn Error>> {
        let input = prompt.len().div_ceil(4) as u64;
        for attempt in 1.. {
            let call = self.limiter.acquire(org).cost_of("tokens", input + MAX_TOKENS);
            let permit = call.wait_at_most(Duration::from_secs(10)).await?;
            self.log(prompt, &format!("reserved {}", input + MAX_TOKENS));

            match provider(prompt, attempt).await {
                Reply::Complete { tokens } => {
                    permit.settle_of("tokens", input + tokens).await;
                    self.log(prompt, &format!("settled at {}", input + tokens));
                    break;
                }
                Reply::Stream { chunks, tokens_each } => {
                    // Whenever the stream is cut off, dropping the permit settles what was used so far.
                    for chunk in 1..=chunks {
                        permit.set_cost_of("tokens", input + chunk * tokens_each);
                        smol::Timer::after(Duration::from_millis(20)).await;
                    }
                    self.log(prompt, &format!("streamed, and settled at {}", input + chunks * tokens_each));
                    break;
                }
                Reply::TooManyRequests { retry_after } => {
                    // The block comes first, so that no waiter takes what the refund frees.
                    self.limiter.block(org, retry_after).await?;
                    permit.refund().await;
                    self.log(prompt, &format!("got 429: refunded, and everybody pauses for {retry_after:?}"));
                }
            }
        }
        Ok(())
    }

    fn log(&self, prompt: &str, what: &str) {
        println!("{:.2} s  {prompt:<20.20} {what}", self.start.elapsed().as_secs_f64());
    }
}

async fn provider(prompt: &str, attempt: u32) -> Reply {
    smol::Timer::after(Duration::from_millis(100)).await;
    match prompt {
        "Tell a story" => Reply::Stream { chunks: 5, tokens_each: 30 },
        "Review this patch" if attempt == 1 => {
            Reply::TooManyRequests { retry_after: Duration::from_millis(500) }
        }
        _ => Reply::Complete { tokens: 60 },
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let limiter = Limiter::new("20/s, 1000/s cost tokens, 4 concurrent")?;
    let client = Client { limiter, start: Instant::now() };
    let book = "Sum up this book: ".repeat(500);
    let prompts = ["Say hello", "Tell a story", "Review this patch", "Name a colour", "Write a haiku", &book];
    let calls = prompts.map(async |prompt| match client.complete("acme", prompt).await {
        Err(error) if error.is::<Denied>() => {
            client.log(prompt, &format!("refused: {error}"));
            Ok(())
        }
        other => other,
    });
    smol::block_on(futures::future::try_join_all(calls)).map(drop)
}
