//! Times a collective as an application would use it.
//!
//! An iteration writes the input, makes the call, and checks the whole output. The same loop
//! without the call is subtracted. Calls on untouched buffers would flatter shared memory.

use super::form::{Caller, Form, Holder};
use super::memory::Vector;
use super::workload::{Shape, Workload};
use crate::results::Row;
use anyhow::{Result, ensure};
use raben::algorithms::Collective;
use raben::call::{Allreduce, Call, Dynamic, SendReceive};
use raben::op::{Max, Reduction};
use raben::{Communicator, Counts, Grid};
use std::hint::black_box;
use std::time::{Duration, Instant};

const SAMPLE_SECONDS: f64 = 0.005;
/// Calls so slow that one size takes this long for each variant get fewer samples.
const ENOUGH_SECONDS: f64 = 0.3;
const FEWEST_SAMPLES: usize = 3;

#[derive(Clone, Copy)]
pub struct Variant {
    pub algorithm: &'static str,
    pub form: Form,
}

pub struct Timing {
    /// Seconds a call, ascending.
    pub samples: Vec<f64>,
    pub overlap: Option<f64>,
}

struct Case<'a, V, C> {
    world: &'a mut Communicator,
    workload: Workload<V>,
    /// The call for a root, with empty buffers.
    make: &'a dyn Fn(usize) -> C,
}

pub type Timer = fn(&mut Communicator, Shape, &Reduction, &[Variant], usize) -> Result<Vec<Timing>>;

/// Times each variant.
pub fn time<V: Vector>(
    world: &mut Communicator,
    shape: Shape,
    reduction: &Reduction,
    variants: &[Variant],
    samples: usize,
) -> Result<Vec<Timing>> {
    let (rank, ranks, none) = (world.rank(), world.size(), V::default);
    let workload = Workload::<V>::new(shape, rank, ranks)?;
    let counts = Some(Counts::new(&workload.counts));
    match shape.subject.collective() {
        None => {
            let make = &|_| {
                SendReceive::new(none(), (rank + 1) % ranks, none(), (rank + ranks - 1) % ranks, 0)
            };
            Case { world, workload, make }.timings(variants, samples)
        }
        Some(Collective::Broadcast) => {
            let make = &|root| {
                Dynamic::new(Collective::Broadcast, none(), reduction.clone()).with_root(root)
            };
            Case { world, workload, make }.timings(variants, samples)
        }
        Some(collective) => {
            let ring = collective
                .has_neighbours()
                .then(|| world.cartesian(&Grid::new(&[(ranks, true)])))
                .transpose()?;
            let counts = counts.filter(|_| ring.is_none());
            let make = &|root| {
                let call = Dynamic::new(collective, (none(), none()), reduction.clone());
                call.with_root(root).with_counts(counts.clone(), counts.clone()).on(&ring)
            };
            Case { world, workload, make }.timings(variants, samples)
        }
    }
}

impl<V: Vector, C: Call<Buffers: Holder<V>> + 'static> Case<'_, V, C> {
    /// The variants take turns, so that drift hits all alike.
    fn timings(&mut self, variants: &[Variant], samples: usize) -> Result<Vec<Timing>> {
        // The first of each is the loop without the call.
        let turns: Vec<_> = [None].into_iter().chain(variants.iter().copied().map(Some)).collect();
        let (mut iterations, mut times, mut spent) =
            (vec![1; turns.len()], vec![Vec::new(); turns.len()], 0.0);
        let warm_ups = 2;
        for round in 0..warm_ups + samples {
            if round >= warm_ups + FEWEST_SAMPLES
                && spent > ENOUGH_SECONDS * (samples * variants.len()) as f64 / 9.0
            {
                break;
            }
            // What one leaves in the caches must not always fall to the same other.
            for at in (0..turns.len())
                .map(|turn| if round % 2 == 0 { turn } else { turns.len() - 1 - turn })
            {
                // Nor must one pay for finding its slots cold after the loop without the call.
                spent += self.time(1, turns[at])?;
                self.workload.rewind(round);
                let seconds = self.time(iterations[at], turns[at])?;
                spent += seconds * f64::from(iterations[at]);
                iterations[at] =
                    ((SAMPLE_SECONDS / seconds) as u32).clamp(2, 1000 * iterations[at]);
                times[at].extend((round >= warm_ups).then_some(seconds));
            }
        }

        let dry = median(&mut times[0]);
        let timing = |(variant, times): (&Variant, &Vec<f64>)| {
            let mut samples: Vec<_> =
                times.iter().map(|seconds| (seconds - dry).max(Row::LOST_US * 1e-6)).collect();
            samples.sort_by(f64::total_cmp);
            let started = (variant.form == Form::Started)
                .then(|| self.overlap(variant.algorithm, samples[samples.len() / 2]));
            Ok(Timing { overlap: started.transpose()?, samples })
        };
        variants.iter().zip(&times[1..]).map(timing).collect()
    }

    /// The share of a call's `seconds` that its caller is spared, if it sleeps for twice that long
    /// between the start and the wait.
    fn overlap(&mut self, algorithm: &str, seconds: f64) -> Result<f64> {
        let mut samples = Vec::new();
        for _ in 0..9 {
            let root = self.workload.write_next()?;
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

            ensure!(self.workload.output_is_right()?, "wrong result on rank {}", self.world.rank());
            samples.push(self.slowest(busy.as_secs_f64())?);
        }
        Ok((1.0 - median(&mut samples) / seconds).max(0.0))
    }

    /// The slowest rank's seconds an iteration, with a call or with none.
    fn time(&mut self, iterations: u32, variant: Option<Variant>) -> Result<f64> {
        let Self { world, workload, make } = self;
        let mut caller = variant.map(|variant| Caller::new(variant.form, *make)).transpose()?;
        world.barrier()?;
        world.force_algorithm(variant.map_or("auto", |variant| variant.algorithm))?;
        let start = Instant::now();
        for _ in 0..iterations {
            let root = workload.write_next()?;
            if let Some(caller) = &mut caller {
                caller.call(world, root, &mut workload.vectors)?;
            }
            let right = black_box(workload.output_is_right()?);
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
