//! Where the ranks of a host post whether they sleep, where they run, and whether they are gone.

use super::doorbell::Doorbells;
use crate::region::{AtomicU32, Region, fence};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

/// Two cache lines, since processors fetch them in pairs.
const RECORD: usize = 128;

/// A record for each rank, then a dense table of cores for waiting ranks to scan.
pub(crate) struct Board {
    region: Region,
    size: usize,
    doorbells: Doorbells,
}

impl Board {
    pub fn len(size: usize) -> usize {
        size * (RECORD + 4)
    }

    pub fn new(region: Region, size: usize, doorbells: Doorbells) -> Self {
        Self { region, size, doorbells }
    }

    /// Asks for the doorbell. The rank must look for work once more before it sleeps.
    pub fn arm(&self, rank: usize) {
        self.asleep(rank).swap(1, Relaxed);
        // SeqCst: pairs with the fence in `wake`. Either the waker sees the flag, or this rank
        // sees what the waker wrote.
        fence(SeqCst);
    }

    pub fn disarm(&self, rank: usize) {
        self.asleep(rank).swap(0, Relaxed);
        self.doorbells.clear();
    }

    /// Makes sure that each of `ranks` sees this thread's writes before it sleeps, or is woken.
    #[inline(always)]
    pub fn wake(&self, ranks: impl IntoIterator<Item = usize>) {
        fence(SeqCst);
        for rank in ranks {
            if self.asleep(rank).load(Relaxed) != 0 && self.asleep(rank).swap(0, Relaxed) != 0 {
                self.ring(rank);
            }
        }
    }

    #[cold]
    pub fn ring(&self, rank: usize) {
        self.doorbells.ring(rank);
    }

    pub fn knock(&self, rank: usize) {
        // Release: whoever sees this also sees the message that it is about.
        self.knocked(rank).fetch_add(1, Release);
    }

    #[inline]
    pub fn knocks(&self, rank: usize) -> u32 {
        self.knocked(rank).load(Acquire)
    }

    pub fn mark_gone(&self, rank: usize) {
        // Release: whoever sees this also sees the rank's last messages.
        self.gone(rank).store(1, Release);
        self.set_core(rank, None);
    }

    pub fn is_gone(&self, rank: usize) -> bool {
        self.gone(rank).load(Acquire) != 0
    }

    /// The core on which each rank last waited.
    pub fn cores(&self) -> impl Iterator<Item = Option<usize>> {
        (0..self.size).map(|rank| self.core(rank))
    }

    pub fn core(&self, rank: usize) -> Option<usize> {
        (self.core_plus_one(rank).load(Relaxed) as usize).checked_sub(1)
    }

    pub fn set_core(&self, rank: usize, core: Option<usize>) {
        self.core_plus_one(rank).store(core.map_or(0, |core| core as u32 + 1), Relaxed);
    }

    #[inline]
    fn asleep(&self, rank: usize) -> &AtomicU32 {
        self.region.word(rank * RECORD)
    }

    fn gone(&self, rank: usize) -> &AtomicU32 {
        self.region.word(rank * RECORD + 4)
    }

    #[inline]
    fn knocked(&self, rank: usize) -> &AtomicU32 {
        self.region.word(rank * RECORD + 8)
    }

    fn core_plus_one(&self, rank: usize) -> &AtomicU32 {
        self.region.word(self.size * RECORD + rank * 4)
    }
}
