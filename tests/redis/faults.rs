//! One server that fails in every way.

use std::sync::Arc;
use std::task::{Context, Wake};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use throttlex::redis::RedisStore;
use throttlex::store::{Action, Charge, Mode, Part, Refund, Ticket};
use throttlex::{Limit, Reason, Store, StoreError};
use throttlex_test_support::{Port, Proxy, Redis};

use crate::calls::{
    LONG_TIMEOUT, YEAR, amendment, assert_fails, charges, connect, count, count_within, keys, limiter, unit,
};

const BRIEF: Duration = Duration::from_millis(100);

#[test]
fn a_flushed_script_is_loaded_again_and_order_is_kept() {
    let redis = Redis::start();
    let store = connect(&redis.url());
    for round in 0..3 {
        redis.run::<()>(&["SCRIPT", "FLUSH"]);
        let mut calls: Vec<_> =
            (0..5_000).map(|_| count_within(&store, "k", LONG_TIMEOUT).boxed().shared()).collect();
        calls.iter_mut().for_each(|call| drop(call.clone().now_or_never()));
        let counts = block_on(join_all(calls)).into_iter().map(Result::unwrap);
        assert!(counts.eq(round * 5_000 + 1..=round * 5_000 + 5_000));
    }
}

#[test]
fn it_recovers_from_a_kill_and_a_restart() {
    let mut redis = Redis::start();
    let store = connect(&redis.url());
    assert_eq!(count(&store, "k").unwrap(), 1);
    redis.kill();
    assert_fails(count(&store, "k"), &redis.port().to_string());
    assert_fails(count(&store, "k"), "refused");
    redis.restart();
    assert_eq!(count(&store, "k").unwrap(), 1);
}

#[test]
fn a_connection_that_closed_while_idle_fails_no_call() {
    let redis = Redis::start();
    let store = connect(&redis.url());
    assert_eq!(redis.run::<u64>(&["CLIENT", "KILL", "TYPE", "normal"]), 1);
    // The store's thread has looked at its sockets once this has gone round.
    block_on(store.clear()).unwrap();
    assert_eq!(count(&store, "k").unwrap(), 1);
}

#[test]
fn a_lazy_store_starts_while_redis_is_down() {
    let mut redis = Redis::start();
    redis.kill();
    let store = RedisStore::lazy(redis.url()).unwrap();
    assert_fails(count(&store, "k"), "refused");
    assert!(block_on(RedisStore::connect(redis.url())).unwrap_err().to_string().contains("refused"));
    redis.restart();
    assert_eq!(count(&store, "k").unwrap(), 1);
}

#[test]
fn a_charge_whose_reply_is_lost_is_made_once() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis);
    let store = connect(&proxy.url());
    proxy.drop_next_reply();
    assert_fails(count(&store, "k"), "connection was lost");
    assert_eq!(count(&store, "k").unwrap(), 2);
}

#[test]
fn a_frozen_server_times_each_call_out_by_its_own_timeout() {
    let redis = Redis::start();
    let store = connect(&redis.url());
    redis.freeze();
    let mut waiting = count_within(&store, "waiting", LONG_TIMEOUT).boxed();
    assert!((&mut waiting).now_or_never().is_none());
    for _ in 0..3 {
        let start = Instant::now();
        assert!(matches!(block_on(count_within(&store, "k", BRIEF)), Err(StoreError::Timeout)));
        assert!(start.elapsed() >= BRIEF);
    }
    redis.thaw();
    assert_eq!(block_on(waiting).unwrap(), 1);
    // Only the first was sent: nothing follows a call that has timed out until the server answers.
    assert_eq!(count(&store, "k").unwrap(), 2);
}

#[test]
fn a_reply_that_the_stores_thread_is_late_to_read_is_no_timeout() {
    /// Wakers run on the store's thread, so this one keeps it from running while Redis answers.
    struct Stall(Redis);
    impl Wake for Stall {
        fn wake(self: Arc<Self>) {
            self.0.thaw();
            std::thread::sleep(Duration::from_secs(4));
        }
    }
    let stall = Arc::new(Stall(Redis::start()));
    let store = connect(&stall.0.url());
    stall.0.freeze();
    let mut starved = count_within(&store, "k", Duration::from_secs(3)).boxed();
    assert!((&mut starved).now_or_never().is_none());
    let mut trigger = count_within(&store, "other", BRIEF).boxed();
    assert!(trigger.poll_unpin(&mut Context::from_waker(&stall.clone().into())).is_pending());
    assert_eq!(block_on(starved).unwrap(), 1);
}

#[test]
fn a_silent_connection_is_replaced() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis);
    let store = connect(&proxy.url());
    proxy.swallow(true);
    assert!(matches!(block_on(count_within(&store, "k", BRIEF)), Err(StoreError::Timeout)));
    proxy.swallow(false);
    assert_eq!(count(&store, "k").unwrap(), 1);
}

#[tokio::test]
async fn a_backlog_far_longer_than_the_timeout_is_no_failure() {
    let redis = Redis::start();
    let store = connect(&redis.url());
    let calls = (0..200_000).map(|call| count_within(&store, call % 1_000, Duration::from_secs(1)));
    let counts = join_all(calls).await.into_iter().map(Result::unwrap);
    assert_eq!(counts.sum::<u64>(), 1_000 * (1..=200).sum::<u64>());
}

