//! Buffers in memory that the processor cannot touch, such as a GPU's.
//!
//! A [`Device`] buffer goes into any call. Its elements pass through the host a segment at a time,
//! so operators run there and give the same bits as ever, and ranks may mix it with other buffers.
//! The `cuda` feature has the [`Memory`] for CUDA, on which long reductions stay on the GPUs.

#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod rows;

#[cfg(feature = "cuda")]
pub use cuda::{Cuda, Site};
pub use rows::Rows;

use crate::buffer::Layout;
use crate::progress::sync::{Mutex, lock};
use crate::{Buffer, BufferMut, Element, Error};
use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

/// The most bytes that a [stage](Memory::Stage) is asked to hold.
pub const STAGE: usize = raben_transport::MAX_MESSAGE;

/// The copies in each direction that a buffer leaves under way.
const IN_FLIGHT: usize = 8;

/// Bytes on a device, and the copies that reach them. Copies only have to start.
pub trait Memory: Send {
    /// Host memory that copies can use while the processor does other things. It may be dropped
    /// before they have ended.
    type Stage: Send;

    /// The number of bytes.
    fn size(&self) -> usize;

    /// Fails if the bytes are not there to be copied.
    fn check(&self) -> Result<(), Error>;

    /// A stage of at least `len` bytes.
    fn stage(&self, len: usize) -> Result<Self::Stage, Error>;

    /// Starts to copy `rows`, one after another, to the stage from `at` on.
    fn download(&self, rows: Rows, to: &mut Self::Stage, at: usize) -> Result<(), Error>;

    /// Starts the opposite copy.
    fn upload(&mut self, rows: Rows, from: &mut Self::Stage, at: usize) -> Result<(), Error>;

    /// The stage's bytes, once its copies have ended.
    fn wait<'a>(&self, stage: &'a mut Self::Stage) -> Result<&'a mut [u8], Error>;

    #[cfg(feature = "cuda")]
    #[doc(hidden)]
    fn as_cuda(&self) -> Option<&Cuda> {
        None
    }
}

/// Elements of type `T` in some [`Memory`].
///
/// If the memory fails, so does the call, on every rank and with the cause.
pub struct Device<T, M: Memory> {
    memory: M,
    layout: Result<Layout, &'static str>,
    copies: Mutex<Copies<M::Stage>>,
    element: PhantomData<T>,
}

struct Copies<Stage> {
    /// Elements that have been asked for, or that probably will be next.
    downloads: Vec<(Range<usize>, Stage)>,
    uploads: VecDeque<Stage>,
}

impl<T: Element, M: Memory> Device<T, M> {
    const SIZE: usize = if size_of::<T>() == 0 { 1 } else { size_of::<T>() };

    /// All of the memory's elements.
    pub fn new(memory: M) -> Self {
        let count = memory.size() / Self::SIZE;
        Self::strided(memory, 0, &[(count, 1)])
    }

    /// Some of them, as for a [`Strided`](crate::Strided) view.
    pub fn strided(memory: M, offset: usize, dimensions: &[(usize, usize)]) -> Self {
        let copies = Mutex::new(Copies { downloads: Vec::new(), uploads: VecDeque::new() });
        Self { memory, layout: Layout::new(offset, dimensions), copies, element: PhantomData }
    }

    /// The memory.
    pub fn inner_mut(&mut self) -> &mut M {
        &mut self.memory
    }

    /// Gives up the memory.
    pub fn into_inner(self) -> M {
        self.memory
    }

    /// Cuts elements into parts that each fit a stage.
    fn parts(elements: Range<usize>) -> impl Iterator<Item = Range<usize>> + Clone {
        let len = (STAGE / Self::SIZE).max(1);
        elements.clone().step_by(len).map(move |start| start..elements.end.min(start + len))
    }

    fn rows(&self, part: &Range<usize>) -> Vec<(Rows, usize)> {
        self.layout.as_ref().map_or(Vec::new(), |layout| Rows::of(layout, part, Self::SIZE))
    }

