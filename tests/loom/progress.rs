//! The real hub, over loom's primitives and with no clock.

#[path = "../../src/progress/background.rs"]
mod background;
#[path = "../../src/progress/desk.rs"]
pub mod desk;
#[path = "../../src/progress/hub.rs"]
pub mod hub;
#[path = "../../src/progress/seat.rs"]
mod seat;
#[path = "../../src/progress/sleepers.rs"]
mod sleepers;
#[path = "../../src/progress/work.rs"]
pub mod work;

pub mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicUsize, fence};
    pub use loom::sync::{Condvar, Mutex, MutexGuard};
    pub use loom::thread::{Builder, JoinHandle, yield_now};
    use std::time::Duration;

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }

    pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
        mutex.try_lock().ok()
    }

    pub fn wait_if<T>(
        mutex: &Mutex<T>,
        signal: &Condvar,
        timeout: Option<Duration>,
        blocked: impl FnOnce(&mut T) -> bool,
    ) {
        let mut guard = lock(mutex);
        if blocked(&mut guard) && timeout.is_none() {
            return drop(signal.wait(guard));
        }
        drop(guard);
        if timeout.is_some() {
            loom::thread::yield_now();
        }
    }
}

/// Threads sleep and park at the first chance, where the races are.
mod pace {
    use raben::transport::Company;
    use std::time::Duration;

    #[derive(Default)]
    pub struct Wait(());

    #[derive(Default)]
    pub struct Naps(());

    pub struct Shift;

    #[derive(Default)]
    pub struct Checks(());

    impl Checks {
        pub fn is_due(&mut self) -> bool {
            false
        }
    }

    impl Wait {
        pub fn restart(&mut self) -> bool {
            false
        }

        pub fn pause(&mut self, _: Company) -> bool {
            false
        }

        pub fn pause_in_background(&mut self, _: Company) -> bool {
            false
        }

        pub fn has_time_to_spare(&self) -> bool {
            false
        }

        pub fn before_sleep(&mut self, _: Option<Duration>) {
            loom::thread::yield_now();
        }
    }

    impl Naps {
        pub fn next(&self) -> Duration {
            Duration::ZERO
        }

        pub fn record(&mut self, _: bool, _: bool) -> bool {
            true
        }
    }

    impl Shift {
        pub fn begin() -> Self {
            Self
        }

        pub fn is_over(&self) -> bool {
            true
        }
    }
}
