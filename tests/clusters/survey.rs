//! The rank that the cluster suites start. It checks what holds on any placement, and reports.

use bytemuck::{cast_slice, cast_slice_mut};
use raben::algorithms::{Collective, Unit};
use raben::call::Dynamic;
use raben::op::{BuiltIn, Max, Reduction, Sum, Type};
use raben::{Communicator, Error};
use std::time::Instant;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = Communicator::from_env().and_then(|mut world| {
        match arguments.first().map(String::as_str) {
            Some("link") => {
                time_the_link(&mut world, &arguments[1], arguments[2].parse().expect("bytes"))?
            }
            Some("large") => assert_eq!(
                world.run(raben::call::Allreduce::in_place(vec![1_u8; 128 << 20], Sum))?.pop(),
                Some(world.size() as u8)
            ),
            Some("assumed") => {
                let link = world.planner().machine().link;
                println!("{:.1} Gbit/s", 8.0 / (link.per_byte_sent + link.per_byte_taken));
            }
            Some("forever") => loop {
                world.allreduce(&mut vec![0_u8; 1 << 20], Max)?;
            },
            Some("stuck") if world.rank() == 1 => loop {
                std::thread::park()
            },
            _ => survey(&mut world)?,
        }
        world.close()
    });
    if let Err(error) = outcome {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}

/// The tree that an operator which writes brackets would show, as a hash.
fn tree(values: &[u64]) -> u64 {
    let surplus = values.len() - (1 << values.len().ilog2());
    let (paired, rest) = values.split_at(if surplus == 0 { values.len() } else { 2 * surplus });
    match values {
        [one] => *one,
        _ => tree(
            &paired
                .chunks(2)
                .map(|pair| mix(pair[0], pair[1]))
                .chain(rest.iter().copied())
                .collect::<Vec<_>>(),
        ),
    }
}

fn mix(left: u64, right: u64) -> u64 {
    left.rotate_left(7).wrapping_mul(3) ^ right
}

fn survey(world: &mut Communicator) -> Result<(), Error> {
    let (rank, mut leader) = (world.rank(), [world.rank()]);
    world.split_by_host()?.broadcast(&mut leader, 0)?;
    let (hosts, _) = world.allgatherv_vec(&leader)?;
    let ranks: Vec<_> = (1..=world.size() as u64).collect();
    let runs = ranks.chunk_by(|a, b| hosts[*a as usize - 1] == hosts[*b as usize - 1]);
    let expected = tree(&runs.map(tree).collect::<Vec<_>>());
    for len in [1, 50_000] {
        let mut values = vec![rank as u64 + 1; len];
        world.allreduce(&mut values, raben::op::from_fn(mix))?;
        assert!(values == vec![expected; len]);
    }
    if rank == 0 {
        println!("ok {hosts:?}");
    }
    Ok(())
}

/// The median seconds of a call on f32 whose longest buffer has about so many bytes.
fn time_the_link(world: &mut Communicator, name: &str, bytes: usize) -> Result<(), Error> {
    let (collective, size) = (Collective::named(name).expect("a collective"), world.size());
    let block = bytes / 4 / size * if collective.unit() == Unit::Element { size } else { 1 };
    let lengths = collective.blocks(world.rank(), size, 0).map(|blocks| blocks * block);
    let [input, mut output] = lengths.map(|len| vec![1.0_f32; len]);
    // Short calls go in a row, or they would show only how evenly the barrier ends.
    let (calls, mut times) = (1 + 2_000_000 / (bytes + 10_000), [0.0; 7]);
    let sum = Reduction::new(Type::F32, BuiltIn::Sum)?;
    for time in &mut times {
        world.barrier()?;
        let start = Instant::now();
        for _ in 0..calls {
            let output = cast_slice_mut::<_, u8>(&mut output);
            if collective == Collective::Broadcast {
                world.run(Dynamic::new(collective, output, &sum))?;
            } else {
                world.run(Dynamic::new(collective, (cast_slice(&input), output), &sum))?;
            }
        }
        *time = start.elapsed().as_secs_f64() / calls as f64;
    }
    world.allreduce(&mut times, Max)?;
    times.sort_by(f64::total_cmp);
    if world.rank() == 0 {
        println!("{:.6}", times[3]);
    }
    Ok(())
}
