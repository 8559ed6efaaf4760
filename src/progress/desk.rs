//! One communicator's work, which one thread at a time may advance.

use super::sync::{AtomicBool, AtomicUsize, Mutex, MutexGuard, fence, lock, try_lock};
use super::work::{Load, Work};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

pub(crate) struct Desk<W: Work> {
    work: Mutex<W>,
    /// The jobs that came while the desk was taken.
    tray: Mutex<VecDeque<W::Job>>,
    in_tray: AtomicUsize,
    /// The load as its holder last saw it.
    jobs: AtomicUsize,
    heavy: AtomicBool,
    /// Whether a caller has been at it since the background thread last checked.
    visited: AtomicBool,
    /// Whether a thread may have gone to sleep without the look that it wanted.
    owes_a_look: AtomicBool,
}

impl<W: Work> Desk<W> {
    pub(super) fn new(work: W) -> Self {
        Self {
            work: Mutex::new(work),
            tray: Mutex::new(VecDeque::new()),
            in_tray: AtomicUsize::new(0),
            jobs: AtomicUsize::new(0),
            heavy: AtomicBool::new(false),
            visited: AtomicBool::new(false),
            owes_a_look: AtomicBool::new(false),
        }
    }

    /// The unfinished jobs. It may count one twice, but never misses one.
    #[inline]
    pub fn backlog(&self) -> usize {
        // Acquire: pairs with the release in `accept_all`, which counts the jobs first.
        self.in_tray.load(Acquire) + self.jobs.load(Relaxed)
    }

    /// Keeps the background thread away for now.
    #[inline]
    pub fn visit(&self) {
        self.visited.store(true, Relaxed);
    }

    pub(super) fn is_visited(&self) -> bool {
        self.visited.load(Relaxed)
    }

    pub(super) fn forget_visits(&self) {
        self.visited.store(false, Relaxed);
    }

    #[inline]
    pub(super) fn is_heavy(&self) -> bool {
        self.heavy.load(Relaxed)
    }

    #[inline]
    pub(super) fn take(&self) -> MutexGuard<'_, W> {
        lock(&self.work)
    }

    #[inline]
    pub(super) fn try_take(&self) -> Option<MutexGuard<'_, W>> {
        try_lock(&self.work)
    }

    /// Like `try_take`. If that fails, the holder will wake the sleepers when it leaves.
    pub(super) fn take_or_book(&self) -> Option<MutexGuard<'_, W>> {
        self.try_take().or_else(|| {
            self.owes_a_look.store(true, Relaxed);
            // SeqCst: pairs with the fence in `leave`.
            fence(SeqCst);
            self.try_take()
        })
    }

    /// Gives up the desk. Loads that follow see whoever has not seen this thread's work.
    #[inline]
    pub(super) fn leave(&self, work: MutexGuard<W>) -> Load {
        let load = self.record(&work);
        drop(work);
        fence(SeqCst);
        load
    }

    pub(super) fn settle_debt(&self) -> bool {
        self.owes_a_look.swap(false, Relaxed)
    }

    pub(super) fn put_in_tray(&self, job: W::Job) {
        let mut tray = lock(&self.tray);
        tray.push_back(job);
        self.in_tray.store(tray.len(), Relaxed);
        drop(tray);
        fence(SeqCst);
    }

    #[inline]
    pub(super) fn has_tray(&self) -> bool {
        self.in_tray.load(Relaxed) > 0
    }

    /// Returns whether there was anything in it.
    #[inline]
    pub(super) fn empty_tray(&self, work: &mut W) -> bool {
        let waiting = self.has_tray();
        if waiting {
            self.accept_all(work);
        }
        waiting
    }

    #[cold]
    fn accept_all(&self, work: &mut W) {
        let mut tray = lock(&self.tray);
        while let Some(job) = tray.pop_front() {
            // This may run a user's waker, and that may submit a job.
            drop(tray);
            work.accept(job);
            self.record(work);
            tray = lock(&self.tray);
        }
        self.in_tray.store(0, Release);
    }

    #[inline]
    fn record(&self, work: &W) -> Load {
        let load = work.load();
        self.jobs.store(load.jobs, Relaxed);
        self.heavy.store(load.heavy, Relaxed);
        load
    }
}
