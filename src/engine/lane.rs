//! A communicator's lane, by its type where that matters.

use raben_transport::{Error, Fill, Header, Inbox, Lane, ShmLane};
use std::any::Any;

/// Only on shared memory is a message so quick that a virtual call shows.
pub(crate) enum AnyLane {
    Shared(Box<ShmLane>),
    Other(Box<dyn Lane>),
}

/// What is left where a lane has been taken away.
struct Shut;

impl AnyLane {
    pub fn new(lane: Box<dyn Lane>) -> Self {
        if !(&*lane as &dyn Any).is::<ShmLane>() {
            return Self::Other(lane);
        }
        Self::Shared((lane as Box<dyn Any>).downcast().expect("its type has been checked"))
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Other(Box::new(Shut)))
    }

    #[inline]
    pub fn get(&mut self) -> &mut dyn Lane {
        match self {
            Self::Shared(lane) => &mut **lane,
            Self::Other(lane) => &mut **lane,
        }
    }
}

impl Inbox for Shut {
    fn payload(&self, _: usize) -> &[u8] {
        &[]
    }
}

impl Lane for Shut {
    fn send_with(&mut self, _: &[usize], _: Header, _: usize, _: &mut Fill) -> Result<bool, Error> {
        Ok(false)
    }

    fn receive(&mut self, _: usize, _: usize) -> Result<Option<Header>, Error> {
        Ok(None)
    }

    fn release(&mut self, _: usize) {}

    fn flush(&mut self) -> Result<bool, Error> {
        Ok(true)
    }

    fn senders(&mut self, _: &mut Vec<usize>) -> Result<(), Error> {
        Ok(())
    }

    fn laggards(&self, _: &mut Vec<usize>) {}
}
