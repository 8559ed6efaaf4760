//! What the ranks of one host share, whichever transport carries their messages.

pub(crate) mod board;
pub(crate) mod doorbell;
pub(crate) mod hardware;
pub(crate) mod identity;
pub mod logbook;
mod spread;
mod vigil;

use crate::error::{Error, cannot};
use crate::lock;
use crate::region::{PAGE, Region, Users};
use crate::transport::{Company, place};
use board::Board;
use doorbell::Doorbells;
use logbook::Logbook;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use rustix::process::{Pid, getpid};
use spread::Spreader;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use vigil::Vigil;

/// Marks events that only need to end a sleep. Any other token is the [`Vigil`]'s.
const ACTIVITY: Token = Token(usize::MAX - 1);

/// One rank's view of its host, where ranks go by their numbers among the host's.
pub(crate) struct Host {
    pub rank: usize,
    pub size: usize,
    pub board: Board,
    pub logbook: Arc<Logbook>,
    file: Arc<OwnedFd>,
    process: Pid,
    vigil: Vigil,
    poll: Mutex<(Poll, Events)>,
    registry: Registry,
    spreader: Spreader,
}

impl Host {
    pub fn new(
        rank: usize,
        file: OwnedFd,
        doorbells: Doorbells,
        processes: &[Pid],
        home: Option<usize>,
    ) -> Result<Self, Error> {
        let poll = Poll::new().map_err(cannot("create an event queue"))?;
        let registry = poll.registry().try_clone().map_err(cannot("create an event queue"))?;
        let bell = &mut SourceFd(&doorbells.as_fd().as_raw_fd());
        registry.register(bell, ACTIVITY, Interest::READABLE).map_err(cannot("watch a peer"))?;
        let (process, vigil) = (getpid(), Vigil::new(processes, &registry)?);

        let size = processes.len();
        let board = Board::new(Region::map(&file, 0, Board::len(size))?, size, doorbells);
        let logbook = Arc::new(Logbook::map(&file, logbook_at(size, 0), rank, size)?);
        let spreader = Spreader::new(&board, rank, home);
        let (file, poll) = (Arc::new(file), Mutex::new((poll, Events::with_capacity(64))));
        Ok(Self { rank, size, board, logbook, file, process, vigil, poll, registry, spreader })
    }

    /// Maps `len` bytes for `members`, in the `index`th of the plots that follow the logbook.
    /// No `len` is above `most`.
    pub fn lease(
        self: &Arc<Self>,
        index: u64,
        most: usize,
        len: usize,
        members: &[usize],
    ) -> Result<Region, Error> {
        let [start, plot, len] = [logbook_at(self.size, self.size) as usize, most, len]
            .map(|len| (len + Users::room(self.size)).next_multiple_of(PAGE));
        let offset = index.saturating_mul(plot as u64).saturating_add(start as u64);
        let (count, me) = (members.len(), place(self.rank, members)?);
        let [(host, members), (waker, woken)] =
            [(); 2].map(|()| (Arc::clone(self), members.to_vec()));
        let is_gone = Box::new(move |user: usize| host.board.is_gone(members[user]));
        let wake = Box::new(move || waker.board.wake(woken.iter().copied()));
        Region::lease(Arc::clone(&self.file), offset, len, Users { count, me, is_gone, wake })
    }

    /// This rank's descriptor for the host's file, and where its pages lie in that.
    pub fn logbook_place(&self) -> (RawFd, u64) {
        (self.file.as_raw_fd(), logbook_at(self.size, self.rank))
    }

    /// Makes data or room on `socket` end a sleep, for as long as it is open. A forked child
    /// does not keep it open.
    pub fn watch(&self, socket: impl AsFd) -> std::io::Result<()> {
        crate::system::keep_from_children(&socket);
        let source = &mut SourceFd(&socket.as_fd().as_raw_fd());
        self.registry.register(source, ACTIVITY, Interest::READABLE | Interest::WRITABLE)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.registry.as_fd()
    }

    pub fn arm(&self) {
        self.board.arm(self.rank);
    }

    pub fn disarm(&self) {
        let (poll, events) = &mut *lock(&self.poll);
        // Events that this leaves behind keep the descriptor readable, so none is lost.
        if poll.poll(events, Some(Duration::ZERO)).is_ok() {
            for event in events.iter().filter(|event| event.token() != ACTIVITY) {
                self.vigil.report(event.token(), |rank| self.board.mark_gone(rank));
            }
        }
        // Last, or a doorbell that had filled meanwhile would never be reported again.
        self.board.disarm(self.rank);
    }

    pub fn wake(&self) {
        self.board.ring(self.rank);
    }

    pub fn leave(&self) {
        // A forked child holds a copy, and does not speak for the rank.
        if getpid() == self.process && !self.board.is_gone(self.rank) {
            self.board.mark_gone(self.rank);
            self.board.wake(0..self.size);
        }
    }

    pub fn company(&self, awaited: &mut dyn Iterator<Item = usize>) -> Company {
        self.spreader.company(&self.board, awaited)
    }
}

fn logbook_at(size: usize, rank: usize) -> u64 {
    (Board::len(size).next_multiple_of(PAGE) + rank * logbook::LEN) as u64
}

impl Drop for Host {
    fn drop(&mut self) {
        self.leave();
    }
}
