//! The TCP transport.
//!
//! Each lane has connections of its own, opened on first use, so the kernel's flow control keeps
//! lanes from holding each other up.

mod connection;
mod lane;
mod link;
mod switchboard;

pub(crate) use switchboard::{Switchboard, listen};

use crate::{Company, Error, Lane, LaneId, Transport};
use lane::TcpLane;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct Tcp(pub Arc<Switchboard>);

impl Transport for Tcp {
    fn open(&self, lane: LaneId, members: &[usize]) -> Result<Box<dyn Lane>, Error> {
        Ok(Box::new(TcpLane::new(Arc::clone(&self.0), lane, members)))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.host.descriptor()
    }

    fn arm(&self) {
        self.0.host.arm();
    }

    fn disarm(&self) {
        self.0.host.disarm();
    }

    fn wake(&self) {
        self.0.host.wake();
    }

    fn leave(&self) {
        self.0.host.leave();
    }

    fn is_gone(&self, rank: usize) -> bool {
        self.0.host.board.is_gone(rank)
    }

    /// The kernel goes on sending for a process that has ended, and may have to resend. Usually
    /// the end of the connection gives the news much sooner.
    fn delivery_lag(&self) -> Duration {
        Duration::from_millis(500)
    }

    fn company(&self, awaited: &mut dyn Iterator<Item = usize>) -> Company {
        self.0.host.company(awaited)
    }
}
