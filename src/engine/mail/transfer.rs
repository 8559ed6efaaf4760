//! One started send, receive, or both.

use crate::Error;
use crate::buffer::{Sink, Source, Unpack};
use crate::engine::{Place, Submission};
use crate::signature::{fingerprint, short};
use raben_transport::{Header, copy, stream};
use std::ops::Range;

/// Where a transfer's message goes, and where its own comes from.
#[derive(Clone, Copy)]
pub struct Route {
    /// Each with the bytes that its buffer has.
    pub(crate) to: Option<(usize, usize)>,
    /// A receive from any rank has no peer.
    pub(crate) from: Option<(Option<usize>, usize)>,
    pub(crate) tag: u32,
    pub(crate) element: &'static str,
    pub(crate) element_size: usize,
    /// The tag and the element type, as the first word of a header.
    pub(super) label: u64,
}

impl Route {
    #[inline(always)]
    pub(crate) fn new(
        to: Option<(usize, usize)>,
        from: Option<(Option<usize>, usize)>,
        tag: u32,
        (element, element_size): (&'static str, usize),
    ) -> Self {
        let words = std::iter::once(element_size as u64).chain(element.bytes().map(u64::from));
        let label = u64::from(tag) << 32 | fingerprint(words) >> 32;
        Self { to, from, tag, element, element_size, label }
    }

    /// The bytes of a message, if it is one that this receive can take.
    #[inline(always)]
    pub(super) fn len_of(&self, [label, len]: Header) -> Option<usize> {
        Some(len as usize).filter(|&len| label == self.label && len <= self.room())
    }

    /// A guess at the first piece. A buffer that is long says little of it.
    #[inline(always)]
    pub(super) fn expected(&self) -> usize {
        self.room().min(8 << 10)
    }

    #[inline(always)]
    fn room(&self) -> usize {
        self.from.map_or(0, |(_, room)| room)
    }
}

pub(crate) struct Transfer {
    pub call: Submission,
    pub route: Route,
    /// Its send and its receive, as far as they have yet to end.
    pub halves: u8,
    pub failure: Option<Box<Error>>,
    /// The error of one of its own buffers, which may have left a message half moved.
    pub fault: Option<Box<Error>>,
    /// Whether reaching its buffers may hold up the thread.
    pub may_wait: bool,
    place: Place,
    /// About the most bytes that it sends at once.
    pub(super) piece: usize,
    /// Whether the output will not stay in any cache.
    pub(super) streams: bool,
    /// The bytes of each message that have yet to move.
    unsent: Range<usize>,
    untaken: Range<usize>,
    /// The next piece of an input that has to be packed, once it has been.
    packed: Vec<u8>,
}

/// Where a piece that has moved lies in its message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Piece {
    Earlier,
    Last,
}

pub(super) fn tag_of([label, _]: Header) -> u32 {
    (label >> 32) as u32
}

impl Transfer {
    #[inline(always)]
    pub fn new(call: Submission, route: Route, place: Place, may_wait: bool) -> Self {
        Self {
            route,
            halves: u8::from(route.to.is_some()) + u8::from(route.from.is_some()),
            failure: None,
            fault: None,
            may_wait,
            place,
            piece: 0,
            streams: false,
            unsent: 0..route.to.map_or(0, |(_, total)| total),
            untaken: 0..0,
            packed: Vec::new(),
            call,
        }
    }

    /// Offers the next piece to `carry`, which says if it took it.
    pub(super) fn send_piece(
        &mut self,
        mut carry: impl FnMut(Header, &[u8]) -> Result<bool, Error>,
    ) -> Result<Option<Piece>, Error> {
        let (Range { start: at, end: total }, None) = (self.unsent.clone(), &self.fault) else {
            return Ok(None);
        };
        let (most, size, header) =
            (self.piece, self.route.element_size, [self.route.label, total as u64]);
        let len = if total - at <= most { total - at } else { (most / size).max(1) * size };
        let mut taken = Ok(false);
        self.call.job.with(&mut |call| match call.data(self.place).input {
            Source::Plain(bytes) => taken = carry(header, &bytes[at..at + len]),
            Source::Packed(buffer) => {
                if self.packed.is_empty() {
                    self.packed.resize(len, 0);
                    let settled = if at == 0 { buffer.end_copies() } else { Ok(()) };
                    let copied = settled.and_then(|()| buffer.copy_out(at, &mut self.packed));
                    self.fault = copied.err().map(Box::new);
                }
                if self.fault.is_none() {
                    taken = carry(header, &self.packed);
                }
            }
            Source::InPlace => {}
        });
        Ok(taken?.then(|| {
            self.packed.clear();
            Piece::off(&mut self.unsent, len)
        }))
    }

    /// Takes on a message that has its tag, unless that does not fit.
    #[inline]
    pub fn adopt(&mut self, from: usize, header: Header) -> Result<(), Box<Error>> {
        self.untaken = 0..self.route.len_of(header).ok_or_else(|| self.misfit(from, header))?;
        Ok(())
    }

    #[cold]
    fn misfit(&self, from: usize, [label, total]: Header) -> Box<Error> {
        let (Route { tag, element, .. }, size) = (self.route, self.route.element_size);
        let of = |bytes: usize| format!("{} x {}", short(element), bytes / size);
        let sent = match label == self.route.label {
            true => of(total as usize),
            false => format!("{total} bytes of another type"),
        };
        Box::new(Error::UnexpectedMessage { from, tag, sent, buffer: of(self.route.room()) })
    }

    /// `None` if the piece cannot be part of the message.
    #[inline]
    pub(super) fn take_piece(&mut self, from: usize, piece: &[u8]) -> Option<Piece> {
        let (Range { start: at, end: total }, size) =
            (self.untaken.clone(), self.route.element_size);
        let end = at + piece.len();
        if end > total || !piece.len().is_multiple_of(size) {
            return None;
        }
        self.call.job.with(&mut |call| {
            if at == 0 {
                call.received(total / size, from);
            }
            match call.data(self.place).output {
                Sink::Plain(bytes) if self.streams => stream(&mut bytes[at..end], piece),
                Sink::Plain(bytes) => copy(&mut bytes[at..end], piece),
                Sink::Packed(buffer) if self.fault.is_none() => {
                    self.fault = unpack(buffer, at, piece, end == total).err().map(Box::new);
                }
                Sink::Packed(_) => {}
            }
        });
        Some(Piece::off(&mut self.untaken, piece.len()))
    }

    #[cold]
    pub fn fail(&mut self, error: &Error) {
        self.failure.get_or_insert_with(|| Box::new(error.clone()));
    }

    /// Nothing may be written once a receive has ended, even in the middle of its message.
    pub fn settle(&self) {
        if !self.untaken.is_empty() {
            self.call.job.with(&mut |call| drop(call.data(self.place).settle()));
        }
    }
}

#[inline(never)]
fn unpack(buffer: &mut dyn Unpack, at: usize, piece: &[u8], is_last: bool) -> Result<(), Error> {
    if at == 0 {
        buffer.end_copies()?;
    }
    buffer.copy_in(at, piece)?;
    if is_last { buffer.end_copies() } else { Ok(()) }
}

impl Piece {
    fn off(rest: &mut Range<usize>, len: usize) -> Self {
        rest.start += len;
        if rest.start == rest.end { Self::Last } else { Self::Earlier }
    }
}
