//! A call, as the engine sees it.

use super::{Data, Prepared, Route};
use crate::Error;
use crate::control::Outcome;
use crate::signature::{AlgorithmId, Purpose, Signature};
use std::sync::Arc;

/// What a call needs to know of its communicator.
#[derive(Clone, Copy)]
pub struct Place {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) algorithm: Option<AlgorithmId>,
    pub(crate) purpose: Purpose,
    /// The address of its name, which tells it from all others for as long as that is held.
    pub(crate) identity: usize,
}

impl Place {
    pub(super) fn others(self) -> impl Iterator<Item = usize> + Clone {
        (0..self.size).filter(move |&rank| rank != self.rank)
    }
}

/// What each call provides. Every call form is built on it.
pub trait Operation: Send {
    /// For a collective: checks the arguments, and says what all ranks must agree on.
    fn signature(&self, _: Place) -> Result<Signature, Error> {
        Err(Error::argument("a transfer has no signature"))
    }

    /// For a transfer: checks the arguments, and says whom it concerns.
    fn route(&self, _: Place) -> Result<Route, Error> {
        Err(Error::argument("a collective has no route"))
    }

    /// About how much it moves.
    fn bytes(&self) -> usize;

    /// The buffers and the operator. They stay in place until the call ends: peers may be reading.
    fn data(&mut self, place: Place) -> Data<'_>;

    /// Tells a receive how many elements its message has, and which rank it is from.
    fn received(&mut self, _len: usize, _from: usize) {}

    /// For an agreement: what this rank puts forward, to be replaced by what all decide.
    fn outcome(&mut self) -> Option<&mut Outcome> {
        None
    }
}

/// A call that runs while its caller is elsewhere.
pub(crate) trait Job: Send + Sync {
    fn with(&self, action: &mut dyn FnMut(&mut dyn Operation));

    fn finish(&self, failure: Option<Box<Error>>);

    /// Has a future that is parked on it polled again.
    fn wake(&self);

    /// Why it failed, unless its caller has been told.
    fn unclaimed_failure(&self) -> Option<Error>;
}

pub(crate) struct Submission {
    pub job: Arc<dyn Job>,
    pub bytes: usize,
    pub form: Form,
}

/// A started collective.
pub(crate) struct Queued {
    pub call: Submission,
    pub signature: Result<Signature, Box<Error>>,
    /// A persistent call brings its plan, which the cache may have let go.
    pub prepared: Option<Arc<Prepared>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Started,
    /// It borrows from a scope.
    Scoped,
    /// Its caller holds the communicator until it has ended.
    Blocking,
}
