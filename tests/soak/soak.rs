//! Random calls, delays and kills among real processes, for as long as it is told to.
//!
//! `cargo run --release --example soak -- SECONDS KILLS [SEED]` runs until it has had both.
//!
//! Two processes last throughout, and are watched for growth. For each *generation* they form a
//! world with a few more, which kill themselves at random moments. The seed fixes all but timing.

#![allow(unsafe_code, reason = "the allocator is asked what is in use")]

#[path = "../common/case.rs"]
mod case;
#[path = "../common/form.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod form;
#[path = "../common/sealed.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod sealed;
#[path = "../common/serial.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod serial;
#[path = "../common/usage.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod usage;

use form::{Form, block_on};
use raben::op::Max;
use raben::transport::rendezvous::{self, Store, unique_name};
use raben::{Communicator, Error, Settings, TransportChoice};
use rustix::process::{Signal, getpid, kill_process};
use sealed::Sealed;
use serial::{bytes, reference, scramble};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, exit};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::sleep;
use std::time::{Duration, Instant};

const KEEPERS: usize = 2;
/// Caches and the allocator settle within this many generations.
const WARM_UP: usize = 10;
const HANG: Duration = Duration::from_secs(60);

/// One process. The first starts all the others.
struct Process {
    number: usize,
    seed: u64,
    directory: PathBuf,
}

struct Dice(u64);

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let number = |at: usize| arguments.get(at).map_or(1, |text| text.parse().expect("a number"));
    match &arguments[..] {
        [word, .., directory] if word == "as" => {
            let process = Process {
                number: number(1) as usize,
                seed: number(2),
                directory: directory.into(),
            };
            process.live(number(3) as usize, |_| false);
        }
        [_, _] | [_, _, _] => lead(Duration::from_secs(number(0)), number(1) as usize, number(2)),
        _ => panic!("usage: soak SECONDS KILLS [SEED]"),
    }
}

fn lead(time: Duration, kills: usize, seed: u64) {
    let directory = std::env::temp_dir().join(unique_name().unwrap());
    std::fs::create_dir(&directory).unwrap();
    let (process, start) = (Process { number: 0, seed, directory }, Instant::now());
    let keepers: Vec<_> = (1..KEEPERS).map(|number| process.spawn(number, 0)).collect();
    process.live(0, |killed| start.elapsed() >= time && killed >= kills);
    assert!(keepers.into_iter().all(|mut keeper| keeper.wait().unwrap().success()));
    std::fs::remove_dir_all(process.directory).unwrap();
}

impl Process {
    fn spawn(&self, number: usize, generation: usize) -> Child {
        let numbers = [number as u64, self.seed, generation as u64].map(|one| one.to_string());
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("as").args(numbers).arg(&self.directory).spawn().unwrap()
    }

    fn live(&self, first: usize, is_enough: impl Fn(usize) -> bool) {
        let (pulse, pulses) = mpsc::channel();
        let number = self.number;
        std::thread::spawn(move || {
            while pulses.recv_timeout(HANG) != Err(RecvTimeoutError::Timeout) {}
            eprintln!("process {number} hangs");
            exit(2);
        });
        let (mut kills, mut calls, mut settled) = (0, 0, (u64::MAX, usize::MAX));
        for generation in first.. {
            let mut dice = Dice(scramble(self.seed << 32 | generation as u64));
            let size = KEEPERS + 1 + dice.below(5);
            let mortals = (KEEPERS..size).filter(|_| self.number == 0);
            let mortals: Vec<_> = mortals.map(|number| self.spawn(number, generation)).collect();

            let second_host = if dice.below(3) == 0 { 1 + dice.below(size - 1) } else { size };
            let mut world = self.join(generation, size, second_host, &mut dice);
            if self.number >= KEEPERS {
                // Half of them die at about one time, and so during each other's recovery.
                let mut own = Dice(dice.0 ^ number as u64);
                let life = [20_000, 1_000_000].map(|most| own.below(most))[own.below(2)];
                std::thread::spawn(move || {
                    (
                        sleep(Duration::from_micros(life as u64)),
                        kill_process(getpid(), Signal::KILL),
                    )
                });
            }
            while world.size() > KEEPERS {
                let (epoch, mut done) = (dice.next(), 0);
                let error = work(&mut world, second_host, Dice(epoch), &mut || {
                    (done += 1, pulse.send(())).0
                })
                .unwrap_err();
                assert!(error.culprit().is_some(), "generation {generation}: {error}");
                // Ranks may have stopped at different calls.
                world.force_algorithm("auto").unwrap();
                (world, calls) = (world.shrink().unwrap(), calls + done);
            }
            for mut mortal in mortals {
                assert_eq!(mortal.wait().unwrap().signal(), Some(9), "generation {generation}");
                kills += 1;
            }
            let mut stop = [generation > WARM_UP && is_enough(kills)];
            world.allreduce(&mut stop, Max).and_then(|()| world.close()).unwrap();

            // The progress thread may be the last to let go of a world. A leak shows as a hang.
            while usage::entries("/proc/self/task").count() > 2 {
                sleep(Duration::from_millis(1));
            }
            // SAFETY: it only reads the allocator's counts.
            let heap = unsafe { libc::mallinfo2() };
            let now = (
                (heap.uordblks + heap.hblkhd) as u64 + usage::shared_memory(),
                usage::entries("/proc/self/fd").count(),
            );
            settled = if generation == WARM_UP { now } else { settled };
            assert!(
                now.0.saturating_sub(settled.0) < 256 << 10 && now.1 <= settled.1,
                "{settled:?} grew to {now:?}"
            );
            if stop[0] {
                let [before, after] = [settled, now]
                    .map(|(bytes, files)| format!("{} KiB and {files} descriptors", bytes >> 10));
                let kills =
                    if self.number == 0 { format!("{kills} kills, ") } else { String::new() };
                return println!(
                    "process {number}: {kills}{calls} calls, from {before} to {after}"
                );
            }
        }
    }

