//! Buffers of any layout, in any place.

use raben::device::{Cuda, Device, Site};
use raben::{Buffer, BufferMut, Element, Error, Strided};

pub type Anywhere<T> = Box<dyn BufferMut<Element = T>>;

/// Runs of so many elements, each this far from the next.
pub type Layout = (usize, usize);

pub const CONTIGUOUS: Layout = (1, 1);

/// A buffer that fails any call which takes it through the host, unless that is allowed.
pub struct Watched<T> {
    inner: Anywhere<T>,
    may_stage: bool,
}

impl<T: Element> Watched<T> {
    /// It starts one element into its memory, so that it is not well aligned.
    pub fn new(
        values: &[T],
        (run, pitch): Layout,
        device: Option<usize>,
        may_stage: bool,
    ) -> Result<Self, Error> {
        let (rows, len) = (values.len() / run, values.len() / run * pitch + 1);
        let (axes, bytes) = ([(rows, pitch), (run, 1)], size_of::<T>() * len);
        let mut inner: Anywhere<T> = match device {
            Some(device) => Box::new(Device::strided(Cuda::allocate(device, bytes)?, 1, &axes)),
            None => Box::new(Strided::new(vec![T::zeroed(); len], 1, &axes)),
        };
        inner.unpack(0, bytemuck::cast_slice(values))?;
        inner.settle().map(|()| Self { inner, may_stage })
    }

    pub fn bytes(&self) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; size_of::<T>() * self.element_count()];
        self.inner.pack(0, &mut bytes).map(|()| bytes)
    }
}

impl<T: Element> Buffer for Watched<T> {
    type Element = T;

    fn element_count(&self) -> usize {
        self.inner.element_count()
    }

    fn contiguous(&self) -> Option<&[T]> {
        None
    }

    fn pack(&self, first: usize, bytes: &mut [u8]) -> Result<(), Error> {
        assert!(self.may_stage, "an input went through the host");
        self.inner.pack(first, bytes)
    }

    fn may_wait(&self) -> bool {
        self.inner.may_wait()
    }

    fn settle(&self) -> Result<(), Error> {
        self.inner.settle()
    }

    fn site(&self) -> Option<Site<'_>> {
        self.inner.site()
    }
}

impl<T: Element> BufferMut for Watched<T> {
    fn contiguous_mut(&mut self) -> Option<&mut [T]> {
        None
    }

    fn unpack(&mut self, first: usize, bytes: &[u8]) -> Result<(), Error> {
        assert!(self.may_stage, "an output went through the host");
        self.inner.unpack(first, bytes)
    }
}
