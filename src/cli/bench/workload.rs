//! Inputs that differ from call to call, and the outputs that they must give.

use super::Collective;
use std::hint::black_box;

/// The input and the output.
pub type Vectors = (Vec<f32>, Vec<f32>);

pub struct Workload {
    pub vectors: Vectors,
    collective: Collective,
    rank: u32,
    ranks: u32,
    calls: u32,
}

impl Workload {
    pub fn new(collective: Collective, len: usize, rank: usize, ranks: usize) -> Self {
        let vectors = (vec![1.0; len], vec![1.0; len]);
        Self { vectors, collective, rank: rank as u32, ranks: ranks as u32, calls: 0 }
    }

    /// Writes the next call's input, and returns its root.
    pub fn write_next(&mut self) -> usize {
        self.calls = self.calls.wrapping_add(1);
        let (call, rank) = (self.calls, self.rank);
        for (index, element) in black_box(&mut self.vectors.0).iter_mut().enumerate() {
            *element = (shared_part(call, index as u32) + rank) as i32 as f32;
        }
        self.root() as usize
    }

    pub fn output_is_right(&self) -> bool {
        let Self { calls, ranks, .. } = *self;
        if self.collective == Collective::Reduce && self.root() != self.rank {
            return true;
        }
        let sum =
            |index| (shared_part(calls, index) * ranks + ranks * (ranks - 1) / 2) as i32 as f32;
        let outputs = black_box(&self.vectors.1).iter().enumerate();
        outputs.fold(true, |right, (index, &output)| right & (output == sum(index as u32)))
    }

    /// It moves on, so that small calls cannot run ahead of each other.
    fn root(&self) -> u32 {
        if self.collective == Collective::Reduce { self.calls % self.ranks } else { 0 }
    }
}

/// Small enough that sums are exact in any order, even at the most ranks.
fn shared_part(call: u32, index: u32) -> u32 {
    (call.wrapping_add(index).wrapping_add(index >> 10)) & 1023
}
