//! What a request and the engine share: the call, and how it ended.

use super::completion::Completion;
use crate::Error;
use crate::call::Call;
use crate::engine::{Job, Operation};
use crate::progress::sync::{Mutex, MutexGuard, lock};

pub(super) struct Task<C> {
    pub completion: Completion,
    slot: Mutex<Slot<C>>,
}

pub(super) struct Slot<C> {
    pub call: Option<C>,
    pub failure: Option<Box<Error>>,
    /// Whether the caller has been told how the call ended.
    pub claimed: bool,
}

impl<C> Task<C> {
    #[inline]
    pub fn new(call: Option<C>) -> Self {
        let slot = Mutex::new(Slot { call, failure: None, claimed: false });
        Self { completion: Completion::new(), slot }
    }

    #[inline]
    pub fn ended(call: Option<C>) -> Self {
        Self { completion: Completion::done(), ..Self::new(call) }
    }

    #[inline]
    pub fn slot(&self) -> MutexGuard<'_, Slot<C>> {
        lock(&self.slot)
    }
}

impl<C> Slot<C> {
    #[inline]
    pub fn claim(&mut self) -> Result<(), Error> {
        self.claimed = true;
        self.failure.as_deref().cloned().map_or(Ok(()), Err)
    }
}

impl<C: Call> Job for Task<C> {
    fn with(&self, action: &mut dyn FnMut(&mut dyn Operation)) {
        if let Some(call) = &mut self.slot().call {
            action(call);
        }
    }

    fn finish(&self, failure: Option<Box<Error>>) {
        if failure.is_some() {
            self.slot().failure = failure;
        }
        self.completion.complete();
    }

    fn wake(&self) {
        self.completion.wake();
    }

    fn unclaimed_failure(&self) -> Option<Error> {
        let slot = self.slot();
        slot.failure.as_deref().filter(|_| !slot.claimed).cloned()
    }
}
