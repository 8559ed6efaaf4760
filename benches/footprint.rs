//! What raben costs besides the time of a call: start-up, memory, CPU while waiting, and how it
//! behaves on too few cores. Run it with `cargo bench --bench footprint`.

use raben::op::{Max, Sum};
use raben::transport::rendezvous::launcher::RANK_VARIABLE;
use raben::{Communicator, Error};
use rustix::time::{ClockId, clock_gettime};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

fn main() -> Result<(), Error> {
    if std::env::var_os(RANK_VARIABLE).is_none() {
        report();
        return Ok(());
    }
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [probe, amount] = &arguments[..] else { panic!("a rank takes a probe and an amount") };
    rank(probe, amount.parse().expect("a number"))
}

fn report() {
    for transport in ["shm", "tcp"] {
        println!("{transport}");
        let start = |ranks, probe, amount| start(transport, ranks, probe, amount);
        for ranks in [2, 8, 32, 128] {
            let time = |_| {
                let begun = Instant::now();
                result(start(ranks, "nothing", 0));
                begun.elapsed()
            };
            let mut times: Vec<_> = (0..21).map(time).collect();
            times.sort();
            println!("  {ranks} ranks start, reduce and exit: {:.1?}", times[10]);
        }
        for (ranks, large) in [(2, 512), (3, 512), (8, 512), (32, 64), (128, 16)] {
            let [small, peak] = [5, large].map(|mebibytes| result(start(ranks, "peak", mebibytes)));
            let share = result(start(ranks, "share", large));
            println!(
                "  {ranks} ranks, MiB beyond the buffers: {small:.1} at 5 MiB, \
                 {peak:.1} at {large}, of which {share:.1} are the rank's share"
            );
        }
        for (ranks, seconds) in [(2, 3), (5, 5)] {
            let cpu = result(start(ranks, "wait", seconds));
            println!("  {ranks} ranks, ms of CPU in a wait of {seconds} s: {cpu:.1}");
        }
        for ranks in [2, 4, 5, 6] {
            let [small, large] = [8, 1 << 20].map(|bytes| result(start(ranks, "loop", bytes)));
            println!("  {ranks} ranks, µs a call: {small:.2} at 8 B, {large:.0} at 1 MiB");
        }
        for bytes in [8, 1 << 20] {
            let [first, second] = [(); 2].map(|()| start(2, "loop", bytes)).map(result);
            println!(
                "  two jobs of 2 ranks at once, µs a call at {bytes} B: {first:.2} and {second:.2}"
            );
        }
    }
}

fn start(transport: &str, ranks: usize, probe: &str, amount: usize) -> Child {
    Command::new(env!("CARGO_BIN_EXE_raben"))
        .args(["run", "-n", &ranks.to_string(), "--transport", transport])
        .arg(std::env::current_exe().expect("this program has a path"))
        .args([probe, &amount.to_string()])
        .stdout(Stdio::piped())
        .spawn()
        .expect("the launcher starts")
}

fn result(job: Child) -> f64 {
    let output = job.wait_with_output().expect("the job ends");
    String::from_utf8_lossy(&output.stdout).trim().parse().expect("the job prints a number")
}

/// Prints the largest of the ranks' figures.
fn rank(probe: &str, amount: usize) -> Result<(), Error> {
    let mut world = Communicator::from_env()?;
    let mut figure = [match probe {
        "peak" => memory(&mut world, amount, "status", "VmHWM:")?,
        "share" => memory(&mut world, amount, "smaps_rollup", "Pss:")?,
        "wait" => wait(&mut world, amount)?,
        "loop" => calls(&mut world, amount)?,
        _ => 0.0,
    }];
    world.allreduce(&mut figure, Max)?;
    if world.rank() == 0 {
        println!("{}", figure[0]);
    }
    Ok(())
}

/// The whole process's memory, less the vector. The peak counts every shared page that the rank
/// has touched. The share divides each page among those who have.
fn memory(world: &mut Communicator, mebibytes: usize, file: &str, key: &str) -> Result<f64, Error> {
    let mut values = vec![1.0_f32; mebibytes << 18];
    for root in 0..world.size().min(8) {
        world.allreduce(&mut values, Max)?;
        world.reduce(&mut values, Max, root)?;
    }
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).expect("Linux has the file");
    let used = text.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
    let used: f64 = used.and_then(|used| used.trim().parse().ok()).expect("the file has the key");
    world.barrier()?;
    Ok(used / 1024.0 - mebibytes as f64)
}

fn wait(world: &mut Communicator, seconds: usize) -> Result<f64, Error> {
    let before = clock_gettime(ClockId::ProcessCPUTime);
    if world.rank() == 0 {
        std::thread::sleep(Duration::from_secs(seconds as u64));
    }
    world.allreduce(&mut [1.0_f32; 1000], Sum)?;
    let used = clock_gettime(ClockId::ProcessCPUTime) - before;
    Ok(used.tv_sec as f64 * 1e3 + used.tv_nsec as f64 / 1e6)
}

/// The mean over a second, so that every stall counts.
fn calls(world: &mut Communicator, bytes: usize) -> Result<f64, Error> {
    let mut values = vec![0.0_f32; bytes / 4];
    world.barrier()?;
    let (begun, mut calls) = (Instant::now(), 0_u32);
    while values[0] == 0.0 {
        calls += 1;
        values[0] = f32::from(calls % 16 == 0 && begun.elapsed() > Duration::from_secs(1));
        world.allreduce(&mut values, Sum)?;
    }
    Ok(begun.elapsed().as_secs_f64() * 1e6 / f64::from(calls))
}
