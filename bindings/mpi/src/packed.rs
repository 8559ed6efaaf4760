//! A buffer with gaps, or one that may be on a device, which is packed a segment at a time.

use crate::abi::Handle;
use crate::library::Library;
use crate::making::Side;
use raben::{Buffer, BufferMut, Error};
use std::cell::RefCell;
use std::collections::BTreeMap;

/// Ranks may describe the bytes of a broadcast differently, so a segment can end within an element.
pub struct Packed<'a> {
    library: &'a Library,
    comm: Handle,
    side: Side<'a>,
    /// By their places: the elements that are partly read, and what has come of those partly written.
    reading: RefCell<BTreeMap<usize, Vec<u8>>>,
    writing: BTreeMap<usize, Vec<u8>>,
}

// SAFETY: it is made for one blocking call, which runs on its caller's thread.
unsafe impl Send for Packed<'_> {}

impl<'a> Packed<'a> {
    pub unsafe fn new((library, comm): (&'a Library, Handle), side: Side<'a>) -> Self {
        Self { library, comm, side, reading: RefCell::default(), writing: BTreeMap::new() }
    }

    /// The element that byte `at` is in, the place within it, and how many of `len` bytes go at once.
    fn run(&self, at: usize, len: usize) -> (usize, usize, usize) {
        let size = self.side.datatype.size;
        let (element, offset) = (at / size, at % size);
        let is_whole = offset == 0 && len >= size;
        (element, offset, if is_whole { len - len % size } else { len.min(size - offset) })
    }

    fn read(&self, element: usize, room: &mut [u8]) -> Result<(), Error> {
        let Side { start, datatype, .. } = self.side;
        let from = datatype.element(start, element);
        checked(unsafe { datatype.pack(self.library, self.comm, from, room) })
    }

    fn write(&self, element: usize, bytes: &[u8]) -> Result<(), Error> {
        let Side { start, datatype, .. } = self.side;
        let to = datatype.element(start, element);
        checked(unsafe { datatype.unpack(self.library, self.comm, bytes, to) })
    }
}

impl Buffer for Packed<'_> {
    type Element = u8;

    fn element_count(&self) -> usize {
        self.side.bytes
    }

    fn contiguous(&self) -> Option<&[u8]> {
        (self.side.bytes == 0).then_some(&[])
    }

    fn pack(&self, mut at: usize, mut bytes: &mut [u8]) -> Result<(), Error> {
        let (size, mut reading) = (self.side.datatype.size, self.reading.borrow_mut());
        while !bytes.is_empty() {
            let (element, offset, len) = self.run(at, bytes.len());
            let room = bytes.split_off_mut(..len).unwrap_or_default();
            at += len;
            if len >= size {
                self.read(element, room)?;
                continue;
            }
            let mut whole = reading.remove(&element).unwrap_or_default();
            if whole.is_empty() {
                whole = vec![0; size];
                self.read(element, &mut whole)?;
            }
            room.copy_from_slice(&whole[offset..offset + len]);
            reading.extend((offset + len < size).then_some((element, whole)));
        }
        Ok(())
    }
}

impl BufferMut for Packed<'_> {
    fn contiguous_mut(&mut self) -> Option<&mut [u8]> {
        (self.side.bytes == 0).then_some(&mut [])
    }

    /// The parts of an element come in order.
    fn unpack(&mut self, mut at: usize, mut bytes: &[u8]) -> Result<(), Error> {
        let size = self.side.datatype.size;
        while !bytes.is_empty() {
            let (element, offset, len) = self.run(at, bytes.len());
            let part = bytes.split_off(..len).unwrap_or_default();
            at += len;
            if len >= size {
                self.write(element, part)?;
                continue;
            }
            let mut so_far = self.writing.remove(&element).unwrap_or_default();
            checked(so_far.len() == offset)?;
            so_far.extend_from_slice(part);
            match so_far.len() == size {
                true => self.write(element, &so_far)?,
                false => drop(self.writing.insert(element, so_far)),
            }
        }
        Ok(())
    }
}

fn checked(is_done: bool) -> Result<(), Error> {
    let problem = || "MPI could not pack or unpack a buffer".into();
    is_done.then_some(()).ok_or_else(|| Error::InvalidArgument { problem: problem() })
}
