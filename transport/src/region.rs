//! Memory that the ranks of a host share.

#![allow(unsafe_code)]

use crate::error::{Error, cannot};
use crate::system;
use rustix::mm::{MapFlags, ProtFlags};
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

pub(crate) use std::sync::atomic::{AtomicU32, fence};

/// File offsets are multiples of this, which is the largest page size in use.
pub(crate) const PAGE: usize = 64 << 10;

/// Makes the file behind a host's regions.
pub(crate) fn create_file() -> Result<OwnedFd, Error> {
    system::memory_file().map_err(cannot("create shared memory"))
}

/// A mapped part of the host's file. It starts as zeros, and takes memory only where touched.
pub(crate) struct Region {
    base: NonNull<u8>,
    len: usize,
    lease: Option<Lease>,
}

/// What the last of a region's users needs to give its memory back.
struct Lease {
    file: Arc<OwnedFd>,
    offset: u64,
    users: Users,
}

/// Who shares a leased region. Its last words hold their shares.
pub(crate) struct Users {
    pub count: usize,
    pub me: usize,
    pub is_gone: Box<dyn Fn(usize) -> bool + Send + Sync>,
    /// Has them look again, since they may be waiting for what this one held.
    pub wake: Box<dyn Fn() + Send + Sync>,
}

pub(crate) enum Share {
    InUse = 0,
    /// Its user may come back to it.
    Resting,
    Dropped,
}

impl Users {
    /// The bytes that so many need at the end of their region.
    pub fn room(count: usize) -> usize {
        4 * count
    }
}

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for Region {}
// SAFETY: safe methods hand out only atomics.
unsafe impl Sync for Region {}

impl Region {
    pub fn map(file: impl AsFd, offset: u64, len: usize) -> Result<Self, Error> {
        // Past the limit, the kernel would send a signal and not an error.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        let end = offset.saturating_add(len as u64);
        if end > limit.unwrap_or(u64::MAX).min(i64::MAX as u64) {
            return Err(cannot("grow shared memory")(
                "it has reached the limit on a file's size, `ulimit -f`",
            ));
        }
        // The seal refuses this if another rank has already made the file longer.
        match rustix::fs::ftruncate(&file, end) {
            Ok(()) | Err(rustix::io::Errno::PERM) => {}
            Err(cause) => return Err(cannot("grow shared memory")(cause)),
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an address that nothing else uses.
        let base = unsafe {
            rustix::mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, offset)
        };
        let base = base.map_err(|cause| {
            let needs = format!("{cause}: it takes {} MiB more of address space", len >> 20);
            cannot("map shared memory")(needs)
        })?;
        let base = NonNull::new(base.cast()).ok_or_else(|| cannot("map shared memory")("null"))?;
        Ok(Self { base, len, lease: None })
    }

    /// Like `map`, for memory that goes back to the system once each user has dropped it or died.
    pub fn lease(file: Arc<OwnedFd>, offset: u64, len: usize, users: Users) -> Result<Self, Error> {
        let mut region = Self::map(&file, offset, len)?;
        region.lease = Some(Lease { file, offset, users });
        Ok(region)
    }

    /// The word that has this byte.
    #[inline]
    pub fn word(&self, at: usize) -> &AtomicU32 {
        assert!(at < self.len);
        // SAFETY: it is aligned, in a mapping of whole pages. Callers of `bytes` keep payloads
        // apart from words.
        unsafe { AtomicU32::from_ptr(self.base.as_ptr().add(at & !3).cast()) }
    }

