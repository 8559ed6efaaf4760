//! A communicator's lane, by its type where that matters.

use raben_transport::{Lane, ShmLane};
use std::any::Any;

/// Only on shared memory is a message so quick that a virtual call shows.
pub(super) enum AnyLane {
    Shared(Box<ShmLane>),
    Other(Box<dyn Lane>),
}

impl AnyLane {
    pub fn new(lane: Box<dyn Lane>) -> Self {
        if !(&*lane as &dyn Any).is::<ShmLane>() {
            return Self::Other(lane);
        }
        Self::Shared((lane as Box<dyn Any>).downcast().expect("its type has been checked"))
    }

    #[inline]
    pub fn get(&mut self) -> &mut dyn Lane {
        match self {
            Self::Shared(lane) => &mut **lane,
            Self::Other(lane) => &mut **lane,
        }
    }
}
