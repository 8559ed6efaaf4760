//! The GPU memory that the ranks of a host show each other. Each writes only its own.
//!
//! A window has a *share* of its rank's input for each rank to combine, and then that rank's result.
//! Callers' buffers are never shown: the driver cannot export those from pools, and a peer could
//! outstay them.

use super::driver::{Direction, Gpu};
use super::{Cuda, Recipe};
use crate::Error;
use crate::buffer::Layout;
use crate::device::Rows;
use cudarc::driver::sys;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null_mut, with_exposed_provenance_mut as handle};

/// The bytes of input in a window. A GPU copies them in about the time that a wait for it takes.
const INPUT: usize = 32 << 20;
const THREADS_PER_BLOCK: usize = 256;

/// What opens a window in another process.
pub(crate) type Ticket = [u8; 64];

/// Where a buffer's elements are on a GPU.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub(in crate::device) memory: &'a Cuda,
    pub(in crate::device) layout: &'a Layout,
    pub(in crate::device) element_size: usize,
}

pub(crate) struct Window {
    gpu: &'static Gpu,
    own: Cuda,
    ticket: Ticket,
    rank: usize,
    ranks: usize,
    /// The address of each rank's window, as far as they have been opened.
    all: Vec<u64>,
}

impl Window {
    /// On the same GPU as `site`.
    pub fn new(site: Site, rank: usize, ranks: usize) -> Result<Self, Error> {
        let gpu = site.memory.gpu_at(0)?;
        let own = Cuda::allocate_on(gpu, share_of(ranks) * (ranks + 1))?;
        let mut ticket = sys::CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: it only writes the ticket.
        gpu.call("share memory", || unsafe { sys::cuIpcGetMemHandle(&mut ticket, own.address) })?;
        Ok(Self { gpu, own, ticket: bytemuck::cast(ticket.reserved), rank, ranks, all: Vec::new() })
    }

    /// The most bytes in a share.
    pub fn share(&self) -> usize {
        share_of(self.ranks)
    }

    /// Gets ready for a call, and gives the ticket if it can serve it.
    pub fn offer<'a>(
        &self,
        recipe: Recipe,
        mut sites: impl Iterator<Item = Site<'a>>,
    ) -> Option<Ticket> {
        let is_here =
            |site: Site| site.memory.gpu_at(0).is_ok_and(|gpu| std::ptr::eq(gpu, self.gpu));
        (sites.all(is_here) && self.gpu.kernel(recipe).is_ok()).then_some(self.ticket)
    }

    /// Opens the other ranks' windows, unless that has been done.
    pub fn open(&mut self, tickets: impl Iterator<Item = Ticket>) -> Result<(), Error> {
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        for (rank, ticket) in tickets.enumerate().skip(self.all.len()) {
            let (mut address, reserved) = (self.own.address, bytemuck::cast(ticket));
            if rank != self.rank {
                // SAFETY: the driver checks the ticket, and only writes the address.
                self.gpu.call("open a rank's memory", || unsafe {
                    sys::cuIpcOpenMemHandle_v2(
                        &mut address,
                        sys::CUipcMemHandle { reserved },
                        flags,
                    )
                })?;
            }
            self.all.push(address);
        }
        Ok(())
    }

    /// Starts to copy some bytes of the input to the share that `rank` combines.
    pub fn load(&self, input: Site, bytes: Range<usize>, rank: usize) -> Result<(), Error> {
        self.copy(input, bytes, self.place(self.rank, rank), Direction::Pack)
    }

    /// Starts to combine `len` elements of this rank's share of every window.
    pub fn combine(&self, recipe: Recipe, len: usize, after: Site) -> Result<(), Error> {
        assert!(recipe.ranks == self.ranks && len * recipe.element_size() <= self.share());
        if len == 0 {
            return Ok(());
        }
        let mut values = vec![len as u64, self.place(self.rank, self.ranks)];
        values.extend((0..self.ranks).map(|owner| self.place(owner, self.rank)));
        let mut arguments: Vec<*mut c_void> =
            values.iter_mut().map(|value| (&raw mut *value).cast()).collect();
        let (kernel, stream) = (handle(self.gpu.kernel(recipe)?), handle(after.memory.stream));
        let (blocks, threads) = (len.div_ceil(THREADS_PER_BLOCK) as u32, THREADS_PER_BLOCK as u32);
        let arguments = arguments.as_mut_ptr();
        // SAFETY: these are the kernel's arguments, and it stays within the shares.
        self.gpu.call("start a kernel", || unsafe {
            sys::cuLaunchKernel(
                kernel,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                arguments,
                null_mut(),
            )
        })
    }

    /// Starts to copy the result that `rank` has to some bytes of the output.
    pub fn fetch(&self, output: Site, bytes: Range<usize>, rank: usize) -> Result<(), Error> {
        self.copy(output, bytes, self.place(rank, self.ranks), Direction::Unpack)
    }

    /// Waits for all that has been started for a buffer.
    pub fn finish(&self, site: Site) -> Result<(), Error> {
        // SAFETY: the stream outlives its memory.
        self.gpu.call("reduce", || unsafe { sys::cuStreamSynchronize(handle(site.memory.stream)) })
    }

    fn place(&self, owner: usize, share: usize) -> u64 {
        self.all[owner] + (share * self.share()) as u64
    }

    fn copy(
        &self,
        Site { memory, layout, element_size: size }: Site,
        bytes: Range<usize>,
        place: u64,
        direction: Direction,
    ) -> Result<(), Error> {
        let elements = bytes.start / size..bytes.end / size;
        Rows::of(layout, &elements, size).into_iter().try_for_each(|(rows, at)| {
            memory.check_copy(rows, at, self.share())?;
            // SAFETY: both ends are in bounds, and the engine keeps ranks from each other's way.
            unsafe {
                self.gpu.copy((memory.address, rows), place + at as u64, direction, memory.stream)
            }
        })
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        for &address in self.all.iter().filter(|&&address| address != self.own.address) {
            // SAFETY: this value opened it, and all that it started has been waited for.
            let _ = self.gpu.call("close", || unsafe { sys::cuIpcCloseMemHandle(address) });
        }
    }
}

/// Each share starts on a boundary that suits any copy.
fn share_of(ranks: usize) -> usize {
    (INPUT / ranks) & !511
}
