//! Writes one rank's schedule, fusing steps as it goes.

use crate::schedule::{Buffer, Operand, Schedule, Span, Step};
use std::collections::BTreeSet;

/// Algorithms say *combine* and *send* separately. A send of the value that the step before made
/// or sent joins that step, so the data is passed over once.
#[derive(Default)]
pub(crate) struct Builder {
    rounds: Vec<Vec<Step>>,
    round: usize,
    cells: Vec<usize>,
    /// Every send so far: its round, its step and its receiver.
    sends: BTreeSet<(usize, usize, usize)>,
}

impl Builder {
    pub fn send(&mut self, span: Span, rank: usize) {
        let own = Operand::Local(span);
        let has_value = |step: &Step| step.store == Some(span) || step.operands == [own];
        let (round, steps) = (self.round, self.steps().len());
        let joins =
            self.steps().last().is_some_and(has_value) && self.sends.insert((round, steps, rank));
        if !joins {
            self.steps().push(Step {
                len: span.len,
                operands: vec![own],
                store: None,
                send: vec![],
            });
            self.sends.insert((round, steps + 1, rank));
        }
        self.steps().last_mut().into_iter().for_each(|step| step.send.push(rank));
    }

    pub fn receive(&mut self, span: Span, rank: usize) {
        self.combine(span, [Operand::Peer(rank)]);
    }

    pub fn copy(&mut self, from: Span, to: Span) {
        self.combine(to, [Operand::Local(from)]);
    }

    /// Fresh scratch, with a place as long as each of `blocks`.
    pub fn cells(&mut self, blocks: impl IntoIterator<Item = usize>) -> Span {
        let start = self.cells.len();
        self.cells.extend(blocks);
        Span { buffer: Buffer::Scratch, start, len: self.cells.len() - start }
    }

    pub fn combine(&mut self, store: Span, operands: impl IntoIterator<Item = Operand>) {
        let operands: Vec<_> = operands.into_iter().collect();
        if operands != [Operand::Local(store)] {
            self.steps().push(Step { len: store.len, operands, store: Some(store), send: vec![] });
        }
    }

    /// Moves on to the round in which the messages just sent are taken.
    pub fn next_round(&mut self) {
        self.round += 1;
    }

    /// Builds every case from the current round, and carries on after the longest.
    pub fn side_by_side<Case>(
        &mut self,
        cases: impl IntoIterator<Item = Case>,
        build: impl Fn(&mut Self, Case),
    ) {
        let (start, mut end) = (self.round, self.round);
        for case in cases {
            self.round = start;
            build(self, case);
            end = end.max(self.round);
        }
        self.round = end;
    }

    pub fn finish(mut self) -> Schedule {
        self.rounds.resize(self.round + 1, Vec::new());
        // A partial result that is only passed on need not be kept.
        let mut read_later = Vec::new();
        for step in self.rounds.iter_mut().flatten().rev() {
            // The length of a block, or of a share of a vector, depends on which it is.
            let has_length = step.len == Schedule::WHOLE || step.reads().next().is_some();
            // Asking this first spares a search for each of thousands of copies.
            let is_sent = !step.send.is_empty();
            step.store.take_if(|store| {
                let is_read = || read_later.iter().rev().any(|&span| store.overlaps(span));
                store.buffer == Buffer::Scratch && is_sent && has_length && !is_read()
            });
            read_later.extend(step.reads().filter(|span| span.buffer == Buffer::Scratch));
        }
        let scratch = read_later.iter().map(|span| span.range().end);
        let stored = self.rounds.iter().flatten().filter_map(|step| step.store);
        let stored = stored.filter(|span| span.buffer == Buffer::Scratch);
        let scratch = scratch.chain(stored.map(|span| span.range().end)).max().unwrap_or(0);
        Schedule { rounds: self.rounds, scratch, cells: self.cells }
    }

    fn steps(&mut self) -> &mut Vec<Step> {
        if self.rounds.len() <= self.round {
            self.rounds.resize(self.round + 1, Vec::new());
        }
        &mut self.rounds[self.round]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partial_result_goes_straight_to_its_peers() {
        let (input, scratch) = (Span::whole(Buffer::Input, 8), Span::whole(Buffer::Scratch, 8));
        let operands = vec![Operand::Local(input), Operand::Peer(1)];
        let mut builder = Builder::default();
        builder.combine(scratch, operands.clone());
        builder.send(scratch, 2);
        builder.send(scratch, 3);

        let fused = Step { len: 8, operands, store: None, send: vec![2, 3] };
        assert_eq!(
            builder.finish(),
            Schedule { rounds: vec![vec![fused]], scratch: 0, cells: vec![] }
        );
    }
}