    /// Like `word`, in a region that holds nothing but wide ones.
    #[inline]
    pub fn wide_words(&self, at: usize, count: usize) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, and only ever reached through such words.
        let all = unsafe { slice::from_raw_parts(self.base.as_ptr().cast(), self.len / 8) };
        &all[at / 8..at / 8 + count]
    }

    /// # Safety
    /// The bytes are in the region, and nobody writes them while the slice lives.
    #[inline]
    pub unsafe fn bytes(&self, at: usize, len: usize) -> &[u8] {
        // SAFETY: the caller vouches for it.
        unsafe { slice::from_raw_parts(self.pointer(at, len), len) }
    }

    /// # Safety
    /// The bytes are in the region, and nobody else reads or writes them while the slice lives.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the protocol, not the borrow, grants the access")]
    pub unsafe fn bytes_mut(&self, at: usize, len: usize) -> &mut [u8] {
        // SAFETY: the caller vouches for it.
        unsafe { slice::from_raw_parts_mut(self.pointer(at, len), len) }
    }

    /// Starts to fetch these cache lines. Only x86-64 acts on it.
    #[inline]
    pub fn prefetch(&self, at: usize, len: usize) {
        #[cfg(target_arch = "x86_64")]
        for line in 0..len.div_ceil(64) {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            let line = self.base.as_ptr().wrapping_add(at + line * 64);
            // SAFETY: a prefetch cannot fault, and every x86-64 has it.
            unsafe { _mm_prefetch(line.cast(), _MM_HINT_T0) }
        }
        let _ = (at, len);
    }

    /// Like `prefetch`, and takes the lines from the cores that have them.
    #[inline]
    pub fn prefetch_to_write(&self, at: usize, len: usize) {
        #[cfg(target_arch = "x86_64")]
        for line in 0..len.div_ceil(64) {
            crate::copy::x86::prefetch_to_write(self.base.as_ptr().wrapping_add(at + line * 64));
        }
        let _ = (at, len);
    }

    /// Whether one of the users of a leased region no longer uses it, or is gone.
    pub fn has_left(&self, user: usize) -> bool {
        self.lease.as_ref().is_some_and(|Lease { users, .. }| {
            user < users.count && (!self.is(user, Share::InUse) || (users.is_gone)(user))
        })
    }

    pub fn set_share(&self, share: Share) {
        if let Some(Lease { users, .. }) = &self.lease {
            // SeqCst: of two users that drop it at once, one at least sees the other.
            self.share(users.me).store(share as u32, SeqCst);
            (users.wake)();
        }
    }

    /// Returns whether nobody needs the region any more.
    fn give_up_share(&self, users: &Users) -> bool {
        self.set_share(Share::Dropped);
        // If its own word is clear, another has freed the region, and this look took a page again.
        (0..users.count).all(|user| self.is(user, Share::Dropped) || (users.is_gone)(user))
            || !self.is(users.me, Share::Dropped)
    }

    fn is(&self, user: usize, share: Share) -> bool {
        self.share(user).load(SeqCst) == share as u32
    }

    fn share(&self, user: usize) -> &AtomicU32 {
        self.word(self.len - 4 - 4 * user)
    }

    #[inline]
    fn pointer(&self, at: usize, len: usize) -> *mut u8 {
        debug_assert!(at + len <= self.len);
        self.base.as_ptr().wrapping_add(at)
    }
}

/// So many of a region's [wide words](Region::wide_words), found once.
pub(crate) struct WideWords<const N: usize> {
    words: NonNull<[AtomicU64; N]>,
    _mapping: Arc<Region>,
}

impl<const N: usize> WideWords<N> {
    pub fn new(region: &Arc<Region>, at: usize) -> Self {
        Self { words: NonNull::from(region.wide_words(at, N)).cast(), _mapping: Arc::clone(region) }
    }

    #[inline]
    pub fn get(&self) -> &[AtomicU64; N] {
        // SAFETY: there are so many, in a mapping that this keeps.
        unsafe { self.words.as_ref() }
    }
}

// SAFETY: it is a reference to atomics.
unsafe impl<const N: usize> Send for WideWords<N> {}
// SAFETY: as above.
unsafe impl<const N: usize> Sync for WideWords<N> {}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some(Lease { file, offset, users }) = &self.lease
            && self.give_up_share(users)
        {
            system::give_memory_back(file, *offset, self.len as u64);
        }
        // SAFETY: this is the whole mapping, and every borrow of it has ended.
        let _ = unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), self.len) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_user_alive_gives_the_memory_back() {
        let file = Arc::new(create_file().unwrap());
        let is_held = || rustix::fs::fstat(&file).unwrap().st_blocks > 0;
        let lease = |me| {
            let (is_gone, wake) = (Box::new(|user| user == 1), Box::new(|| ()));
            let users = Users { count: 3, me, is_gone, wake };
            Region::lease(Arc::clone(&file), 0, PAGE, users).unwrap()
        };
        let [first, last] = [0, 2].map(lease);
        last.set_share(Share::Resting);
        assert!(first.has_left(2));
        drop(first);
        assert!(is_held());
        drop(last);
        assert!(!is_held());
    }
}
