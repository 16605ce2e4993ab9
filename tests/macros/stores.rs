//! `store = ..` on a real Redis. Each function has a store client of its own, as each process would.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};

use futures::future::join_all;
use throttlex::redis::RedisStore;
use throttlex::{Event, Limiter, Reason, throttle};
use throttlex_test_support::{Redis, wait_until};

use crate::forms::{AppError, reason};
use crate::stage::secs;

/// A loaded machine can outlast the store timeout, and a degraded call has no say in these tests.
fn unless_degraded(result: Result<(), AppError>) -> Option<Option<Reason>> {
    Some(reason(result)).filter(|reason| *reason != Some(Reason::StoreUnavailable))
}

#[test]
fn clients_on_any_executor_share_one_limit() {
    static URL: OnceLock<String> = OnceLock::new();
    static MADE: AtomicUsize = AtomicUsize::new(0);

    fn redis() -> RedisStore {
        MADE.fetch_add(1, SeqCst);
        RedisStore::lazy(URL.get().unwrap()).unwrap()
    }

    #[throttle("4/hour; on failure deny", store = redis(), name = "vendor", key = org, reject)]
    async fn read(org: u64) -> Result<(), AppError> {
        Ok(())
    }

    #[throttle("4/hour; on failure deny", store = redis(), name = "vendor", key = org, reject)]
    fn write(org: u64) -> Result<(), AppError> {
        Ok(())
    }

    let server = Redis::start();
    URL.set(server.url()).unwrap();
    let tokio = || tokio::runtime::Builder::new_current_thread().build().unwrap();
    let mut org = 0;
    wait_until("a round with no timeout", || {
        org += 1;
        let first =
            [tokio().block_on(read(org)), smol::block_on(read(org)), futures::executor::block_on(read(org))];
        let calls = first.into_iter().chain([write(org), write(org), tokio().block_on(read(org))]);
        let Some(answers) = calls.map(unless_degraded).collect::<Option<Vec<_>>>() else { return false };
        assert_eq!(answers, [None, None, None, None, Some(Reason::Limited), Some(Reason::Limited)]);
        true
    });
    assert_eq!(MADE.load(SeqCst), 2);
}

#[test]
fn the_plain_form_waits_for_a_slot_that_another_client_holds() {
    static URL: OnceLock<String> = OnceLock::new();

    fn redis() -> RedisStore {
        RedisStore::lazy(URL.get().unwrap()).unwrap()
    }

    #[throttle("1 concurrent; on failure deny", store = redis(), name = "export")]
    async fn export(done: &AtomicUsize) {
        done.fetch_add(1, SeqCst);
    }

    let server = Redis::start();
    URL.set(server.url()).unwrap();
    let other = Limiter::builder("1 concurrent").name("export").store(redis()).store_timeout(secs(60));
    let other = other.build().unwrap();
    let (permit, done) = (other.acquire(()).blocking().unwrap(), AtomicUsize::new(0));
    std::thread::scope(|threads| {
        threads.spawn(|| smol::block_on(join_all((0..3).map(|_| export(&done)))));
        let commands = || server.info::<u64>("total_commands_processed").unwrap();
        let before = commands();
        wait_until("the waiter has had time to ask", || commands() > before + 50);
        assert_eq!(done.load(SeqCst), 0);
        drop(permit);
    });
    assert_eq!(done.load(SeqCst), 3);
}

#[test]
fn a_lease_holds_the_limit_with_few_calls() {
    static URL: OnceLock<String> = OnceLock::new();

    #[throttle(
        "20000/366d; lease 1min; on failure deny",
        store = RedisStore::lazy(URL.get().unwrap()).unwrap(),
        name = "leased",
        reject
    )]
    async fn call() -> Result<(), AppError> {
        Ok(())
    }

    let server = Redis::start();
    URL.set(server.url()).unwrap();
    let answers = std::iter::repeat_with(|| reason(smol::block_on(call())));
    let admitted =
        answers.take_while(|answer| *answer != Some(Reason::Limited)).filter(Option::is_none).count();
    assert!((10_000..=20_000).contains(&admitted), "{admitted}");
    assert!(server.info::<u64>("total_commands_processed").unwrap() < 2_500);
}

#[test]
fn a_store_that_is_down_leaves_the_limit_in_force_and_is_reported() {
    static URL: OnceLock<String> = OnceLock::new();
    static FAILED: Mutex<Vec<String>> = Mutex::new(Vec::new());

    fn hear(event: &Event<'_>) {
        if let Event::StoreError { store, .. } = event {
            FAILED.lock().unwrap().push((*store).to_owned());
        }
    }

    #[throttle(
        "4/hour; nodes 2",
        store = RedisStore::lazy(URL.get().unwrap()).unwrap(),
        name = "down",
        on_event = hear,
        reject
    )]
    fn call() -> Result<(), AppError> {
        Ok(())
    }

    let mut server = Redis::start();
    URL.set(server.url()).unwrap();
    server.kill();
    assert_eq!([(); 3].map(|()| reason(call())), [None, None, Some(Reason::Limited)]);
    assert_eq!(FAILED.lock().unwrap()[0], "default");
}
