//! The order of steps at the root of a long gather or scatter, where none depends on another.
//!
//! Each goes through the segments at its own pace, so a late rank holds up only its own block.

use super::cursor::{Stop, or_wait};
use super::program::{Instruction, Way};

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

    /// Has `make` do steps on segments, up to as many as so many passes have.
    pub fn advance(
        &mut self,
        steps: &[Instruction],
        passes: usize,
        mut make: impl FnMut(usize, usize) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let own = steps.iter().position(|step| matches!(step.way, Way::Copy(_)));
        let mut left = passes.saturating_mul(steps.len());
        // Takes a step through up to so many more segments, and says whether it got anywhere.
        let mut push = |step: usize, most: usize| {
            let first = self.done[step];
            for segment in (first..self.segments).take(most.min(left)) {
                match make(step, segment) {
                    Ok(()) => (self.done[step], left) = (segment + 1, left - 1),
                    Err(Stop::Wait) => break,
                    Err(halt) => return Err(halt),
                }
            }
            Ok(self.done[step] > first)
        };
        loop {
            let mut has_moved = false;
            for step in (0..steps.len()).filter(|&step| Some(step) != own) {
                has_moved |= push(step, usize::MAX)?;
            }
            // The root's own block fills waits, and otherwise comes last, so it holds up no peer.
            if !has_moved && !own.map_or(Ok(false), |own| push(own, 1))? {
                return or_wait(self.first_unfinished().is_none());
            }
        }
    }

    pub fn first_unfinished(&self) -> Option<usize> {
        self.done.iter().position(|&done| done < self.segments)
    }
}