    /// Any process may be rank 0. The ranks from `second_host` on count as on another host.
    fn join(
        &self,
        generation: usize,
        size: usize,
        second_host: usize,
        dice: &mut Dice,
    ) -> Communicator {
        let rank = (self.number + dice.below(size)) % size;
        let transport = [TransportChoice::Auto, TransportChoice::Tcp][dice.below(2)];
        let settings = Settings::default().transport(transport).progress_thread(dice.below(4) > 0);
        let settings = settings.host(if rank < second_host { "first" } else { "second" });
        let (mut files, name) = (Files(&self.directory), generation.to_string());
        if self.number == 0 && generation >= 2 {
            std::fs::remove_dir_all(self.directory.join((generation - 2).to_string())).unwrap();
        }
        settings.join(&mut rendezvous::store(rank, size, &mut files, &name)).unwrap()
    }
}

/// Makes calls until one fails.
fn work(
    world: &mut Communicator,
    second_host: usize,
    mut dice: Dice,
    each_time: &mut dyn FnMut(),
) -> Result<(), Error> {
    let mut others: Vec<Communicator> = Vec::new();
    let mut own = Dice(dice.0 ^ world.rank() as u64);
    let outcome =
        (0..).try_for_each(|_: u64| {
            if own.below(16) == 0 {
                sleep(Duration::from_micros(own.below(3000) as u64));
            }
            let (choice, seed) = (dice.below(20), dice.next());
            match choice {
                0 => others.push(world.duplicate()?),
                1 => others.push(world.split(
                    scramble(seed ^ world.rank() as u64) as usize % 2,
                    own.below(9) as i64,
                )?),
                2 if !others.is_empty() => drop(others.swap_remove(seed as usize % others.len())),
                3 => assert!(world.duplicate()?.agree(true)?),
                _ => {
                    let on = others.get_mut(seed as usize % 6).unwrap_or(world);
                    if choice == 4 {
                        pass_round(on, seed)?
                    } else {
                        collective(on, second_host, Dice(seed))?
                    }
                }
            }
            others.truncate(4);
            each_time();
            Ok(())
        });
    // Peers may be waiting on any of them.
    others.iter().chain([&*world]).for_each(|one| one.abort("a call has failed"));
    outcome
}

fn collective(world: &mut Communicator, second_host: usize, mut dice: Dice) -> Result<(), Error> {
    let bits = dice.below(18);
    let cases: Vec<_> = case::cases(world.size(), dice.below(1 << bits), dice.next()).collect();
    let elsewhere = world
        .members()
        .iter()
        .rfold(0, |bits, &member| bits << 1 | u64::from(member >= second_host));
    case::Case { elsewhere, ..cases[dice.below(cases.len())] }.check(world)
}

fn pass_round(world: &mut Communicator, seed: u64) -> Result<(), Error> {
    let (rank, size, len) = (world.rank(), world.size(), seed as usize % (1 << (seed % 19)));
    let (mut taken, previous) = (vec![usize::MAX; len], (rank + size - 1) % size);
    world.sendrecv(&vec![rank; len], (rank + 1) % size, &mut taken, previous, 0)?;
    assert!(taken == vec![previous; len]);
    Ok(())
}

impl Dice {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        scramble(self.0)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.next() as usize % limit
    }
}

struct Files<'a>(&'a PathBuf);

impl Store for Files<'_> {
    type Error = std::io::Error;

    fn set(&mut self, key: &str, value: &[u8]) -> std::io::Result<()> {
        let (path, draft) = (self.0.join(key), self.0.join(key).with_extension("draft"));
        std::fs::create_dir_all(path.parent().unwrap())?;
        std::fs::write(&draft, value).and_then(|()| std::fs::rename(draft, path))
    }

    fn get(&mut self, key: &str) -> std::io::Result<Vec<u8>> {
        while !self.0.join(key).exists() {
            sleep(Duration::from_micros(300));
        }
        std::fs::read(self.0.join(key))
    }
}
