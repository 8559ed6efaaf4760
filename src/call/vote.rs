//! One agreement, as a call that takes its turn among a communicator's others.

use super::Call;
use crate::Error;
use crate::control::{Ballot, Outcome};
use crate::engine::{Data, Operation, Place};
use crate::signature::{Purpose, Signature};

pub(crate) struct Vote(pub Outcome);

impl Operation for Vote {
    fn signature(&self, place: Place) -> Result<Signature, Error> {
        let shrinks = matches!(self.0.ballots[place.rank], Ballot::Shrink(_));
        Ok(Signature::bare(if shrinks { Purpose::Shrink } else { Purpose::Agree }))
    }

    fn bytes(&self) -> usize {
        0
    }

    fn data(&mut self, _: Place) -> Data<'_> {
        Data::none()
    }

    fn outcome(&mut self) -> Option<&mut Outcome> {
        Some(&mut self.0)
    }
}

impl Call for Vote {
    type Buffers = Outcome;

    fn buffers(&mut self) -> &mut Outcome {
        &mut self.0
    }

    fn into_buffers(self) -> Outcome {
        self.0
    }
}
