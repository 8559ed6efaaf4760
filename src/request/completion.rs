//! Tells a caller, or a parked future, that a call is done.

use crate::progress::sync::{AtomicUsize, Mutex, lock};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::task::Waker;

const RUNNING: usize = 0;
const PARKED: usize = 1;
const DONE: usize = 2;

pub(super) struct Completion {
    state: AtomicUsize,
    waker: Mutex<Option<Waker>>,
}

impl Completion {
    #[inline]
    pub fn new() -> Self {
        Self { state: AtomicUsize::new(RUNNING), waker: Mutex::new(None) }
    }

    #[inline]
    pub fn done() -> Self {
        Self { state: AtomicUsize::new(DONE), ..Self::new() }
    }

    /// Only between one run's end and the next one's submission.
    pub fn reset(&self) {
        self.state.store(RUNNING, Relaxed);
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.state.load(Acquire) == DONE
    }

    #[inline]
    pub fn complete(&self) {
        if self.state.swap(DONE, AcqRel) == PARKED {
            self.wake();
        }
    }

    pub fn wake(&self) {
        let waker = lock(&self.waker).take();
        waker.into_iter().for_each(Waker::wake);
    }

    /// Returns `false` if it is too late, and `waker` may never be woken.
    pub fn park(&self, waker: &Waker) -> bool {
        *lock(&self.waker) = Some(waker.clone());
        matches!(self.state.compare_exchange(RUNNING, PARKED, AcqRel, Acquire), Ok(_) | Err(PARKED))
    }
}
