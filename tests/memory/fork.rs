//! Waiting in a child of `fork`. It has a test program to itself, so that no other test's thread holds a lock
//! at the moment of the fork.

#![cfg(unix)]
#![allow(unsafe_code, reason = "the standard library cannot fork")]

use std::ffi::{c_int, c_uint};
use std::panic::catch_unwind;
use std::sync::mpsc;

use throttlex::{Clock, Limiter, SystemClock};

unsafe extern "C" {
    fn fork() -> c_int;
    fn waitpid(child: c_int, status: &mut c_int, options: c_int) -> c_int;
    safe fn alarm(seconds: c_uint) -> c_uint;
    safe fn _exit(status: c_int) -> !;
}

/// Uses the timers and the background tasks, and then has a child do the same.
fn wait_and_fork(generations: u32) {
    let limiter = Limiter::new("1/20ms").unwrap();
    for _ in 0..3 {
        limiter.check(()).wait().blocking().unwrap();
    }
    let (done, ran) = mpsc::channel();
    SystemClock.spawn(Box::pin(async move { done.send(()).unwrap() }));
    ran.recv().unwrap();
    if generations == 0 {
        return;
    }
    // SAFETY: the child uses only the allocator, which survives a fork, and what it makes itself.
    let child = unsafe { fork() };
    if child == 0 {
        // The signal ends a child that hangs.
        alarm(20);
        _exit(catch_unwind(|| wait_and_fork(generations - 1)).is_err().into());
    }
    let mut status = -1;
    // SAFETY: `status` is valid for the write.
    assert_eq!((unsafe { waitpid(child, &mut status, 0) }, status), (child, 0));
}

#[test]
fn a_child_and_a_grandchild_wait_after_their_parents_have() {
    wait_and_fork(2);
}
