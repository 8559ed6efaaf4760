//! The contestant for raben. `compare.py` builds it as a crate of its own, as a user's would be.

use raben::call::{Receive, Send};
use raben::op::{Located, Max, MaxLoc, Operator, Sum};
use raben::{Communicator, Counts, Element, Error};
use std::ffi::{c_int, c_void};
use std::slice;

#[repr(C)]
struct Call {
    collective: c_int,
    kind: c_int,
    root: c_int,
    count: usize,
    input: *mut c_void,
    output: *mut c_void,
}

struct Rank {
    world: Communicator,
    /// Made once for each size, as an MPI program's arrays are.
    counts: (usize, Counts),
    neighbours: [usize; 2],
}

#[expect(improper_ctypes, reason = "the harness only hands the rank back")]
unsafe extern "C" {
    fn harness(rank: c_int, ranks: c_int, state: &mut Rank, run: extern "C" fn(&mut Rank, &Call));
}

extern "C" fn run(rank: &mut Rank, call: &Call) {
    let outcome = match call.kind {
        0 => rank.run::<f32>(call, Sum),
        1 => rank.run::<f64>(call, Sum),
        2 => rank.run::<i32>(call, Max),
        3 => rank.run::<u8>(call, Sum),
        _ => rank.run::<Located<i32, i32>>(call, MaxLoc),
    };
    outcome.unwrap();
}

impl Rank {
    fn run<T: Element>(&mut self, call: &Call, op: impl Operator<T>) -> Result<(), Error> {
        let (world, root, one) = (&mut self.world, call.root as usize, call.count);
        let all = one * world.size();
        if self.counts.0 != one {
            self.counts = (one, Counts::new(&vec![one; world.size()]));
        }
        // SAFETY: the harness passes two buffers that are apart, and long enough for the call.
        let input = |len| unsafe { slice::from_raw_parts(call.input.cast::<T>(), len) };
        // SAFETY: as above.
        let output = |len| unsafe { slice::from_raw_parts_mut(call.output.cast::<T>(), len) };
        let (counts, [next, last]) = (&self.counts.1, self.neighbours);
        match call.collective {
            0 => world.allreduce_into(input(one), output(one), op),
            1 => world.reduce_into(input(one), output(one), op, root),
            2 => world.barrier(),
            3 => world.broadcast(output(one), root),
            4 => world.scan_into(input(one), output(one), op),
            5 => world.exscan_into(input(one), output(one), op),
            6 => world.gather_into(input(one), output(all), root),
            7 => world.gatherv_into(input(one), output(all), counts, root),
            8 => world.scatter_into(input(all), output(one), root),
            9 => world.scatterv_into(input(all), output(one), counts, root),
            10 => world.allgather_into(input(one), output(all)),
            11 => world.allgatherv_into(input(one), output(all), counts),
            12 => world.alltoall_into(input(all), output(all)),
            13 => world.alltoallv_into(input(all), output(all), counts, counts),
            14 => world.reduce_scatter_block_into(input(all), output(one), op),
            15 => world.reduce_scatter_into(input(all), output(one), counts, op),
            16 if root == world.rank() => world.send(input(one), next, 0),
            16 if root == last => world.receive(output(one), last, 0).map(drop),
            16 => Ok(()),
            17 => world.sendrecv(input(one), next, output(one), last, 0).map(drop),
            18 => {
                let receiving = world.start(Receive::new(output(one), last, 0));
                let sending = world.start(Send::new(input(one), next, 0));
                receiving.wait().and(sending.wait()).map(drop)
            }
            _ => world.duplicate()?.allreduce_into(input(one), output(one), op),
        }
    }
}

fn main() -> Result<(), Error> {
    let world = Communicator::from_env()?;
    let (number, size) = (world.rank() as c_int, world.size() as c_int);
    let counts = (0, Counts::new(&vec![0; world.size()]));
    let neighbours = [1, world.size() - 1].map(|ahead| (world.rank() + ahead) % world.size());
    // SAFETY: the callback has the signature that harness.h declares.
    unsafe { harness(number, size, &mut Rank { world, counts, neighbours }, run) };
    Ok(())
}
