//! Frames on one non-blocking socket.

use crate::{Header, MAX_MESSAGE};
use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer};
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
    /// Some processors halve the kernel's copy when its two ends are a few bytes out of step
    /// within their pages. A whole cache line keeps them clear of that.
    pub padding: [u8; 40],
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
    /// What the kernel had no room for, a message at a time. `written` bytes of the first are out.
    backlog: VecDeque<Vec<u8>>,
    written: usize,
    /// The next frame and its payload, up to `read`. It grows to the longest message.
    incoming: Vec<u8>,
    read: usize,
    /// What goes out before the first frame. A peer that only sends is sent nothing, since bytes
    /// that it left unread would make its kernel drop those that it had yet to deliver.
    preface: Vec<u8>,
    /// What has yet to come before the first frame.
    awaited: Vec<u8>,
}

impl Connection {
    pub fn new(socket: Socket, preface: &[u8], awaited: &[u8]) -> Self {
        let (backlog, preface, awaited) = (VecDeque::new(), preface.into(), awaited.into());
        Self { socket, backlog, written: 0, incoming: Vec::new(), read: 0, preface, awaited }
    }

    /// The length of each message that waits outside the kernel.
    pub fn backlog(&self) -> impl Iterator<Item = usize> {
        self.backlog.iter().map(Vec::len)
    }

    pub fn write(&mut self, frame: &Frame, payload: &[u8]) -> Result<(), Broken> {
        if !self.preface.is_empty() {
            self.backlog.push_back(std::mem::take(&mut self.preface));
        }
        let frame = bytemuck::bytes_of(frame);
        let sent = if self.flush()? { self.send(&[frame, payload].map(IoSlice::new))? } else { 0 };
        if sent < FRAME + payload.len() {
            let unsent = [&frame[sent.min(FRAME)..], &payload[sent.saturating_sub(FRAME)..]];
            self.backlog.push_back(unsent.concat());
        }
        Ok(())
    }

    /// Returns whether the kernel has everything. A broken connection drops its backlog.
    pub fn flush(&mut self) -> Result<bool, Broken> {
        while let Some(first) = self.backlog.front() {
            let rest = &first[self.written..];
            match self.send(&[IoSlice::new(rest)]) {
                Ok(sent) if sent < rest.len() => {
                    self.written += sent;
                    return Ok(false);
                }
                Ok(_) => {
                    self.backlog.pop_front();
                    self.written = 0;
                }
                Err(broken) => {
                    (self.backlog, self.written) = Default::default();
                    return Err(broken);
                }
            }
        }
        Ok(true)
    }

    /// The next frame, once its payload is here. Asking for just the `expected` length takes one
    /// system call, and leaves nothing to shift afterwards.
    pub fn receive(&mut self, expected: usize) -> Result<Option<Frame>, Broken> {
        if !self.awaited.is_empty() && !self.check_proof()? {
            return Ok(None);
        }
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
            if !self.read_up_to(end)? {
                return Ok(None);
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

    /// Returns whether all of it has come. One wrong guess ends the connection.
    #[cold]
    fn check_proof(&mut self) -> Result<bool, Broken> {
        self.incoming.resize(self.awaited.len(), 0);
        while self.read < self.awaited.len() {
            if !self.read_up_to(self.awaited.len())? {
                return Ok(false);
            }
        }
        if self.incoming != self.awaited {
            return Err(Broken::Malformed);
        }
        (self.awaited, self.read) = (Vec::new(), 0);
        Ok(true)
    }

    /// Returns whether anything came.
    #[inline]
    fn read_up_to(&mut self, end: usize) -> Result<bool, Broken> {
        match net::recv(&self.socket, &mut self.incoming[self.read..end], RecvFlags::empty()) {
            Err(Errno::AGAIN) => return Ok(false),
            Ok((0, _)) | Err(_) => return Err(Broken::Closed),
            Ok((read, _)) => self.read += read,
        }
        Ok(true)
    }

    fn frame(&self) -> Option<Frame> {
        self.incoming[..self.read].get(..FRAME).map(bytemuck::pod_read_unaligned)
    }

    fn send(&self, parts: &[IoSlice]) -> Result<usize, Broken> {
        let no_control = &mut SendAncillaryBuffer::default();
        match net::sendmsg(&self.socket, parts, no_control, crate::system::NO_SIGNAL) {
            Ok(sent) => Ok(sent),
            Err(Errno::AGAIN) => Ok(0),
            Err(_) => Err(Broken::Closed),
        }
    }
}
