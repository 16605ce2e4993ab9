//! Pacing streams, readers and writers, on virtual time.

use std::io::ErrorKind;
use std::time::Duration;

use futures::{StreamExt, stream};
use throttlex::{Denied, Limiter, Reason, TokioClock};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

fn limiter(limits: &str) -> Limiter {
    Limiter::builder(limits).clock(TokioClock::new()).build().unwrap()
}

fn data(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

#[tokio::test(start_paused = true)]
async fn items_come_at_the_rate_and_the_end_comes_at_once() {
    let (limiter, start) = (limiter("2/s"), Instant::now());
    let timed = limiter.pace((), stream::iter(0..6)).map(|item| (item.unwrap(), start.elapsed().as_secs()));
    assert_eq!(timed.collect::<Vec<_>>().await, [(0, 0), (1, 0), (2, 1), (3, 1), (4, 2), (5, 2)]);
    assert_eq!(start.elapsed().as_secs(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_item_is_lost_neither_to_a_refusal_nor_to_a_timeout() {
    let mut paced = limiter("5/s").pace((), stream::iter([5, 6, 3])).cost(|item| *item);
    assert_eq!(paced.next().await.unwrap().unwrap(), 5);
    let refused = paced.next().await.unwrap().unwrap_err();
    assert_eq!((refused.item, refused.denied.reason()), (6, Reason::Never));
    assert!(timeout(Duration::from_millis(500), paced.next()).await.is_err());
    assert_eq!(futures::Stream::size_hint(&paced), (1, Some(1)));
    assert_eq!(paced.next().await.unwrap().unwrap(), 3);
    assert!(paced.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn buffers_beyond_the_burst_pass_whole_at_the_rate_under_both_sets_of_traits() {
    let data = data(16_000);
    // The first burst takes no time.
    for (limits, seconds) in
        [("1600/s", 9), ("1600/s burst 3200", 8), ("1600/s leaky", 9), ("1MB/h, 800/s", 19)]
    {
        for way in 0..4 {
            let (limiter, start, mut copy) = (limiter(limits), Instant::now(), Vec::new());
            let mut reader = limiter.pace_reads((), &data[..]);
            match way {
                0 => reader.read_to_end(&mut copy).await.map(drop),
                1 => futures::AsyncReadExt::read_to_end(&mut reader, &mut copy).await.map(drop),
                2 => limiter.pace_writes((), &mut copy).write_all(&data).await,
                _ => futures::AsyncWriteExt::write_all(&mut limiter.pace_writes((), &mut copy), &data).await,
            }
            .unwrap();
            assert!(copy == data);
            // Pieces of uneven size can leave a sixteenth of each window unused.
            let (took, most) = (start.elapsed().as_secs(), seconds + u64::div_ceil(seconds, 16));
            assert!((seconds..=most).contains(&took), "{limits}, way {way}: {took} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn exactly_the_bytes_that_pass_are_charged_and_only_in_the_paced_direction() {
    let (limiter, data) = (limiter("16000/day"), data(2_500));
    // The pipe takes 7 bytes at a time, so nearly every write is short.
    let (near, far) = tokio::io::duplex(7);
    let (mut near, mut far) = (limiter.pace_writes("sent", near), limiter.pace_reads("read", far));
    let mut copy = vec![0; data.len()];
    tokio::try_join!(near.write_all(&data), far.read_exact(&mut copy)).unwrap();
    assert!(copy == data);
    tokio::try_join!(far.write_all(&data), near.read_exact(&mut copy)).unwrap();
    assert!(timeout(Duration::from_secs(1), far.read(&mut copy)).await.is_err());
    near.shutdown().await.unwrap();
    assert_eq!(far.read(&mut copy).await.unwrap(), 0);
    for key in ["sent", "read"] {
        assert_eq!(limiter.check(key).cost(0).await.unwrap().remaining(), 13_500, "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_is_given_up_loses_nothing() {
    let (limiter, data) = (limiter("160/s"), data(30));
    limiter.check(()).cost(160).await.unwrap();
    let mut reader = limiter.pace_reads((), &data[..]);
    assert!(timeout(Duration::from_millis(1), reader.read(&mut [0; 30])).await.is_err());
    let mut first = [0; 4];
    reader.read_exact(&mut first).await.unwrap();
    let (rest, held) = reader.into_parts();
    assert_eq!((held.len(), [&first[..], &held, rest].concat()), (6, data));
}

#[tokio::test(start_paused = true)]
async fn writers_on_one_key_share_its_rate_and_start_no_ban() {
    let (limiter, start) = (limiter("1600/s burst 160; ban 1h"), Instant::now());
    let write = async || {
        limiter.pace_writes("alice", tokio::io::sink()).write_all(&[0; 4_000]).await.unwrap();
        start.elapsed().as_millis()
    };
    let (one, other) = tokio::join!(write(), write());
    assert!([one, other].iter().all(|end| (4_700..5_000).contains(end)), "{one} and {other} ms");
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_lowered_during_a_wait_makes_the_pieces_smaller() {
    let (limiter, data, mut copy) = (limiter("1600/s"), data(150), Vec::new());
    limiter.check(()).cost(1_600).await.unwrap();
    let lower = async {
        sleep(Duration::from_millis(100)).await;
        limiter.set_limits("50/s").unwrap();
    };
    let (mut reader, start) = (limiter.pace_reads((), &data[..]), Instant::now());
    tokio::join!(reader.read_to_end(&mut copy), lower).0.unwrap();
    assert!(copy == data && start.elapsed() >= Duration::from_secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_admits_no_byte_is_an_error_and_no_limit_is_no_wait() {
    let error = limiter("0/s").pace_writes((), Vec::new()).write_all(b"x").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::QuotaExceeded);
    assert_eq!(error.downcast::<Denied>().unwrap().reason(), Reason::Never);
    assert_eq!(limiter("unlimited").pace_writes((), Vec::new()).write(&[0; 99_999]).await.unwrap(), 99_999);
}
