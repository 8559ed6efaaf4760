//! Which ranks share a host.

use std::collections::BTreeMap;
use std::ops::Range;

/// The ranks of a communicator, cut into *runs* of consecutive ranks that share a host.
///
/// The reduction tree applies within each run and then across the runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The first rank of each run, then the number of ranks.
    edges: Vec<usize>,
    /// The distinct lengths of the runs, ascending.
    lengths: Vec<usize>,
    /// The host of each run. Hosts are numbered as they first appear.
    hosts: Vec<usize>,
}

impl Placement {
    /// `ranks` ranks on one host.
    ///
    /// # Panics
    /// If `ranks` is zero.
    pub fn one_host(ranks: usize) -> Self {
        Self::of_hosts(&vec![(); ranks])
    }

    /// The placement in which each rank is on `hosts[rank]`.
    ///
    /// # Panics
    /// If `hosts` is empty.
    pub fn of_hosts<Host: Ord>(hosts: &[Host]) -> Self {
        assert!(!hosts.is_empty(), "a placement has at least one rank");
        let mut lengths: Vec<_> = hosts.chunk_by(Host::eq).map(<[Host]>::len).collect();
        let mut edges = vec![0];
        for (run, length) in lengths.iter().enumerate() {
            edges.push(edges[run] + length);
        }
        lengths.sort_unstable();
        lengths.dedup();
        let mut numbers = BTreeMap::new();
        let hosts = hosts.chunk_by(Host::eq).map(|run| {
            let next = numbers.len();
            *numbers.entry(&run[0]).or_insert(next)
        });
        Self { edges, lengths, hosts: hosts.collect() }
    }

    /// The number of ranks.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.edges[self.runs()]
    }

    /// The number of runs.
    #[inline]
    pub fn runs(&self) -> usize {
        self.edges.len() - 1
    }

    /// The number of hosts, which is less than that of runs if a host comes back.
    pub fn hosts(&self) -> usize {
        self.hosts.iter().max().map_or(0, |last| last + 1)
    }

    /// The ranks of one run.
    pub fn run(&self, run: usize) -> Range<usize> {
        self.edges[run]..self.edges[run + 1]
    }

    pub(crate) fn run_of(&self, rank: usize) -> usize {
        self.edges.partition_point(|&edge| edge <= rank) - 1
    }

    pub(crate) fn host_of(&self, rank: usize) -> usize {
        self.hosts[self.run_of(rank)]
    }

    pub(crate) fn longest_run(&self) -> usize {
        self.lengths[self.lengths.len() - 1]
    }

    pub(crate) fn run_lengths(&self) -> &[usize] {
        &self.lengths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_comes_back_starts_a_new_run() {
        let placement = Placement::of_hosts(&["a", "a", "b", "a", "a"]);
        let runs: Vec<_> = (0..placement.runs()).map(|run| placement.run(run)).collect();
        assert_eq!(runs, [0..2, 2..3, 3..5]);
        assert_eq!([0, 1, 2, 3, 4].map(|rank| placement.run_of(rank)), [0, 0, 1, 2, 2]);
        assert_eq!(placement.run_lengths(), [1, 2]);
        assert_eq!((placement.hosts(), placement.host_of(3)), (2, 0));
    }
}
