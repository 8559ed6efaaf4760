//! This rank's recent calls, for answering peers that are behind it.

use crate::signature::{Description, Signature};
use std::collections::VecDeque;

/// The most runs of equal calls that are remembered.
const RUNS: usize = 1024;

pub(super) struct History {
    /// The number of calls so far, which is the sequence number of the latest.
    pub calls: u64,
    /// The first sequence number of each run of equal calls.
    runs: VecDeque<(u64, Signature)>,
    /// The fingerprint of the latest.
    latest: Option<u64>,
}

impl History {
    pub fn new() -> Self {
        Self { calls: 0, runs: VecDeque::with_capacity(RUNS), latest: None }
    }

    /// Returns whether it differs from the call before.
    #[inline]
    pub fn push(&mut self, call: &Description) -> bool {
        self.calls += 1;
        let differs = self.latest.replace(call.fingerprint) != Some(call.fingerprint);
        if differs {
            if self.runs.len() == RUNS {
                self.runs.pop_front();
            }
            self.runs.push_back((self.calls, call.signature));
        }
        differs
    }

    /// `None` for a call that is yet to come, or forgotten.
    pub fn describe(&self, sequence: u64) -> Option<String> {
        let run = self.runs.partition_point(|&(first, _)| first <= sequence).checked_sub(1)?;
        (sequence <= self.calls).then(|| self.runs[run].1.to_string())
    }
}
