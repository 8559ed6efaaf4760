//! Sums of every length and layout, with all ranks on a GPU or only some.

use crate::buffers::{CONTIGUOUS, Layout, Watched};
use raben::call::{Allreduce, Reduce, ReduceScatter};
use raben::op::{Sum, from_fn};
use raben::{Communicator, Error};

/// Elements that stay on the GPUs, and that take more than one turn there.
pub const LONG: usize = 1_000_005;
const SEVERAL_WINDOWS: usize = 17_000_005;

pub fn check(world: &mut Communicator, device: usize) -> Result<(), Error> {
    for len in [0, 5, 1000, LONG] {
        for layout in [CONTIGUOUS, (1, 3), (5, 8)] {
            compare(world, len, layout, Some(device), len < LONG)?;
            compare(world, len, layout, (world.rank() % 2 == 1).then_some(device), true)?;
        }
    }
    compare(world, SEVERAL_WINDOWS, CONTIGUOUS, Some(device), false)?;

    let mut ones = Watched::new(&vec![1.0_f32; LONG], CONTIGUOUS, Some(device), true)?;
    world.allreduce(&mut ones, from_fn(|a: f32, b| a + b))?;
    assert!(ones.bytes()? == bytemuck::cast_slice(&vec![world.size() as f32; LONG]));
    Ok(())
}

pub fn compare(
    world: &mut Communicator,
    len: usize,
    layout: Layout,
    device: Option<usize>,
    may_stage: bool,
) -> Result<(), Error> {
    let (rank, size, root) = (world.rank(), world.size(), world.size() - 1);
    let values: Vec<_> = (0..len).map(|index| ((index % 1009 + rank) as f32).sqrt()).collect();
    let mut sums = values.clone();
    world.allreduce(&mut sums, Sum)?;
    let block = len / size / layout.0 * layout.0;
    let (blocks, own) = (&values[..size * block], rank * block..(rank + 1) * block);
    let mut scattered = blocks.to_vec();
    scattered[own.clone()].copy_from_slice(&sums[own.clone()]);

    let buffer = |values: &[f32]| Watched::new(values, layout, device, may_stage);
    let to_all = world.start(Allreduce::in_place(buffer(&values)?, Sum));
    let to_root = world.start(Reduce::new(buffer(&values)?, buffer(&values)?, Sum, root));
    let to_each = world.start(ReduceScatter::new(buffer(blocks)?, buffer(&values[..block])?, Sum));
    let in_place = world.run(ReduceScatter::in_place(buffer(blocks)?, Sum))?;
    let (input, output) = to_root.wait()?;
    for (name, buffer, expected) in [
        ("allreduce", to_all.wait()?, &sums[..]),
        ("reduce's input", input, &values),
        ("reduce", output, if rank == root { &sums } else { &values }),
        ("reduce-scatter", to_each.wait()?.1, &sums[own]),
        ("reduce-scatter in place", in_place, &scattered),
    ] {
        let is_right = buffer.bytes()? == bytemuck::cast_slice(expected);
        assert!(is_right, "{name} of {len} as {layout:?} on rank {rank}");
    }
    Ok(())
}
