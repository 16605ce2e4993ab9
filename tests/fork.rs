//! Waiting and metrics in a child of `fork`. It has a test program to itself, so that no other test's thread
//! holds a lock at the moment of the fork.

#![cfg(unix)]
#![allow(unsafe_code, reason = "the standard library cannot fork")]

use std::ffi::{c_int, c_uint};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use throttlex::{Clock, Limiter, SystemClock};
use throttlex_test_support::wait_until;

unsafe extern "C" {
    fn fork() -> c_int;
    fn waitpid(child: c_int, status: &mut c_int, options: c_int) -> c_int;
    safe fn alarm(seconds: c_uint) -> c_uint;
    safe fn _exit(status: c_int) -> !;
}

/// Uses the timers, the background tasks and the sampler of gauges, and then has a child do the same.
fn wait_and_fork(generations: u32, prometheus: &PrometheusHandle) {
    let limiter = Limiter::new("1/20ms").unwrap();
    for _ in 0..3 {
        limiter.check(()).wait().blocking().unwrap();
    }
    let sampled = Limiter::builder("1/h").name(generations.to_string()).build().unwrap();
    sampled.check(()).blocking().unwrap();
    let gauge = format!("throttlex_keys{{limiter=\"{generations}\"}} 1");
    wait_until("the gauge is published", || prometheus.render().contains(&gauge));
    // The recorder has locks too, so the fork comes after the sampler's round and long before its next.
    let (done, ran) = mpsc::channel();
    SystemClock.spawn(Box::pin(async move { done.send(()).unwrap() }));
    ran.recv().unwrap();
    if generations == 0 {
        return;
    }
    // SAFETY: the child uses only the allocator, which survives a fork, the idle recorder, and what it makes itself.
    let child = unsafe { fork() };
    if child == 0 {
        // The signal ends a child that hangs.
        alarm(20);
        _exit(catch_unwind(AssertUnwindSafe(|| wait_and_fork(generations - 1, prometheus))).is_err().into());
    }
    let mut status = -1;
    // SAFETY: `status` is valid for the write.
    assert_eq!((unsafe { waitpid(child, &mut status, 0) }, status), (child, 0));
}

#[test]
fn a_child_and_a_grandchild_wait_and_publish_gauges_after_their_parents_have() {
    wait_and_fork(2, &PrometheusBuilder::new().install_recorder().unwrap());
}