    fn download(&self, part: &Range<usize>) -> Result<M::Stage, Error> {
        let mut stage = self.memory.stage(part.len() * Self::SIZE)?;
        for (rows, at) in self.rows(part) {
            self.memory.download(rows, &mut stage, at)?;
        }
        Ok(stage)
    }
}

impl<T: Element, M: Memory> Buffer for Device<T, M> {
    type Element = T;

    fn element_count(&self) -> usize {
        self.layout.as_ref().map_or(0, Layout::count)
    }

    fn contiguous(&self) -> Option<&[T]> {
        None
    }

    fn check(&self) -> Result<(), Error> {
        Layout::check(&self.layout, self.memory.size() / Self::SIZE)
    }

    /// The engine mostly asks next for as many elements again, so those are sent for now.
    fn pack(&self, first: usize, bytes: &mut [u8]) -> Result<(), Error> {
        let (len, downloads) = (bytes.len() / Self::SIZE, &mut lock(&self.copies).downloads);
        let asked = Self::parts(first..first + len);
        let guessed = Self::parts(first + len..self.element_count().min(first + 2 * len));
        let mut coming = asked.clone().chain(guessed).peekable();
        let find = |downloads: &[(Range<usize>, _)], part: &Range<usize>| {
            downloads.iter().position(|(has, _)| has.start == part.start && has.end >= part.end)
        };
        for part in asked {
            while let Some(next) = coming.next_if(|_| downloads.len() < IN_FLIGHT) {
                if next.start >= part.start && find(downloads, &next).is_none() {
                    downloads.push((next.clone(), self.download(&next)?));
                }
            }
            let begun = find(downloads, &part).map(|at| downloads.swap_remove(at).1);
            let mut stage = begun.map_or_else(|| self.download(&part), Ok)?;
            let room = &mut bytes[(part.start - first) * Self::SIZE..][..part.len() * Self::SIZE];
            room.copy_from_slice(&self.memory.wait(&mut stage)?[..room.len()]);
        }
        Ok(())
    }

    fn may_wait(&self) -> bool {
        true
    }

    fn settle(&self) -> Result<(), Error> {
        let Copies { downloads, uploads } = &mut *lock(&self.copies);
        downloads.clear();
        uploads.drain(..).try_for_each(|mut stage| self.memory.wait(&mut stage).map(drop))?;
        self.memory.check()
    }

    #[cfg(feature = "cuda")]
    fn site(&self) -> Option<Site<'_>> {
        let (memory, layout) = (self.memory.as_cuda()?, self.layout.as_ref().ok()?);
        Some(Site { memory, layout, element_size: Self::SIZE })
    }
}

impl<T: Element, M: Memory> BufferMut for Device<T, M> {
    fn contiguous_mut(&mut self) -> Option<&mut [T]> {
        None
    }

    fn unpack(&mut self, first: usize, mut bytes: &[u8]) -> Result<(), Error> {
        for part in Self::parts(first..first + bytes.len() / Self::SIZE) {
            let values = bytes.split_off(..part.len() * Self::SIZE).unwrap_or_default();
            let mut stage = self.memory.stage(values.len())?;
            self.memory.wait(&mut stage)?[..values.len()].copy_from_slice(values);
            for (rows, at) in self.rows(&part) {
                self.memory.upload(rows, &mut stage, at)?;
            }
            let uploads = &mut lock(&self.copies).uploads;
            uploads.push_back(stage);
            for mut oldest in uploads.drain(..uploads.len().saturating_sub(IN_FLIGHT)) {
                self.memory.wait(&mut oldest)?;
            }
        }
        Ok(())
    }
}

impl<T: Element, M: Memory + Default> Default for Device<T, M> {
    fn default() -> Self {
        Self::new(M::default())
    }
}

impl<T: Element, M: Memory> fmt::Debug for Device<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Device").field("elements", &self.element_count()).finish_non_exhaustive()
    }
}
