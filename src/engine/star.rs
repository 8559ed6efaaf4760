//! The order of steps at the root of a long gather or scatter, where none depends on another.
//!
//! Each goes through the segments at its own pace, so the others' blocks move while a rank is late.

use super::cursor::{Cursor, Stop, or_wait};
use super::loan::{Ledger, Loan};
use super::program::{Instruction, Way};
use super::run::stretch;
use super::segment::Bay;
use super::step::Combiner;
use super::{Data, Prepared};
use raben_algorithms::Cut;
use raben_transport::{Lane, PER_PEER};

pub(super) struct Star {
    /// There is none where nothing is lent.
    pub ledger: Option<Ledger>,
    pace: Pace,
}

#[derive(Default)]
struct Pace {
    /// The segments that each step has done.
    done: Vec<usize>,
    segments: usize,
}

impl Star {
    pub fn new(ledger: Option<Ledger>) -> Self {
        Self { ledger, pace: Pace::default() }
    }

    pub fn begin(&mut self, steps: usize, segments: usize) {
        self.pace.begin(steps, segments);
    }

    /// Leaves the cursor at the first step that has not finished.
    pub fn run(
        &mut self,
        (call, cut, data, bay): (&Prepared, &Cut, &mut Data, &mut Bay),
        cursor: &mut Cursor,
        combiner: &mut Combiner,
        lane: &mut dyn Lane,
        passes: usize,
    ) -> Result<(), Stop> {
        let (Self { ledger, pace }, steps) = (self, &call.program.whole);
        cursor.spins = 0;
        let outcome = pace.advance(steps, passes, |step, index| {
            cursor.go_to(step);
            let segment = &mut bay.open(call, data, stretch(call, cut, index));
            if let (Some(ledger), Way::Send) = (&mut *ledger, steps[step].way)
                && let Some(loan) = Loan::of(&steps[step], segment, cursor.header)
                && let copied @ 1.. = loan.lend(segment, ledger, cursor, lane)?
            {
                return Ok(copied);
            }
            cursor.run(&steps[..=step], segment, combiner, lane)?;
            // A peer that is asleep must not wait for the other blocks.
            Ok(lane.flush().map(|_| 1)?)
        });
        if !matches!(outcome, Err(Stop::Halt(_))) {
            cursor.go_to(pace.first_unfinished().unwrap_or(steps.len()));
        }
        outcome
    }
}

impl Pace {
    fn begin(&mut self, steps: usize, segments: usize) {
        self.done.clear();
        self.done.resize(steps, 0);
        self.segments = segments;
    }

    /// Calls `make` with a step and a segment, up to `passes` times for each step. That returns how
    /// many segments it has done.
    fn advance(
        &mut self,
        steps: &[Instruction],
        passes: usize,
        mut make: impl FnMut(usize, usize) -> Result<usize, Stop>,
    ) -> Result<(), Stop> {
        let own = steps.iter().position(|step| matches!(step.way, Way::Copy(_)));
        // Takes a step through up to so many more segments, and says whether it got anywhere.
        let mut push = |step: usize, most: usize| {
            let (first, done) = (self.done[step], &mut self.done[step]);
            for _ in 0..most {
                if *done >= self.segments {
                    break;
                }
                match make(step, *done) {
                    Ok(segments) => *done = done.saturating_add(segments),
                    Err(Stop::Wait) => break,
                    Err(halt) => return Err(halt),
                }
            }
            Ok(*done > first)
        };
        // A peer's turn ends, or one that keeps up with the root would have the rest time out.
        let turn = passes.clamp(1, PER_PEER);
        for _ in 0..passes / turn {
            let mut has_moved = false;
            for step in (0..steps.len()).filter(|&step| Some(step) != own) {
                has_moved |= push(step, turn)?;
            }
            // The root's own block fills waits, and otherwise comes last, so it holds up no peer.
            if !has_moved && !own.map_or(Ok(false), |own| push(own, 1))? {
                break;
            }
        }
        or_wait(self.first_unfinished().is_none())
    }

    fn first_unfinished(&self) -> Option<usize> {
        self.done.iter().position(|&done| done < self.segments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::program::Program;
    use raben_algorithms::{Algorithm, Collective, Placement, Plan, Shape};

    #[test]
    fn peers_that_keep_up_take_turns() {
        let placement = &Placement::one_host(4);
        let shape = Shape { placement, len: 100, root: 0, neighbours: None };
        let direct = Algorithm::find(Collective::Gather, "direct").unwrap();
        let steps = Program::new(Plan::new(direct, &shape, 0, 1)).whole;
        for passes in [1, 8, usize::MAX] {
            let (mut pace, mut made) = (Pace::default(), [0_usize; 4]);
            pace.begin(steps.len(), 100);
            let mut make = |step: usize, segment| {
                assert_eq!(segment, made[step]);
                made[step] += 1;
                assert!(made[1].abs_diff(made[3]) <= PER_PEER);
                Ok(1)
            };
            while pace.advance(&steps, passes, &mut make).is_err() {}
            assert_eq!(made, [100; 4]);
        }
    }
}
