//! The order of steps at the root of a long gather or scatter, where none depends on another.
//!
//! Each goes through the segments at its own pace, so the others' blocks move while a rank is late.

use super::cursor::{Stop, or_wait};
use super::program::{Instruction, Way};
use raben_transport::PER_PEER;

#[derive(Default)]
pub(super) struct Star {
    /// The segments that each step has done.
    done: Vec<usize>,
    segments: usize,
}

impl Star {
    pub fn begin(&mut self, steps: usize, segments: usize) {
        self.done.clear();
        self.done.resize(steps, 0);
        self.segments = segments;
    }

    /// Has `make` do steps on segments, up to `passes` of them for each.
    pub fn advance(
        &mut self,
        steps: &[Instruction],
        passes: usize,
        mut make: impl FnMut(usize, usize) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let own = steps.iter().position(|step| matches!(step.way, Way::Copy(_)));
        // Takes a step through up to so many more segments, and says whether it got anywhere.
        let mut push = |step: usize, most: usize| {
            let first = self.done[step];
            for segment in (first..self.segments).take(most) {
                match make(step, segment) {
                    Ok(()) => self.done[step] = segment + 1,
                    Err(Stop::Wait) => break,
                    Err(halt) => return Err(halt),
                }
            }
            Ok(self.done[step] > first)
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

    pub fn first_unfinished(&self) -> Option<usize> {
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
        let steps = Program::new(&Plan::new(direct, &shape, 0, 1), 1).whole;
        for passes in [1, 8, usize::MAX] {
            let (mut star, mut made) = (Star::default(), [0_usize; 4]);
            star.begin(steps.len(), 100);
            let mut make = |step: usize, segment| {
                assert_eq!(segment, made[step]);
                made[step] += 1;
                assert!(made[1].abs_diff(made[3]) <= PER_PEER);
                Ok(())
            };
            while star.advance(&steps, passes, &mut make).is_err() {}
            assert_eq!(made, [100; 4]);
        }
    }
}
