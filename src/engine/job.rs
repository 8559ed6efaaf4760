//! A call, as the engine sees it.

use super::{Data, Prepared};
use crate::Error;
use crate::signature::{AlgorithmId, Signature};
use std::sync::Arc;

/// What a call needs to know of its communicator.
#[derive(Clone, Copy)]
pub struct Place {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) algorithm: Option<AlgorithmId>,
}

/// What each collective provides. Every call form is built on it.
pub trait Operation: Send {
    /// Checks the arguments, and says what all ranks must agree on.
    fn signature(&self, place: Place) -> Result<Signature, Error>;

    /// The buffers and the operator. They may move between one use and the next.
    fn data(&mut self, rank: usize) -> Data<'_>;
}

/// A call that runs while its caller is elsewhere.
pub(crate) trait Job: Send + Sync {
    fn with(&self, action: &mut dyn FnMut(&mut dyn Operation));

    fn finish(&self, failure: Option<Box<Error>>);

    /// Why it failed, unless its caller has been told.
    fn unclaimed_failure(&self) -> Option<Error>;
}

pub(crate) struct Submission {
    pub job: Arc<dyn Job>,
    pub signature: Result<Signature, Box<Error>>,
    pub bytes: usize,
    /// A persistent call brings its plan, which the cache may have let go.
    pub prepared: Option<Arc<Prepared>>,
    /// Whether it borrows from a scope.
    pub scoped: bool,
}

impl Submission {
    #[inline(always)]
    pub fn new(job: Arc<dyn Job>, signature: Result<Signature, Error>) -> Self {
        let bytes = signature.as_ref().map_or(0, Signature::bytes);
        Self { job, signature: signature.map_err(Box::new), bytes, prepared: None, scoped: false }
    }
}
