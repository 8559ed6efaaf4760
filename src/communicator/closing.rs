//! The ways to end a communicator, other than by dropping it.

use super::Communicator;
use crate::Error;
use crate::call::{Allreduce, Barrier};
use crate::engine::Ending;
use crate::op::Sum;
use crate::signature::Purpose;
use std::time::{Duration, Instant};

/// Messages that get nowhere for so long, while all ranks look for them, are lost.
const PATIENCE: Duration = Duration::from_secs(25);
/// What a round takes beyond this is put down to a rank that is late or stopped.
const ROUND: Duration = Duration::from_millis(100);

impl Communicator {
    /// Ends the communicator on all ranks together, and reports any disagreement that no call has.
    /// By then every send has ended, and so has every receive that one was for.
    ///
    /// Dropping a communicator is fine too. It does not wait for the other ranks, and gives its
    /// transport at most 100 ms to send a goodbye.
    pub fn close(mut self) -> Result<(), Error> {
        // A forked child may run its parent's exit handlers.
        if self.channel.world.is_forked() {
            return Ok(());
        }
        self.finish_transfers()?;
        // Earlier calls have sent everything by now. The last round shares what this finds.
        self.channel.look_for_strays();
        self.run_for(Purpose::Close, Barrier::new())?;
        self.ending = Ending::Closed;
        Ok(())
    }

    /// Leaves as a rank that panics does, with this cause: the other ranks' later calls fail. To a
    /// receive from any rank, a mere drop looks like that of a worker which has finished.
    pub fn abandon(mut self, cause: &str) {
        self.ending = Ending::Abandoned(cause.into());
    }

    /// Goes on in rounds until the ranks have taken as much as they have sent.
    fn finish_transfers(&mut self) -> Result<(), Error> {
        let (mut before, mut stuck_for) = (None, Duration::ZERO);
        while stuck_for < PATIENCE {
            let (start, own) = (Instant::now(), self.channel.wind_up());
            let all @ [senders, sent, taken] =
                self.run_for(Purpose::Close, Allreduce::in_place(own, Sum))?;
            if senders == 0 && sent == taken {
                return Ok(());
            }
            let is_stuck = before.replace(all) == Some(all);
            stuck_for =
                if is_stuck { stuck_for + start.elapsed().min(ROUND) } else { Duration::ZERO };
        }
        let (action, cause) = ("deliver every message".into(), "a connection has broken".into());
        let error = raben_transport::Error::System { action, cause }.into();
        self.channel.give_up(&error);
        Err(error)
    }
}
