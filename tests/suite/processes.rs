//! Ranks that are real processes. Each test starts copies of itself under `raben run`.

use crate::common::job::{Ended, Marker, as_rank, await_ready, finish, job, signal, this_test};
use crate::common::{Way, reference_of};
use raben::Communicator;
use raben::call::Allreduce;
use raben::op::{Max, Sum};
use rustix::process::{Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};
use std::process::{Command, Stdio, exit};
use std::time::Duration;

const TRANSPORTS: [&str; 2] = ["--transport shm", "--transport tcp"];

fn forever(world: &mut Communicator, mut each_time: impl FnMut(usize)) -> Result<(), raben::Error> {
    let mut values = vec![0_u32; 1 << 22];
    (0..).try_for_each(|call| world.allreduce(&mut values, Max).map(|()| each_time(call)))
}

#[test]
fn every_algorithm_gives_the_trees_bits() {
    as_rank(|world| {
        let input =
            |rank: usize| (0..200_000).map(|i| ((i + 1) * (rank + 3)) as f32 / 7.0).collect();
        let inputs: Vec<Vec<f32>> = (0..world.size()).map(input).collect();
        let (own, expected) = (&inputs[world.rank()], reference_of(&inputs, |a, b| a + b));
        Way::in_tree_order(world.size())
            .iter()
            .for_each(|way| way.check(world, own, Sum, &expected));
        println!("checked");
        Ok(())
    });
    for transport in TRANSPORTS {
        let job = finish(&mut job(&format!("-n 5 {transport}")));
        assert_eq!((job.status, job.stdout.matches("checked").count()), (Some(0), 5), "{job:?}");
    }
}

#[test]
fn the_launchers_algorithm_is_forced() {
    as_rank(|world| world.allreduce(&mut [1], raben::op::from_fn(|a, b| a + b)));
    assert_eq!(finish(&mut job("-n 2 --algorithm binomial")).status, Some(0));
    assert!(finish(&mut job("-n 2 --algorithm ring")).stderr.contains("error: `ring` combines"));
}

#[test]
fn alone_is_a_world_of_one_but_a_launcher_that_gives_too_little_is_an_error() {
    as_rank(|world| world.barrier().map(|()| println!("size {}", world.size())));
    let mut alone = Command::new(std::env::current_exe().unwrap());
    this_test(alone.stdout(Stdio::piped()).stderr(Stdio::piped()));
    assert!(finish(&mut alone).stdout.contains("size 1"));
    let foreign = finish(alone.env("PMI_RANK", "0").env("PMI_SIZE", "4"));
    assert!(foreign.stderr.contains("4 ranks need a place to meet: set RABEN_FILE"), "{foreign:?}");
}

#[test]
fn a_killed_rank_is_named_by_every_survivor_and_by_the_launcher() {
    as_rank(|world| {
        let victim = world.rank() == 2;
        forever(world, |call| {
            if victim && call == 2 {
                kill_process(getpid(), Signal::KILL).unwrap();
            }
        })
    });
    for flags in TRANSPORTS.map(|transport| format!("-n 4 --algorithm rabenseifner {transport}")) {
        let job = finish(&mut job(&flags));
        assert_eq!(job.stderr.matches("error: rank 2 is gone").count(), 3, "{job:?}");
        assert!(
            job.status == Some(137) && job.stderr.contains("raben: rank 2 was ended"),
            "{job:?}"
        );
    }
}

#[test]
fn the_status_is_the_first_causes_even_if_it_exits_last() {
    if std::env::var("RABEN_RANK").as_deref() == Ok("1") {
        drop(Communicator::from_env());
        std::thread::sleep(Duration::from_millis(100));
        exit(9);
    }
    as_rank(Communicator::barrier);
    let job = finish(&mut job("-n 3"));
    assert_eq!((job.status, job.stderr.matches("error: rank 1 ").count()), (Some(9), 2), "{job:?}");
}

#[test]
fn a_rank_that_never_joins_fails_the_others() {
    if std::env::var("RABEN_RANK").as_deref() == Ok("1") {
        exit(0);
    }
    as_rank(Communicator::barrier);
    let job = finish(&mut job("-n 3"));
    assert_eq!((job.status, job.stderr.matches("error: rank 1 is gone").count()), (Some(1), 2));
}

#[test]
fn ranks_that_exit_straight_after_sending_trouble_nobody() {
    as_rank(|world| {
        let mut values = vec![1_u8; 700_000];
        if world.rank() == 0 {
            std::thread::sleep(Duration::from_millis(700));
        }
        world.reduce(&mut values, Sum, 0)?;
        exit(i32::from(world.rank() == 0 && values != [3; 700_000]))
    });
    for transport in TRANSPORTS {
        let job = finish(&mut job(&format!("-n 3 --algorithm direct {transport}")));
        assert_eq!(job.status, Some(0), "{job:?}");
    }
}

#[test]
fn a_signal_to_the_launcher_leaves_nothing_behind() {
    as_rank(|world| {
        forever(world, |call| {
            if call == 0 {
                println!("ready")
            }
        })
    });
    for ending in [Signal::INT, Signal::TERM, Signal::KILL] {
        // Each delay lands somewhere else in start-up. `None` is in the middle of a collective.
        for delay in [0, 1, 2, 3, 4, 6, 8, 12].map(Some).into_iter().chain([None]) {
            let mut command = job("-n 4");
            let marker = Marker::on(&mut command);
            let mut job = command.spawn().unwrap();
            match delay {
                Some(delay) => std::thread::sleep(Duration::from_millis(delay)),
                None => await_ready(&mut job, 4),
            }
            signal(&job, ending);
            assert_ne!(Ended::of(job).status, Some(0));
            marker.await_none();
        }
    }
}

#[test]
fn a_job_has_no_files_and_leaves_affinity_alone() {
    as_rank(|world| {
        let status = || std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let affinity = |status: String| {
            status.lines().find(|l| l.starts_with("Cpus_allowed:")).map(String::from)
        };
        let launcher = format!("/proc/{}/status", std::os::unix::process::parent_id());
        (0..1000).try_for_each(|_| world.allreduce(&mut [0; 1000], Sum))?;
        assert_eq!(affinity(status()), affinity(std::fs::read_to_string(launcher).unwrap()));

        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let shared: Vec<_> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
        assert!(!shared.is_empty() && shared.iter().all(|line| line.contains("/memfd:raben")));
        Ok(())
    });
    let job = finish(&mut job("-n 5"));
    assert_eq!(job.status, Some(0), "{job:?}");
}

#[test]
fn dropped_communicators_make_way_when_address_space_is_short() {
    as_rank(|world| {
        let host = format!("host-{}", world.rank() / 2);
        let mut world = raben::Settings::from_env()?.host(&host).world()?;
        world.split_by_host()?.barrier()?;
        let kibibytes = crate::common::usage::field("/proc/self/status", "VmSize:").unwrap();
        let current = Some((kibibytes.parse::<u64>().unwrap() << 10) + (24 << 20));
        setrlimit(Resource::As, Rlimit { current, ..getrlimit(Resource::As) }).unwrap();
        let mut copy = world.duplicate()?;
        assert_eq!(copy.run(Allreduce::in_place([1], Sum))?, [4]);
        copy.close()
    });
    let ended = finish(&mut job("-n 4"));
    assert_eq!(ended.status, Some(0), "{ended:?}");
}
