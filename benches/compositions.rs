//! Each call beside the obvious way to make it from others. Run it with
//! `cargo bench --bench compositions [NAME]`. A ratio above 1 means that the call is the faster.
//!
//! Ranks are threads. Every iteration rewrites the input and reads the output, for both alike.

use raben::op::{self, Max, Reducer, Sum};
use raben::{Communicator, Error, Graph, Grid, Strided};
use std::hint::black_box;
use std::time::Instant;

/// Buffers of one block, and of one for each rank.
struct Rank {
    world: Communicator,
    ring: Graph,
    root: usize,
    len: usize,
    input: Vec<f32>,
    output: Vec<f32>,
    spare: Vec<f32>,
}

type Way = fn(&mut Rank) -> Result<(), Error>;

struct Add;

impl Reducer for Add {
    type Element = f32;

    fn reduce(&self, left: &mut f32, right: &f32) {
        *left += right;
    }
}

const ALLREDUCE: Way = |r| r.world.allreduce_into(&r.input, &mut r.output, Sum);
const ALLGATHER: Way = |r| r.world.allgather_into(&r.input[..r.len], &mut r.output);
const REDUCE_SCATTER: Way =
    |r| r.world.reduce_scatter_block_into(&r.input, &mut r.output[..r.len], Sum);

const PAIRS: [(&str, Way, Way); 16] = [
    ("allreduce / reduce, broadcast", ALLREDUCE, |r| {
        r.world.reduce_into(&r.input, &mut r.output, Sum, r.root)?;
        r.world.broadcast(&mut r.output, r.root)
    }),
    (
        "allreduce / reduce-scatter, allgather",
        |r| r.world.allreduce(&mut r.input, Sum),
        |r| {
            r.world.reduce_scatter_block(&mut r.input, Sum)?;
            r.world.allgather(&mut r.input)
        },
    ),
    (
        "reduce / reduce-scatter, gather",
        |r| r.world.reduce_into(&r.input, &mut r.output, Sum, r.root),
        |r| {
            r.world.reduce_scatter_block_into(&r.input, &mut r.spare[..r.len], Sum)?;
            r.world.gather_into(&r.spare[..r.len], &mut r.output, r.root)
        },
    ),
    (
        "broadcast / scatter, allgather",
        |r| r.world.broadcast_into(&r.input, &mut r.output, r.root),
        |r| {
            r.world.scatter_into(&r.input, &mut r.spare[..r.len], r.root)?;
            r.world.allgather_into(&r.spare[..r.len], &mut r.output)
        },
    ),
    ("allgather / gather, broadcast", ALLGATHER, |r| {
        r.world.gather_into(&r.input[..r.len], &mut r.output, r.root)?;
        r.world.broadcast(&mut r.output, r.root)
    }),
    (
        "gather / allgather",
        |r| r.world.gather_into(&r.input[..r.len], &mut r.output, r.root),
        ALLGATHER,
    ),
    (
        "scatter / broadcast",
        |r| r.world.scatter_into(&r.input, &mut r.output[..r.len], r.root),
        |r| {
            r.world.broadcast(&mut r.input, r.root)?;
            r.output[..r.len].copy_from_slice(&r.input[r.world.rank() * r.len..][..r.len]);
            Ok(())
        },
    ),
    ("reduce-scatter / reduce, scatter", REDUCE_SCATTER, |r| {
        r.world.reduce_into(&r.input, &mut r.spare, Sum, r.root)?;
        r.world.scatter_into(&r.spare, &mut r.output[..r.len], r.root)
    }),
    (
        "alltoall / a scatter from each",
        |r| r.world.alltoall_into(&r.input, &mut r.output),
        |r| {
            let mut blocks = r.output.chunks_mut(r.len).enumerate();
            blocks.try_for_each(|(root, block)| r.world.scatter_into(&r.input, block, root))
        },
    ),
    (
        "scan / a chain of messages",
        |r| r.world.scan_into(&r.input, &mut r.output, Sum),
        |r| {
            let rank = r.world.rank();
            if rank == 0 {
                r.output.copy_from_slice(&r.input);
            } else {
                r.world.receive(&mut r.output, rank - 1, 0)?;
                r.output.iter_mut().zip(&r.input).for_each(|(sum, own)| *sum += own);
            }
            if rank + 1 < r.world.size() { r.world.send(&r.output, rank + 1, 0) } else { Ok(()) }
        },
    ),
    (
        "exscan / scan, sendrecv",
        |r| r.world.exscan_into(&r.input, &mut r.output, Sum),
        |r| {
            r.world.scan_into(&r.input, &mut r.spare, Sum)?;
            let [before, after] = r.neighbours();
            r.world.sendrecv(&r.spare, after, &mut r.output, before, 0).map(drop)
        },
    ),
    (
        "neighbor-alltoall / two sendrecvs",
        |r| {
            r.world.neighbor_alltoall_into(
                &r.input[..2 * r.len],
                &mut r.output[..2 * r.len],
                &r.ring,
            )
        },
        |r| {
            let ([before, after], len) = (r.neighbours(), r.len);
            r.world.sendrecv(&r.input[..len], before, &mut r.output[len..2 * len], after, 0)?;
            r.world
                .sendrecv(&r.input[len..2 * len], after, &mut r.output[..len], before, 0)
                .map(drop)
        },
    ),
    (
        "strided column / packing by hand",
        |r| {
            let step = r.world.size();
            r.world.allreduce(&mut Strided::new(&mut r.input, 0, &[(r.len, step)]), Sum)
        },
        |r| {
            let (step, packed) = (r.world.size(), &mut r.spare[..r.len]);
            packed.iter_mut().zip(r.input.iter().step_by(step)).for_each(|(to, from)| *to = *from);
            r.world.allreduce(packed, Sum)?;
            r.input.iter_mut().step_by(step).zip(packed).for_each(|(to, from)| *to = *from);
            Ok(())
        },
    ),
    (
        "strided rows / packing by hand",
        |r| {
            let (row, step) = r.rows();
            r.world.allreduce(
                &mut Strided::new(&mut r.input, 0, &[(r.len / row, step), (row, 1)]),
                Sum,
            )
        },
        |r| {
            let ((row, step), packed) = (r.rows(), &mut r.spare[..r.len]);
            packed
                .chunks_mut(row)
                .zip(r.input.chunks(step))
                .for_each(|(to, from)| to.copy_from_slice(&from[..row]));
            r.world.allreduce(packed, Sum)?;
            r.input
                .chunks_mut(step)
                .zip(packed.chunks(row))
                .for_each(|(to, from)| to[..row].copy_from_slice(from));
            Ok(())
        },
    ),
    (
        "from_fn / Sum",
        |r| r.world.allreduce_into(&r.input, &mut r.output, op::from_fn(|a, b| a + b)),
        ALLREDUCE,
    ),
    ("Reducer / Sum", |r| r.world.allreduce_into(&r.input, &mut r.output, Add), ALLREDUCE),
];

