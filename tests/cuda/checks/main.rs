//! Reductions on CUDA memory, held against the same on the host. `../run` starts its ranks.

mod buffers;
mod faults;
mod layouts;
mod operators;

use raben::device::Cuda;
use raben::{Communicator, Error};

fn main() -> Result<(), Error> {
    let has = |flag| std::env::args().any(|argument| argument == flag);
    let mut world = Communicator::from_env()?;
    let device = world.rank() % Cuda::devices()?.max(1);
    layouts::check(&mut world, device)?;
    operators::check(&mut world, device, !has("--stand-in"))?;
    // compute-sanitizer counts the driver's refusals as errors.
    if has("--no-faults") { world.close() } else { faults::check(world, device) }
}
