//! Counts the primes below a limit, and gets the right answer though ranks die on the way.
//!
//! ```sh
//! cargo build --release --example surviving
//! raben run -n 4 --keep-going target/release/examples/surviving
//! ```
//!
//! Each step's result is kept only once all survivors agree that they have it. Otherwise they
//! shrink, share the step out again, and redo it.

use raben::op::Sum;
use raben::{Communicator, Error};

const STEPS: usize = 20;
const NUMBERS_IN_STEP: usize = 50_000;

fn main() -> Result<(), Error> {
    let world = Communicator::from_env()?;
    let (rank, size) = (world.rank(), world.size());
    let (primes, world) = count_primes(world, |step| {
        if rank == 0 && size > 1 && step == STEPS / 2 {
            std::process::abort();
        }
    })?;
    if world.rank() == 0 {
        println!("{primes} primes, counted to the end by ranks {:?}", world.members());
    }
    Ok(())
}

fn count_primes(
    mut world: Communicator,
    before_step: impl Fn(usize),
) -> Result<(usize, Communicator), Error> {
    let (mut step, mut total) = (0, 0);
    while step < STEPS {
        before_step(step);
        let numbers = step * NUMBERS_IN_STEP..(step + 1) * NUMBERS_IN_STEP;
        let own = numbers.skip(world.rank()).step_by(world.size());
        let mut found = [own.filter(|&number| is_prime(number)).count()];

        // A call may succeed on some ranks and fail on others.
        let outcome = world.allreduce(&mut found, Sum);
        if world.agree(outcome.is_ok())? {
            (step, total) = (step + 1, total + found[0]);
        } else {
            world = world.shrink()?;
        }
    }
    Ok((total, world))
}

fn is_prime(number: usize) -> bool {
    number >= 2 && (2..=number.isqrt()).all(|factor| !number.is_multiple_of(factor))
}

#[test]
fn two_losses_change_nothing() {
    let counts = raben::threads(4, |world| {
        let rank = world.rank();
        let mishap = |step| assert!(![(0, 3), (2, 11)].contains(&(rank, step)), "on purpose");
        let count = std::panic::AssertUnwindSafe(|| count_primes(world, mishap).unwrap().0);
        Ok(std::panic::catch_unwind(count).ok())
    });
    assert_eq!(counts, Ok(vec![None, Some(78_498), None, Some(78_498)]));
}
