//! The primitives that loom replaces. Panics are caught and reported where they happen, so a
//! poisoned lock is taken like any other.

use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

pub(crate) use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard};
pub(crate) use std::thread::{Builder, JoinHandle, yield_now};

#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline]
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Waits once for `signal` if `blocked` holds.
pub(crate) fn wait_if<T>(
    mutex: &Mutex<T>,
    signal: &Condvar,
    timeout: Option<Duration>,
    blocked: impl FnOnce(&mut T) -> bool,
) {
    let mut guard = lock(mutex);
    match timeout {
        _ if !blocked(&mut guard) => {}
        Some(timeout) => drop(signal.wait_timeout(guard, timeout)),
        None => drop(signal.wait(guard)),
    }
}
