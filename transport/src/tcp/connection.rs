//! Frames on one non-blocking socket.

use super::lines::Lines;
use crate::{Delivery, Header, MAX_MESSAGE};
use bytemuck::{Pod, Zeroable};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer};
use socket2::Socket;
use std::collections::VecDeque;
use std::io::IoSlice;
use std::net::SocketAddr;
use std::time::Instant;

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
    padding: [u8; 40],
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
    incoming: Lines,
    read: usize,
    /// The bytes of that payload that are with the caller instead. The frame stands for the rest.
    delivered: u32,
    /// What goes out before the first frame. A peer that only sends is sent nothing, since bytes
    /// that it left unread would make its kernel drop those that it had yet to deliver.
    preface: Vec<u8>,
    /// What has yet to come before the first frame.
    awaited: Vec<u8>,
    /// Where this end has dialled, and until when it dials again if that host cannot be found.
    pub callee: Option<(SocketAddr, Instant)>,
}

impl Frame {
    pub fn new(header: Header, number: u32, len: usize) -> Self {
        Self { header, number, len: len as u32, padding: [0; 40] }
    }
}

impl Connection {
    pub fn new(socket: Socket, preface: &[u8], awaited: &[u8]) -> Self {
        let (backlog, preface, awaited) = (VecDeque::new(), preface.into(), awaited.into());
        let incoming = Lines::default();
        Self {
            socket,
            backlog,
            written: 0,
            incoming,
            read: 0,
            delivered: 0,
            preface,
            awaited,
            callee: None,
        }
    }

    /// Gives up all but the socket.
    pub fn into_socket(self) -> Socket {
        self.socket
    }

    /// Gives up the memory that long messages have needed, unless one is in it.
    pub fn shrink(&mut self) {
        if self.read == 0 {
            self.incoming = Lines::default();
        }
    }

    pub fn readiness(&self) -> PollFd<'_> {
        PollFd::new(&self.socket, PollFlags::IN)
    }

    /// Whether it has taken anything from the kernel that has yet to be released.
    pub fn has_unread(&self) -> bool {
        self.read > 0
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
            if !self.read_up_to(end)? {
                return Ok(None);
            }
        }
    }

    /// Moves the next payload to `room` as it comes, if its frame is the `wanted` one. The peer
    /// must have been heard from.
    pub fn deliver(&mut self, wanted: &Frame, room: &mut [u8]) -> Result<Delivery, Broken> {
        while self.read < FRAME {
            if !self.read_up_to(FRAME)? {
                return Ok(Delivery::Pending);
            }
        }
        if self.incoming[..FRAME] != *bytemuck::bytes_of(wanted) {
            return Ok(Delivery::Declined);
        }
        let rest = &mut room[self.delivered as usize..];
        let mut moved = rest.len().min(self.read - FRAME);
        rest[..moved].copy_from_slice(&self.incoming[FRAME..][..moved]);
        self.incoming.copy_within(FRAME + moved..self.read, FRAME);
        self.read -= moved;
        loop {
            self.delivered += moved as u32;
            if self.delivered == wanted.len {
                return Ok(Delivery::Done);
            }
            moved = self.moved(read(&self.socket, &mut room[self.delivered as usize..]))?;
            if moved == 0 {
                return Ok(Delivery::Pending);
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
        (self.read, self.delivered) = (self.read - end, 0);
    }

    /// Like `release`, but changes buffers with `spare`, where the payload then lies.
    pub fn release_to<'a>(&mut self, spare: &'a mut Lines) -> &'a mut [u8] {
        let end = FRAME + self.payload().len();
        std::mem::swap(&mut self.incoming, spare);
        let later = &spare[end..self.read];
        self.incoming.grow(later.len());
        self.incoming[..later.len()].copy_from_slice(later);
        (self.read, self.delivered) = (later.len(), 0);
        &mut spare[FRAME..end]
    }

    /// Returns whether all of it has come. One wrong guess ends the connection.
    #[cold]
    fn check_proof(&mut self) -> Result<bool, Broken> {
        while self.read < self.awaited.len() {
            if !self.read_up_to(self.awaited.len())? {
                return Ok(false);
            }
        }
        if self.incoming[..self.read] != self.awaited {
            return Err(Broken::Malformed);
        }
        (self.awaited, self.read) = (Vec::new(), 0);
        Ok(true)
    }

    /// Returns whether anything came.
    #[inline]
    fn read_up_to(&mut self, end: usize) -> Result<bool, Broken> {
        self.incoming.grow(end);
        let read = read(&self.socket, &mut self.incoming[self.read..end]);
        let read = self.moved(read)?;
        self.read += read;
        Ok(read > 0)
    }

    fn frame(&self) -> Option<Frame> {
        let frame: Frame = bytemuck::pod_read_unaligned(self.incoming[..self.read].get(..FRAME)?);
        Some(Frame { len: frame.len - self.delivered, ..frame })
    }

    fn send(&self, parts: &[IoSlice]) -> Result<usize, Broken> {
        let no_control = &mut SendAncillaryBuffer::default();
        self.moved(net::sendmsg(&self.socket, parts, no_control, crate::system::NO_SIGNAL))
    }

    /// The bytes that a system call has moved, of the one or more that it could have.
    #[inline]
    fn moved(&self, outcome: Result<usize, Errno>) -> Result<usize, Broken> {
        match outcome {
            Err(Errno::AGAIN) => Ok(0),
            Err(Errno::HOSTUNREACH | Errno::NETUNREACH) if self.dial_again() => Ok(0),
            Ok(0) | Err(_) => Err(Broken::Closed),
            Ok(bytes) => Ok(bytes),
        }
    }

    /// While a link is down, the kernel gives up on a new connection within seconds, and on one that
    /// is made only after the deadline. So nothing has been sent.
    #[cold]
    fn dial_again(&self) -> bool {
        let connect = |address| net::connect(&self.socket, &address) == Err(Errno::INPROGRESS);
        // The first try only ends the one that has failed.
        let callee = self.callee.filter(|&(_, deadline)| Instant::now() < deadline);
        callee.is_some_and(|(address, _)| connect(address) || connect(address))
    }
}

#[inline]
fn read(socket: &Socket, room: &mut [u8]) -> Result<usize, Errno> {
    net::recv(socket, room, RecvFlags::empty()).map(|(read, _)| read)
}