const BLOCKS: [usize; 5] = [16, 1 << 10, 32 << 10, 512 << 10, 4 << 20];
const SAMPLES: usize = 7;

fn main() -> Result<(), Error> {
    let wanted = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    for ranks in [2, 4] {
        println!(
            "{ranks} ranks, bytes in a block:{:>13}{}",
            "",
            BLOCKS.map(|bytes| format!("{bytes:>9}")).concat()
        );
        raben::threads(ranks, |mut world| {
            let ring = world.cartesian(&Grid::new(&[(ranks, true)]))?;
            let mut rank =
                Rank { world, ring, root: 0, len: 0, input: vec![], output: vec![], spare: vec![] };
            for (name, call, composition) in
                PAIRS.into_iter().filter(|pair| pair.0.contains(&wanted))
            {
                let cell = |bytes| {
                    rank.ratio(bytes / 4, [call, composition]).map(|ratio| format!("{ratio:>9.2}"))
                };
                let row = BLOCKS.into_iter().map(cell).collect::<Result<String, _>>()?;
                if rank.world.rank() == 0 {
                    println!("{name:<39}{row}");
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

impl Rank {
    fn neighbours(&self) -> [usize; 2] {
        [0, 1].map(|side| self.ring.sources()[side].expect("a ring has no ends"))
    }

    /// A row's length, and the step from one to the next.
    fn rows(&self) -> (usize, usize) {
        let row = 32.min(self.len / 2);
        (row, row * self.world.size())
    }

    fn ratio(&mut self, len: usize, ways: [Way; 2]) -> Result<f64, Error> {
        self.len = len;
        [self.input, self.output, self.spare] =
            [(); 3].map(|()| vec![0.0; len * self.world.size()]);
        let iterations = 2 + (0.002 / self.time(ways[0], 2)?.min(self.time(ways[0], 2)?)) as u32;
        let sample = |_| Ok(self.time(ways[1], iterations)? / self.time(ways[0], iterations)?);
        let mut ratios = (0..SAMPLES).map(sample).collect::<Result<Vec<_>, Error>>()?;
        Ok(*ratios.select_nth_unstable_by(SAMPLES / 2, f64::total_cmp).1)
    }

    /// The slowest rank's seconds an iteration.
    fn time(&mut self, way: Way, iterations: u32) -> Result<f64, Error> {
        self.world.barrier()?;
        let start = Instant::now();
        for iteration in 0..iterations {
            self.root = iteration as usize % self.world.size();
            black_box(&mut self.input).fill(iteration as f32);
            way(self)?;
            black_box(self.output.iter().fold(0, |bits, value| bits ^ value.to_bits()));
        }
        let mut seconds = [start.elapsed().as_secs_f64() / f64::from(iterations)];
        self.world.allreduce(&mut seconds, Max).map(|()| seconds[0])
    }
}
