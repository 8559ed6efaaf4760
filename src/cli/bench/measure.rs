//! Times a collective as an application would use it.
//!
//! An iteration writes the input, makes the call, and checks the whole output. The same loop
//! without the call is subtracted. Calls on untouched buffers would flatter shared memory.

use super::form::{Caller, Form, Holder};
use super::workload::Workload;
use anyhow::{Result, ensure};
use raben::Communicator;
use raben::call::{Allreduce, Call};
use raben::op::Max;
use std::hint::black_box;
use std::time::{Duration, Instant};

const SAMPLES: usize = 9;
const SAMPLE_SECONDS: f64 = 0.01;

/// One column of the table.
#[derive(Clone, Copy)]
pub struct Variant {
    pub algorithm: &'static str,
    pub form: Form,
}

pub struct Case<'a, C> {
    pub world: &'a mut Communicator,
    pub workload: Workload,
    /// The call for a root, with empty buffers.
    pub make: &'a dyn Fn(usize) -> C,
}

impl<C: Call<Buffers: Holder> + 'static> Case<'_, C> {
    /// Seconds a call, for each variant. They take turns, so that drift hits all alike.
    pub fn medians(&mut self, variants: &[Variant]) -> Result<Vec<f64>> {
        let mut samples = vec![Vec::new(); variants.len()];
        let mut iterations = vec![2; variants.len()];
        for _ in 0..2 + SAMPLES {
            for ((&variant, samples), iterations) in
                variants.iter().zip(&mut samples).zip(&mut iterations)
            {
                let with_call = self.time(*iterations, Some(variant))?;
                samples.push((with_call - self.time(*iterations, None)?).max(0.0));
                *iterations = 2 + (SAMPLE_SECONDS / with_call) as u32;
            }
        }
        // The first two only warm up and find the number of iterations.
        Ok(samples.into_iter().map(|mut samples| median(&mut samples[2..])).collect())
    }

    /// The share of a call's `seconds` that its caller is spared, if it sleeps for twice that long
    /// between the start and the wait.
    pub fn overlap(&mut self, algorithm: &str, seconds: f64) -> Result<f64> {
        let mut samples = Vec::new();
        for _ in 0..SAMPLES {
            let root = self.workload.write_next();
            self.world.barrier()?;
            self.world.force_algorithm(algorithm)?;
            let mut call = (self.make)(root);
            call.buffers().swap(&mut self.workload.vectors);

            let begun = Instant::now();
            let request = self.world.start(call);
            let starting = begun.elapsed();
            std::thread::sleep(Duration::from_secs_f64(2.0 * seconds));
            let back = Instant::now();
            request.wait()?.swap(&mut self.workload.vectors);
            let busy = starting + back.elapsed();

            ensure!(self.workload.output_is_right(), "wrong result on rank {}", self.world.rank());
            samples.push(self.slowest(busy.as_secs_f64())?);
        }
        Ok((1.0 - median(&mut samples) / seconds).max(0.0))
    }

    /// The slowest rank's seconds an iteration, with a call or with none.
    fn time(&mut self, iterations: u32, variant: Option<Variant>) -> Result<f64> {
        let Self { world, workload, make } = self;
        world.barrier()?;
        world.force_algorithm(variant.map_or("auto", |variant| variant.algorithm))?;
        let mut caller = variant.map(|variant| Caller::new(variant.form, *make)).transpose()?;
        let start = Instant::now();
        for _ in 0..iterations {
            let root = workload.write_next();
            if let Some(caller) = &mut caller {
                caller.call(world, root, &mut workload.vectors)?;
            }
            let right = black_box(workload.output_is_right());
            ensure!(right || caller.is_none(), "wrong result on rank {}", world.rank());
        }
        world.force_algorithm("auto")?;
        world.barrier()?;
        self.slowest(start.elapsed().as_secs_f64() / f64::from(iterations))
    }

    fn slowest(&mut self, seconds: f64) -> Result<f64> {
        self.world.force_algorithm("auto")?;
        Ok(self.world.run(Allreduce::in_place([seconds], Max))?[0])
    }
}

fn median(samples: &mut [f64]) -> f64 {
    *samples.select_nth_unstable_by(samples.len() / 2, f64::total_cmp).1
}
