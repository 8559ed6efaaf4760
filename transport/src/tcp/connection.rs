//! Frames on one non-blocking socket.

use crate::{Header, MAX_MESSAGE};
use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags};
use socket2::Socket;
use std::collections::VecDeque;
use std::io::IoSlice;

/// What comes before each payload. Like payloads, it is in the hosts' own byte order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Frame {
    pub header: Header,
    /// The message's number on its link.
    pub number: u32,
    pub len: u32,
}

const FRAME: usize = size_of::<Frame>();

/// Why a connection yields no more.
#[derive(Clone, Copy, Debug)]
pub(super) enum Broken {
    Closed,
    Malformed,
}

pub(super) struct Connection {
    socket: Socket,
    /// Bytes that the kernel had no room for.
    backlog: VecDeque<u8>,
    /// The next frame and its payload, up to `read`. It grows to the longest message.
    incoming: Vec<u8>,
    read: usize,
}

impl Connection {
    /// `greeting` goes out before any frame.
    pub fn new(socket: Socket, greeting: &[u8]) -> Self {
        Self { socket, backlog: greeting.to_vec().into(), incoming: Vec::new(), read: 0 }
    }

    pub fn backlog(&self) -> usize {
        self.backlog.len()
    }

    pub fn write(&mut self, frame: &Frame, payload: &[u8]) -> Result<(), Broken> {
        let parts = [bytemuck::bytes_of(frame), payload];
        let mut sent = if self.flush()? { self.send(&parts.map(IoSlice::new))? } else { 0 };
        for part in parts {
            let skipped = sent.min(part.len());
            self.backlog.extend(&part[skipped..]);
            sent -= skipped;
        }
        Ok(())
    }

    /// Returns whether the kernel has everything. A broken connection drops its backlog.
    pub fn flush(&mut self) -> Result<bool, Broken> {
        while !self.backlog.is_empty() {
            let (front, back) = self.backlog.as_slices();
            let sent = self.send(&[front, back].map(IoSlice::new));
            match sent.inspect_err(|_| self.backlog.clear())? {
                0 => return Ok(false),
                sent => drop(self.backlog.drain(..sent)),
            }
        }
        // One slow spell must not cost megabytes for good.
        self.backlog.shrink_to(2 * MAX_MESSAGE);
        Ok(true)
    }

    /// The next frame, once its payload is here. Asking for just the `expected` length takes one
    /// system call, and leaves nothing to shift afterwards.
    pub fn receive(&mut self, expected: usize) -> Result<Option<Frame>, Broken> {
        loop {
            let frame = self.frame();
            let end = FRAME + frame.map_or(expected, |frame| frame.len as usize);
            if end > FRAME + MAX_MESSAGE {
                return Err(Broken::Malformed);
            }
            if self.read >= end {
                return Ok(frame);
            }
            if self.incoming.len() < end {
                self.incoming.resize(end, 0);
            }
            match net::recv(&self.socket, &mut self.incoming[self.read..end], RecvFlags::empty()) {
                Err(Errno::AGAIN) => return Ok(None),
                Ok((0, _)) | Err(_) => return Err(Broken::Closed),
                Ok((read, _)) => self.read += read,
            }
        }
    }

    /// The payload of the frame that `receive` returned.
    pub fn payload(&self) -> &[u8] {
        &self.incoming[FRAME..][..self.frame().map_or(0, |frame| frame.len as usize)]
    }

    pub fn release(&mut self) {
        let end = FRAME + self.payload().len();
        self.incoming.copy_within(end..self.read, 0);
        self.read -= end;
    }

    fn frame(&self) -> Option<Frame> {
        self.incoming[..self.read].get(..FRAME).map(bytemuck::pod_read_unaligned)
    }

    fn send(&self, parts: &[IoSlice]) -> Result<usize, Broken> {
        let no_control = &mut SendAncillaryBuffer::default();
        match net::sendmsg(&self.socket, parts, no_control, SendFlags::NOSIGNAL) {
            Ok(sent) => Ok(sent),
            Err(Errno::AGAIN) => Ok(0),
            Err(_) => Err(Broken::Closed),
        }
    }
}
