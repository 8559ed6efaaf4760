//! This rank's recent calls, for answering peers that are behind it.

use crate::signature::Signature;

/// The most runs of equal calls that are remembered.
const RUNS: usize = 1024;

pub(super) struct History {
    /// The number of calls so far, which is the sequence number of the latest.
    pub calls: u64,
    /// The first sequence number of each run of equal calls. The newest replaces the oldest.
    runs: Vec<(u64, Signature)>,
    runs_begun: usize,
    /// The fingerprint of the latest.
    latest: Option<u64>,
}

impl History {
    pub fn new() -> Self {
        Self { calls: 0, runs: Vec::with_capacity(RUNS), runs_begun: 0, latest: None }
    }

    /// Returns whether it differs from the call before.
    #[inline]
    pub fn push(&mut self, call: &Signature, fingerprint: u64) -> bool {
        self.calls += 1;
        if self.latest == Some(fingerprint) {
            return false;
        }
        match self.runs.get_mut(self.runs_begun % RUNS) {
            Some(oldest) => *oldest = (self.calls, *call),
            None => self.runs.push((self.calls, *call)),
        }
        (self.latest, self.runs_begun) = (Some(fingerprint), self.runs_begun + 1);
        true
    }

    /// `None` for a call that is yet to come, or forgotten.
    pub fn call(&self, sequence: u64) -> Option<Signature> {
        let (newer, older) = self.runs.split_at(self.runs_begun % RUNS);
        let last_begun = |runs: &[(u64, Signature)]| {
            let run = runs.partition_point(|&(first, _)| first <= sequence).checked_sub(1)?;
            Some(runs[run].1)
        };
        last_begun(newer).or_else(|| last_begun(older)).filter(|_| sequence <= self.calls)
    }

    pub fn describe(&self, sequence: u64) -> Option<String> {
        self.call(sequence).map(|call| call.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signature::Purpose::Itself;
    use raben_algorithms::Collective::Broadcast;

    #[test]
    fn it_forgets_only_the_oldest_runs() {
        let call = |root| Signature { root, collective: Broadcast, ..Signature::bare(Itself) };
        let mut history = History::new();
        for run in 0..2 * RUNS + 5 {
            assert_eq!([(); 2].map(|()| history.push(&call(run), run as u64)), [true, false]);
            for earlier in [run + 1, run, run / 2, run.saturating_sub(RUNS - 1), 0] {
                let is_known = earlier <= run && run - earlier < RUNS;
                let expected = is_known.then(|| call(earlier).to_string());
                assert_eq!(history.describe(2 * earlier as u64 + 2), expected);
            }
        }
    }
}
