//! The one error type.

use raben_transport::{MAX_MESSAGE, MAX_RANKS, name_ranks};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Write};
use std::ops::Range;
use std::time::Duration;

/// Why a call failed.
///
/// The kinds before `Closed` refuse a call before it touches a buffer, and if all ranks are
/// refused the communicator goes on working. After a collective fails in any other way, every later
/// call returns the same error, and [`shrink`](crate::Communicator::shrink) is the way on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The root is not a rank of the communicator.
    #[error("root {root} is out of range: the ranks are 0 to {}", size.saturating_sub(1))]
    InvalidRoot {
        /// The root that was asked for.
        root: usize,
        /// The number of ranks.
        size: usize,
    },
    /// The input and the output differ in length.
    #[error("the input has {input} elements and the output has {output}: they must be equal")]
    LengthMismatch {
        /// The elements in the input.
        input: usize,
        /// The elements in the output.
        output: usize,
    },
    /// Counts, displacements, strides, a graph or a peer do not fit the call.
    #[error("{problem}")]
    InvalidArgument {
        /// What is wrong.
        problem: String,
    },
    /// A receive does not fit the message that it matched. The message stays for another to take.
    #[error("rank {from} sent {sent} with tag {tag}, and the buffer is {buffer}")]
    UnexpectedMessage {
        /// The sender.
        from: usize,
        /// The tag.
        tag: u32,
        /// What the message holds.
        sent: String,
        /// What the buffer can take.
        buffer: String,
    },
    /// A setting has a value that it cannot take.
    #[error("`{value}` is not a valid {setting}: expected {expected}")]
    InvalidSetting {
        /// What was being set.
        setting: String,
        /// The value that was given.
        value: String,
        /// The valid choices.
        expected: String,
    },
    /// The call or the job is outside what the forced algorithm, or raben, can do.
    #[error("{reason}")]
    Unsupported {
        /// What stands in the way.
        reason: String,
    },
    /// A [`Plan`](crate::Plan) was started, or its buffers asked for, before its last run ended.
    #[error("the plan is still running: wait for it first")]
    Running,
    /// An earlier `await` has already taken the request's result.
    #[error("the request has already given up its result")]
    Claimed,
    /// The communicator was dropped, or the call's scope failed. A call that had begun by then may
    /// have written to its output.
    #[error("the communicator has been closed or dropped")]
    Closed,
    /// A receive was [cancelled](crate::Request::cancel), and has taken no message.
    #[error("the receive was cancelled")]
    Cancelled,
    /// Ranks made different calls.
    #[error(
        "ranks disagree about collective {sequence} on `{communicator}`:{}",
        table(runs(calls))
    )]
    Disagreement {
        /// `world`, or for example `world.2` for the second that was made from it.
        communicator: String,
        /// Which of the communicator's collectives, counting from 1.
        sequence: u64,
        /// Each rank's call, or `None` if the rank did not say in time.
        calls: Vec<Option<String>>,
    },
    /// A rank that the call needs will not take part.
    #[error("rank {rank} {how}")]
    RankLost {
        /// That rank.
        rank: usize,
        /// What became of it.
        how: Departure,
    },
    /// A call got nowhere for longer than its [timeout](crate::Communicator::set_timeout).
    #[error("rank {rank} did not take part within the timeout of {after:?}")]
    TimedOut {
        /// The rank that held it up.
        rank: usize,
        /// The timeout.
        after: Duration,
    },
    /// All ranks that are left wait for each other, as when two receive before either sends.
    #[error("all ranks are waiting, and none can go on:{}", table(waits.iter().cloned()))]
    Deadlock {
        /// What the first 32 runs of ranks wait for. All go by their numbers in the world.
        waits: Vec<(Range<usize>, String)>,
    },
    /// A rank has [aborted](crate::Communicator::abort) the communicator.
    #[error("rank {rank} aborted the communicator: {reason}")]
    Aborted {
        /// That rank.
        rank: usize,
        /// Why, in up to 1,024 bytes.
        reason: String,
    },
    /// A [device](crate::device) buffer could not be reached.
    #[error("{problem}")]
    Device {
        /// What the device or its driver reported.
        problem: String,
    },
    /// Ranks could not meet, or bytes could not be moved between them.
    #[error(transparent)]
    Transport(raben_transport::Error),
}

