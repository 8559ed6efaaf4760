//! What ranks say to each other on the control lane.

use super::agreement::Motion;
use super::roll::Roll;
use crate::Error;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Message {
    /// The call in which the sender has been waiting for the receiver.
    Note(Claim),
    /// The sender did not make the call with this number. No later message makes that moot.
    Refusal(u64),
    Dispute(Claim),
    /// The sender's last call.
    Goodbye(Claim),
    Failed {
        sequence: u64,
        error: Error,
    },
    /// The sender awaits a message. The end of the connection would show that the receiver is gone.
    Hello,
    /// The sender is in `close`, and has sent the receiver so many pieces of messages in all.
    Closing(u64),
    /// Whom is the receiver waiting for?
    Question,
    Answer(usize),
    /// A step in the agreement with this number.
    Motion(u64, Motion),
    /// The sender takes part in no more agreements.
    Withdrawal,
    /// An agreement has timed out, so no rank can reach any more.
    Expiry(Error),
    /// These three are for no communicator, but for the receiver's world.
    Roll(Roll),
    Receipt,
    Verdict {
        lap: u64,
        error: Error,
    },
}

/// What a rank says that one of its calls was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub sequence: u64,
    pub call: Option<String>,
}

/// The messages that have yet to leave, each with the rank that it is for.
pub(super) struct Outbox {
    rank: usize,
    pub messages: Vec<(usize, Message)>,
}

impl Message {
    /// Whether its sender's next of the kind makes it moot, so that it may be held back.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Note(_))
    }
}

impl Outbox {
    pub fn new(rank: usize) -> Self {
        Self { rank, messages: Vec::new() }
    }

    /// To each of `ranks` but this one.
    pub fn post(&mut self, ranks: impl IntoIterator<Item = usize>, message: &Message) {
        let ranks: BTreeSet<_> = ranks.into_iter().filter(|&rank| rank != self.rank).collect();
        let is_moot =
            |older: &Message| message.is_passing() && older.is_passing() || older == message;
        self.messages.retain(|(to, older)| !(ranks.contains(to) && is_moot(older)));
        self.messages.extend(ranks.into_iter().map(|rank| (rank, message.clone())));
    }
}
