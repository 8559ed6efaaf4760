//! Where the bench keeps its vectors.

use anyhow::Result;
use raben::BufferMut;
#[cfg(feature = "cuda")]
use raben::device::{Cuda, Device};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Memory {
    /// The processor's own
    Host,
    /// A GPU's. Ranks take the devices in turn
    Cuda,
}

/// An input or an output. The default is empty.
pub trait Vector: BufferMut<Element = u8> + Default + 'static {
    fn of(len: usize, rank: usize) -> Result<Self>;

    /// `copy` is room on the host, for a vector that is elsewhere.
    #[inline]
    fn write(&mut self, copy: &mut Vec<u8>, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        if let Some(bytes) = self.contiguous_mut() {
            fill(bytes);
            return Ok(());
        }
        copy.resize(self.element_count(), 0);
        fill(copy);
        Ok(self.unpack(0, copy).and_then(|()| self.settle())?)
    }

    #[inline]
    fn read<'a>(&'a self, copy: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if let Some(bytes) = self.contiguous() {
            return Ok(bytes);
        }
        copy.resize(self.element_count(), 0);
        self.pack(0, copy)?;
        Ok(copy)
    }
}

impl Vector for Vec<u8> {
    fn of(len: usize, _: usize) -> Result<Self> {
        Ok(vec![1; len])
    }
}

#[cfg(feature = "cuda")]
impl Vector for Device<u8, Cuda> {
    fn of(len: usize, rank: usize) -> Result<Self> {
        Ok(Self::new(Cuda::allocate(rank % Cuda::devices()?.max(1), len)?))
    }
}

impl Memory {
    /// What times calls on it, if it can be had.
    pub fn timer(self) -> Result<super::measure::Timer> {
        match self {
            Self::Host => Ok(super::measure::time::<Vec<u8>>),
            #[cfg(feature = "cuda")]
            Self::Cuda => Ok(Cuda::devices().map(|_| super::measure::time::<Device<u8, Cuda>>)?),
            #[cfg(not(feature = "cuda"))]
            Self::Cuda => anyhow::bail!(
                "the CUDA driver is missing: this raben was built without `--features cuda`"
            ),
        }
    }
}