/// What became of a [lost](Error::RankLost) rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Departure {
    /// It went without a word: most often, its process exited or was killed.
    Vanished,
    /// It dropped its communicator.
    Left {
        /// The collectives that it had made.
        calls: u64,
    },
    /// It is in `close`, and will send nothing more.
    Closing,
    /// It panicked, in its operator or elsewhere.
    Panicked,
    /// A call failed there, for a reason of its own.
    Failed {
        /// That reason.
        cause: String,
    },
}

impl Error {
    /// The rank that was lost, timed out or aborted.
    pub fn culprit(&self) -> Option<usize> {
        match *self {
            Self::RankLost { rank, .. }
            | Self::TimedOut { rank, .. }
            | Self::Aborted { rank, .. } => Some(rank),
            _ => None,
        }
    }

    /// It cuts what a user's text or a large job could make too long for a message.
    pub(crate) fn abridged(mut self) -> Self {
        match &mut self {
            Self::RankLost { how: Departure::Failed { cause: text }, .. }
            | Self::Aborted { reason: text, .. }
            | Self::InvalidArgument { problem: text }
            | Self::Unsupported { reason: text }
            | Self::Device { problem: text } => text.truncate(text.floor_char_boundary(1024)),
            Self::Disagreement { calls, .. } => {
                let most = MAX_MESSAGE / calls.len().max(1) - 8;
                calls.iter_mut().flatten().for_each(|it| it.truncate(it.floor_char_boundary(most)));
            }
            _ => {}
        }
        self
    }

    /// Whether it is of a kind that all ranks get, and not one rank's own.
    pub(crate) fn is_shared(&self) -> bool {
        self.culprit().is_some()
            || matches!(self, Self::Disagreement { .. } | Self::Deadlock { .. })
    }

    #[cold]
    pub(crate) fn argument(problem: impl fmt::Display) -> Self {
        Self::InvalidArgument { problem: problem.to_string() }
    }
}

impl From<raben_transport::Error> for Error {
    fn from(error: raben_transport::Error) -> Self {
        match error {
            raben_transport::Error::Lost { rank } => {
                Self::RankLost { rank, how: Departure::Vanished }
            }
            error => Self::Transport(error),
        }
    }
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Vanished => write!(f, "is gone: it exited, was killed or was cut off"),
            Self::Closing => write!(f, "is closing the communicator, and has sent no such message"),
            Self::Left { calls: 1 } => write!(f, "left after 1 collective"),
            Self::Left { calls } => write!(f, "left after {calls} collectives"),
            Self::Panicked => write!(f, "panicked"),
            Self::Failed { cause } => write!(f, "failed: {cause}"),
        }
    }
}

/// The runs of ranks that made the same call.
fn runs(calls: &[Option<String>]) -> impl Iterator<Item = (Range<usize>, String)> {
    calls.chunk_by(PartialEq::eq).scan(0, |next, run| {
        let first = std::mem::replace(next, *next + run.len());
        Some((first..*next, run[0].as_deref().unwrap_or("did not say").into()))
    })
}

fn table(rows: impl Iterator<Item = (Range<usize>, String)>) -> String {
    let name = |ranks: Range<usize>| name_ranks(&Vec::from_iter(ranks.take(MAX_RANKS))) + ":";
    let rows = Vec::from_iter(rows.map(|(ranks, call)| (name(ranks), call)));
    let width = rows.iter().map(|(ranks, _)| ranks.len()).max().unwrap_or(0);
    rows.iter().fold(String::new(), |mut text, (ranks, call)| {
        let _ = write!(text, "\n  {ranks:width$} {call}");
        text
    })
}
