//! raben leaves the program three quarters of its limits on descriptors and on address space.

use rustix::process::{Resource, getrlimit};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The descriptors of a twin, besides one for each of its ranks on the host.
const DESCRIPTORS: usize = 7;
/// With more, the program's own descriptors could be too high for `select`.
const MOST: usize = 100;
/// About the bytes that it maps for each of those ranks. Few are ever touched.
const MAPPED: usize = 128 << 20;

/// The twins, and the sum of their ranks on this host.
static TWINS: AtomicUsize = AtomicUsize::new(0);
static NEIGHBOURS: AtomicUsize = AtomicUsize::new(0);

/// What one twin holds.
pub struct Share(usize);

impl Share {
    pub fn new(neighbours: usize) -> Self {
        TWINS.fetch_add(1, Relaxed);
        NEIGHBOURS.fetch_add(neighbours, Relaxed);
        Self(neighbours)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        TWINS.fetch_sub(1, Relaxed);
        NEIGHBOURS.fetch_sub(self.0, Relaxed);
    }
}

/// Whether there may be another twin, of so many ranks.
pub fn allows(ranks: usize) -> bool {
    let cores = || unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as usize;
    is_within(4, || ranks.min(cores()))
}

/// Whether a twin may be kept for later.
pub fn is_ample() -> bool {
    is_within(8, || 0)
}

/// Whether what raben holds, and would map for more neighbours, is within one of so many parts.
fn is_within(parts: usize, more: impl FnOnce() -> usize) -> bool {
    static LIMITS: LazyLock<[Option<u64>; 2]> =
        LazyLock::new(|| [Resource::Nofile, Resource::As].map(|it| getrlimit(it).current));
    let [descriptors, bytes] = LIMITS.map(|limit| limit.map(|limit| limit as usize / parts));
    let [twins, neighbours] = [&TWINS, &NEIGHBOURS].map(|count| count.load(Relaxed));
    twins < MOST
        && descriptors.is_none_or(|it| DESCRIPTORS * twins + neighbours <= it)
        && bytes.is_none_or(|it| MAPPED * (neighbours + more()) <= it)
}
