//! This rank's recent calls, for answering peers that are behind it.

use crate::signature::Signature;
use std::collections::VecDeque;

/// The most runs of equal calls that are remembered.
const RUNS: usize = 1024;

pub(super) struct History {
    /// The number of calls so far, which is the sequence number of the latest.
    pub calls: u64,
    /// The first sequence number of each run of equal calls.
    runs: VecDeque<(u64, Signature)>,
}

impl History {
    pub fn new() -> Self {
        Self { calls: 0, runs: VecDeque::with_capacity(RUNS) }
    }

    /// Returns whether it differs from the call before.
    #[inline]
    pub fn push(&mut self, signature: &Signature) -> bool {
        self.calls += 1;
        let differs = self.runs.back().is_none_or(|(_, latest)| latest != signature);
        if differs {
            if self.runs.len() == RUNS {
                self.runs.pop_front();
            }
            self.runs.push_back((self.calls, *signature));
        }
        differs
    }

    /// `None` for a call that is yet to come, or forgotten.
    pub fn describe(&self, sequence: u64) -> Option<String> {
        let run = self.runs.partition_point(|&(first, _)| first <= sequence).checked_sub(1)?;
        (sequence <= self.calls).then(|| self.runs[run].1.to_string())
    }
}
