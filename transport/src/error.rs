//! What can go wrong between ranks.

use serde::{Deserialize, Serialize};
use std::fmt::Display;

/// A failure to meet other ranks, or to move bytes between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A peer can no longer be reached.
    #[error("rank {rank} is gone")]
    Lost {
        /// The peer.
        rank: usize,
    },
    /// A peer sent bytes that break the protocol.
    #[error("rank {rank} sent a malformed message")]
    Malformed {
        /// The peer.
        rank: usize,
    },
    /// A rank could not take its place in the job.
    #[error("rank {rank} could not join: {cause}")]
    Join {
        /// The rank that failed, which may be this one.
        rank: usize,
        /// What it ran into.
        cause: String,
    },
    /// The job's ranks could not find each other.
    #[error("{cause}")]
    Rendezvous {
        /// What happened, or what to set.
        cause: String,
    },
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: String,
        /// The system's reason.
        cause: String,
    },
}

/// For `map_err`: names what was being done when the system refused.
pub(crate) fn cannot<Cause: Display>(action: &str) -> impl FnOnce(Cause) -> Error {
    move |cause| Error::System { action: action.into(), cause: cause.to_string() }
}

pub(crate) fn unmet(cause: impl Display) -> Error {
    Error::Rendezvous { cause: cause.to_string() }
}

/// Names ascending ranks for a message, such as `ranks 0-2, 5`.
pub fn name_ranks(ranks: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        one => one[0].to_string(),
    };
    let runs: Vec<_> = ranks.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.join(", "))
}
