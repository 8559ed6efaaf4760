//! Times a collective as an application would use it.
//!
//! An iteration writes the input, makes the call, and checks the whole output. The same loop
//! without the call is subtracted. Calls on untouched buffers would flatter shared memory.

use super::Collective;
use anyhow::{Result, ensure};
use raben::Communicator;
use raben::op::{Max, Sum};
use std::hint::black_box;
use std::time::Instant;

const SAMPLES: usize = 9;
const SAMPLE_SECONDS: f64 = 0.01;

pub struct Case<'a> {
    world: &'a mut Communicator,
    collective: Collective,
    input: Vec<f32>,
    output: Vec<f32>,
    /// Makes each call's result differ from the one before.
    calls: u32,
}

impl<'a> Case<'a> {
    pub fn new(world: &'a mut Communicator, collective: Collective, len: usize) -> Self {
        Self { world, collective, input: vec![1.0; len], output: vec![1.0; len], calls: 0 }
    }

    /// Seconds a call, for each algorithm. They take turns, so that drift hits all alike.
    pub fn medians(&mut self, algorithms: &[&str]) -> Result<Vec<f64>> {
        let mut samples = vec![Vec::new(); algorithms.len()];
        let mut iterations = vec![2; algorithms.len()];
        for _ in 0..2 + SAMPLES {
            for ((name, samples), iterations) in
                algorithms.iter().zip(&mut samples).zip(&mut iterations)
            {
                let with_call = self.time(*iterations, Some(name))?;
                samples.push((with_call - self.time(*iterations, None)?).max(0.0));
                *iterations = 2 + (SAMPLE_SECONDS / with_call) as u32;
            }
        }
        let median = |mut samples: Vec<f64>| {
            // The first two only warm up and find the number of iterations.
            *samples[2..].select_nth_unstable_by(SAMPLES / 2, f64::total_cmp).1
        };
        Ok(samples.into_iter().map(median).collect())
    }

    /// The slowest rank's seconds an iteration, with a call by `algorithm` or with none.
    fn time(&mut self, iterations: u32, algorithm: Option<&str>) -> Result<f64> {
        let (rank, ranks) = (self.world.rank() as u32, self.world.size() as u32);
        self.world.barrier()?;
        self.world.force_algorithm(algorithm.unwrap_or("auto"))?;
        let start = Instant::now();
        for _ in 0..iterations {
            self.calls = self.calls.wrapping_add(1);
            let call = self.calls;
            for (index, element) in black_box(&mut self.input).iter_mut().enumerate() {
                *element = (shared_part(call, index as u32) + rank) as i32 as f32;
            }
            // The root moves on, so that small reduces cannot run ahead of each other.
            let root = (self.collective == Collective::Reduce).then_some(call % ranks);
            match (algorithm, root) {
                (None, _) => {}
                (_, None) => self.world.allreduce_into(&self.input, &mut self.output, Sum)?,
                (_, Some(root)) => {
                    self.world.reduce_into(&self.input, &mut self.output, Sum, root as usize)?
                }
            }
            if root.is_none_or(|root| root == rank) {
                let right = black_box(self.output_is_right(call, ranks));
                ensure!(right || algorithm.is_none(), "wrong result on rank {rank}");
            }
        }
        self.world.force_algorithm("auto")?;
        self.world.barrier()?;
        let mut seconds = [start.elapsed().as_secs_f64() / f64::from(iterations)];
        self.world.allreduce(&mut seconds, Max)?;
        Ok(seconds[0])
    }

    fn output_is_right(&self, call: u32, ranks: u32) -> bool {
        let sum =
            |index| (shared_part(call, index) * ranks + ranks * (ranks - 1) / 2) as i32 as f32;
        let outputs = black_box(&self.output).iter().enumerate();
        outputs.fold(true, |right, (index, &output)| right & (output == sum(index as u32)))
    }
}

/// Small enough that sums are exact in any order, even at the most ranks.
fn shared_part(call: u32, index: u32) -> u32 {
    (call.wrapping_add(index).wrapping_add(index >> 10)) & 1023
}
