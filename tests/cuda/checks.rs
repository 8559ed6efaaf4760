//! Reductions on CUDA memory, held against the same on the host. `run` starts its ranks.

use raben::call::{Allreduce, Reduce};
use raben::device::{Cuda, Device};
use raben::op::Sum;
use raben::{Buffer, BufferMut, Communicator, Error, Strided};

type Anywhere = Box<dyn BufferMut<Element = f32>>;

/// Runs of so many elements, each this far from the next.
const LAYOUTS: [(usize, usize); 3] = [(1, 1), (1, 3), (5, 8)];

fn laid_out(
    values: &[f32],
    (run, pitch): (usize, usize),
    device: Option<usize>,
) -> Result<Anywhere, Error> {
    let (rows, len) = (values.len() / run, values.len() / run * pitch + 1);
    let axes = [(rows, pitch), (run, 1)];
    let mut buffer: Anywhere = match device {
        Some(device) => Box::new(Device::strided(Cuda::allocate(device, 4 * len)?, 1, &axes)),
        None => Box::new(Strided::new(vec![0.0; len], 1, &axes)),
    };
    buffer.unpack(0, bytemuck::cast_slice(values))?;
    buffer.settle().map(|()| buffer)
}

fn bits(buffer: &Anywhere) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; 4 * buffer.element_count()];
    buffer.pack(0, &mut bytes).map(|()| bytes)
}

fn compare(
    world: &mut Communicator,
    len: usize,
    layout: (usize, usize),
    device: Option<usize>,
) -> Result<(), Error> {
    let (rank, root) = (world.rank(), world.size() - 1);
    let values: Vec<_> = (0..len).map(|index| ((index % 1009 + rank) as f32).sqrt()).collect();
    let mut sums = values.clone();
    world.allreduce(&mut sums, Sum)?;

    let buffer = || laid_out(&values, layout, device);
    let to_all = world.start(Allreduce::in_place(buffer()?, Sum));
    let to_root = world.start(Reduce::new(buffer()?, buffer()?, Sum, root));
    let (all, (input, output)) = (to_all.wait()?, to_root.wait()?);
    let expected = [&sums, &values, if rank == root { &sums } else { &values }];
    for (buffer, expected) in [all, input, output].iter().zip(expected) {
        assert!(
            bits(buffer)? == bytemuck::cast_slice(expected),
            "{len} as {layout:?} on rank {rank}"
        );
    }
    Ok(())
}

#[allow(unsafe_code, reason = "it passes pointers that CUDA does not know")]
fn check_bad_pointers(world: &mut Communicator, device: usize) -> Result<(), Error> {
    for is_freed in [true, false] {
        let (mut copy, good, on_host) =
            (world.duplicate()?, Cuda::allocate(device, 64)?, [0_u8; 64]);
        let bad = if is_freed {
            Cuda::allocate(device, 64 << 20)?.address()
        } else {
            on_host.as_ptr() as u64
        };
        // SAFETY: the driver does not know the address.
        let memory = if world.rank() == 1 { unsafe { Cuda::from_raw(bad, 64, 0) } } else { good };
        let error = copy.allreduce(&mut Device::<f32, _>::new(memory), Sum).unwrap_err();
        assert!(error.to_string().ends_with("is not CUDA memory, or has been freed"), "{error}");
    }
    let error = Cuda::allocate(device, 1 << 46).unwrap_err();
    assert!(error.to_string().ends_with("OUT_OF_MEMORY"), "{error}");
    Ok(())
}

fn main() -> Result<(), Error> {
    let mut world = Communicator::from_env()?;
    let (rank, device) = (world.rank(), world.rank() % Cuda::devices()?.max(1));
    for len in [0, 5, 1000, 1_000_005] {
        for (layout, is_mixed) in LAYOUTS.into_iter().flat_map(|one| [(one, false), (one, true)]) {
            compare(&mut world, len, layout, Some(device).filter(|_| !is_mixed || rank % 2 == 1))?;
        }
    }
    // compute-sanitizer counts the driver's refusals as errors.
    if std::env::args().all(|argument| argument != "--good-pointers") {
        check_bad_pointers(&mut world, device)?;
    }
    world.close()
}