#[test]
fn a_full_queue_refuses_checks_but_not_amendments_and_dropped_checks_are_discarded() {
    let redis = Redis::start();
    redis.freeze();
    let store = RedisStore::builder(redis.url()).max_queue(3).lazy().unwrap();
    let mut queued: Vec<_> = (0..3).map(|_| count_within(&store, "k", LONG_TIMEOUT).boxed()).collect();
    assert!(queued.iter_mut().all(|call| call.now_or_never().is_none()));
    assert!(matches!(count(&store, "k"), Err(StoreError::QueueFull)));
    assert_eq!(limiter("1/s", &store).check(()).blocking().unwrap_err().reason(), Reason::QueueFull);
    let block = amendment(&unit("blocked"), Action::Block(60_000_000));
    assert!(store.amend(&block).now_or_never().is_none());

    queued.drain(..2).for_each(drop);
    redis.thaw();
    assert_eq!(block_on(queued.remove(0)).unwrap(), 1);
    assert!(block_on(store.decide(&charges(Mode::Check, [unit("blocked")]))).unwrap()[0].banned_for > 0);
}

#[test]
fn a_key_that_is_no_record_fails_alone_until_it_is_reset() {
    let redis = Redis::start();
    let store = connect(&redis.url());
    (0..5).for_each(|key| assert_eq!(count(&store, key).unwrap(), 1));
    let names = keys(&redis);
    let record: Vec<u8> = redis.run(&["GET", &names[3]]);
    redis.run::<()>(&["DEL", &names[0]]);
    redis.run::<()>(&["LPUSH", &names[0], "mine"]);
    redis.run::<()>(&["SET", &names[1], "mine"]);
    redis.run::<()>(&["SET", &names[2], ""]);
    redis::cmd("SET").arg(&names[3]).arg(&record[..record.len() - 1]).exec(&mut redis.connection()).unwrap();

    let results = block_on(join_all((0..500).map(|call| count_within(&store, call % 5, LONG_TIMEOUT))));
    for (call, result) in results.iter().enumerate() {
        assert!(
            matches!((call % 5, result), (0..4, Err(StoreError::BadState(_))) | (4, Ok(_))),
            "{call}: {result:?}"
        );
    }
    assert!(matches!(count(&store, 0), Err(StoreError::BadState(_))));
    assert!(block_on(store.decide(&charges(Mode::Check, [unit(4), unit(0)]))).is_err());
    assert_eq!(count(&store, 4).unwrap(), 102);
    assert_eq!(redis.run::<Vec<String>>(&["LRANGE", &names[0], "0", "-1"]), ["mine"]);
    for key in 0..4 {
        block_on(store.amend(&amendment(&unit(key), Action::Reset))).unwrap();
        assert_eq!(count(&store, key).unwrap(), 1);
    }
}

#[test]
fn a_replica_is_reconnected_to_and_then_named_as_the_cause() {
    let (redis, nobody) = (Redis::start(), Port::free());
    let store = connect(&redis.url());
    assert_eq!(count(&store, "k").unwrap(), 1);
    redis.run::<()>(&["REPLICAOF", "127.0.0.1", &nobody.number().to_string()]);
    let connections = || redis.info::<u64>("total_connections_received").unwrap();
    let before = connections();
    assert_fails(count(&store, "k"), "READONLY");
    assert!(connections() > before + 1);
    redis.run::<()>(&["REPLICAOF", "NO", "ONE"]);
    assert_eq!(count(&store, "k").unwrap(), 2);
}

#[test]
fn damaged_state_never_fails_the_script() {
    let redis = Redis::start();
    let (store, mut random) = (connect(&redis.url()), StdRng::seed_from_u64(6));
    let (bucket, sliding, slots) = (Limit::bucket(9, YEAR), Limit::sliding(9, YEAR), Limit::concurrent(9));
    let hold = |ticket| Mode::Hold { ticket: Ticket(ticket), ttl: Some(600_000_000) };
    for limits in
        [&[bucket, Limit::fixed(9, YEAR)][..], &[sliding], &[slots], &[Limit::leaky(9, YEAR), sliding, slots]]
    {
        let list = limits.iter().map(|limit| Charge::new(limit.quota().unwrap(), 2)).collect();
        let part = Part { charges: list, ban: Some(600_000_000), ..unit("k") };
        let decide = |ticket| block_on(store.decide(&charges(hold(ticket), [part.clone()])));
        let rulings = [1, 2, 3].map(|ticket| decide(ticket).unwrap().remove(0));
        let refunds =
            part.charges.iter().zip(&rulings[0].outcomes).map(|(&Charge { quota, .. }, outcome)| Refund {
                quota,
                cost_name: None,
                receipt: outcome.receipt,
                charged: 2,
                amount: 1,
            });
        let undo = amendment(&part, Action::Undo { ticket: Ticket(1), refunds: refunds.collect() });
        let name = &keys(&redis)[0];
        let (record, mut connection): (Vec<u8>, _) = (redis.run(&["GET", name]), redis.connection());
        for at in 0..3 * record.len() {
            let mut value = record.clone();
            match at / record.len() {
                0 => value.truncate(at),
                1 => value[at % record.len()] = 0,
                _ => value[at % record.len()] = random.random(),
            }
            for call in [&|| decide(4).err(), &|| block_on(store.amend(&undo)).err()] as [&dyn Fn() -> _; 2] {
                redis::cmd("SET").arg(name).arg(&value).exec(&mut connection).unwrap();
                let error = call();
                assert!(matches!(error, None | Some(StoreError::BadState(_))), "{limits:?}, {at}: {error:?}");
            }
        }
        block_on(store.amend(&amendment(&part, Action::Reset))).unwrap();
    }
}
