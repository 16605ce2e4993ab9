//! Uses the macro with nothing but `throttlex` and the standard library.

#![forbid(unsafe_code)]

use std::error::Error;
use std::future::Future;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use throttlex::{async_trait, testing, throttle, Denied, Limiter, ManualClock, MemoryStore, PolicyLimiter};

#[throttle("2/100ms sliding")]
async fn fetch(page: u32) -> u32 {
    page
}

#[throttle("9/day", key = user, cost = query.len(), store = MemoryStore::new(), name = "search", reject)]
async fn search(user: &str, query: &str) -> Result<usize, Denied> {
    Ok(query.len())
}

#[throttle(policy = policy, attrs(user), timeout = "1s")]
fn login(policy: &PolicyLimiter, user: &str) -> Result<(), Denied> {
    Ok(())
}

#[async_trait]
trait Parser {
    async fn parse(&self, text: &str) -> Result<u8, Box<dyn Error>>;
}

struct Guarded(Limiter);

#[async_trait]
impl Parser for Guarded {
    #[throttle(limiter = self.0, reject)]
    async fn parse(&self, text: &str) -> Result<u8, Box<dyn Error>> {
        Ok(text.parse()?)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let start = Instant::now();
    assert_eq!([1, 2, 3].map(|page| block_on(fetch(page))), [1, 2, 3]);
    assert!(start.elapsed() >= Duration::from_millis(99));

    assert_eq!(block_on(search("alice", "limits"))?, 6);
    assert!(block_on(search("alice", "limits")).is_err());
    block_on(testing::scope(ManualClock::new(), search("alice", "limits")))?;

    let policy = PolicyLimiter::new("rule login { per user; limit 1/day }".parse()?)?;
    assert_eq!([(); 2].map(|()| login(&policy, "alice").is_ok()), [true, false]);

    let parser = Guarded(Limiter::new("4 concurrent; breaker 100% of 1")?);
    assert!(block_on(parser.parse("x")).is_err_and(|error| !error.is::<Denied>()));
    assert!(block_on(parser.parse("7")).is_err_and(|error| error.is::<Denied>()));

    println!("the consumer ran");
    Ok(())
}

fn block_on<F: Future>(future: F) -> F::Output {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
