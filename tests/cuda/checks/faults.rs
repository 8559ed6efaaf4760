//! What goes wrong on one rank gives an error on all, or sends them all through the host.

use crate::buffers::CONTIGUOUS;
use crate::layouts::{LONG, compare};
use raben::device::{Cuda, Device};
use raben::op::Sum;
use raben::{Communicator, Error};
use std::assert_matches;
use std::time::Duration;

pub fn check(mut world: Communicator, device: usize) -> Result<(), Error> {
    for len in [16, LONG] {
        bad_pointers(&mut world, device, 4 * len)?;
        disagreement(&mut world, device, len)?;
    }
    let error = Cuda::allocate(device, 1 << 46).unwrap_err();
    assert!(error.to_string().ends_with("OUT_OF_MEMORY"), "{error}");
    // The driver does not let a process open its own windows.
    raben::threads(2, |mut world| compare(&mut world, LONG, CONTIGUOUS, Some(device), true))?;
    death(world, device)
}

#[allow(unsafe_code, reason = "it passes pointers that CUDA does not know")]
fn bad_pointers(world: &mut Communicator, device: usize, bytes: usize) -> Result<(), Error> {
    for is_freed in [true, false] {
        let (mut copy, good) = (world.duplicate()?, Cuda::allocate(device, bytes)?);
        let on_host = vec![0_u8; bytes];
        let bad = match is_freed {
            true => Cuda::allocate(device, 64 << 20)?.address(),
            false => on_host.as_ptr() as u64,
        };
        let memory = match world.rank() {
            // SAFETY: the driver does not know the address.
            1 => unsafe { Cuda::from_raw(bad, bytes, 0) },
            _ => good,
        };
        let error = copy.allreduce(&mut Device::<f32, _>::new(memory), Sum).unwrap_err();
        assert!(error.to_string().ends_with("is not CUDA memory, or has been freed"), "{error}");
    }
    Ok(())
}

/// One rank's call is long enough for the GPU, whether or not the others' are.
fn disagreement(world: &mut Communicator, device: usize, len: usize) -> Result<(), Error> {
    let memory = Cuda::allocate(device, 4 * if world.rank() == 1 { 2 * LONG } else { len })?;
    let error = world.duplicate()?.allreduce(&mut Device::<f32, _>::new(memory), Sum).unwrap_err();
    assert_matches!(error, Error::Disagreement { .. });
    Ok(())
}

/// A rank's process ends while the others are reading its window.
fn death(mut world: Communicator, device: usize) -> Result<(), Error> {
    let mut values = Device::<f32, _>::new(Cuda::allocate(device, 16 * LONG)?);
    world.allreduce(&mut values, Sum).and_then(|()| world.barrier())?;
    if world.rank() == 1 {
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_millis(100));
            std::process::exit(0)
        });
    }
    let error = std::iter::repeat_with(|| world.allreduce(&mut values, Sum)).find_map(Result::err);
    assert_matches!(error, Some(Error::RankLost { rank: 1, .. }));
    // The survivors' contexts must not have gone with it.
    compare(&mut world.shrink()?, LONG, CONTIGUOUS, Some(device), true)
}
