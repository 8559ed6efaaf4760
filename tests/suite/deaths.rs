//! Real processes that disagree, die, stop or run short.

#![allow(unsafe_code, reason = "ranks fork, and stop themselves")]

use crate::common::Deadline;
use crate::common::job::{Ended, as_rank, finish, job, signal, take_away, this_test};
use raben::op::{Max, Sum};
use raben::{Communicator, Error};
use rustix::process::{Resource, Rlimit, Signal, getpid, kill_process, setrlimit};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

const TRANSPORTS: [&str; 2] = ["shm", "tcp"];

fn scene() -> String {
    std::env::var("SCENE").unwrap()
}

fn play(scene: &str, flags: &str, transport: &str) -> Ended {
    finish(job(&format!("{flags} --transport {transport}")).env("SCENE", scene))
}

/// The current test as so many ranks, with no launcher.
fn by_hand(size: usize, transport: &str, scene: &str) -> Vec<Child> {
    let name = raben::transport::rendezvous::unique_name().unwrap();
    let start = |rank: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        this_test(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        command
            .env("RABEN_RANK", rank.to_string())
            .env("RABEN_SIZE", size.to_string())
            .env("SCENE", scene);
        command
            .env("RABEN_FILE", std::env::temp_dir().join(&name))
            .env("RABEN_TRANSPORT", transport)
            .envs(scene.ends_with("hosts").then(|| ("RABEN_HOST", rank.to_string())));
        command.spawn().unwrap()
    };
    (0..size).map(start).collect()
}

fn die() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!()
}

/// Until the test closes the pipe.
fn linger() {
    let _ = std::io::stdin().read_line(&mut String::new());
}

#[test]
fn every_kind_of_disagreement_shows_both_calls() {
    type Call = fn(&mut Communicator, usize) -> Result<(), Error>;
    let cases: [(Call, [&str; 2]); 7] = [
        (|w, odd| w.allreduce(&mut vec![0_u8; 4 + odd], Sum), ["(u8 x 4,", "(u8 x 5,"]),
        (|w, odd| w.allreduce(&mut vec![0_u8; 1 << (20 * odd)], Sum), ["(u8 x 1,", "x 1048576,"]),
        (|w, odd| w.allreduce(&mut vec![0_u8; odd], Sum), ["(u8 x 0,", "(u8 x 1,"]),
        (
            |w, odd| {
                if odd == 0 { w.allreduce(&mut [0_f32], Sum) } else { w.allreduce(&mut [0], Sum) }
            },
            ["(f32 x", "(i32 x"],
        ),
        (
            |w, odd| if odd == 0 { w.allreduce(&mut [0], Sum) } else { w.allreduce(&mut [0], Max) },
            ["Sum)", "Max)"],
        ),
        (|w, odd| w.reduce(&mut [0], Sum, odd), ["root 0)", "root 1)"]),
        (
            |w, odd| if odd == 0 { w.barrier() } else { w.allreduce(&mut [0], Sum) },
            ["barrier()", "allreduce("],
        ),
    ];
    as_rank(|world| {
        for (call, texts) in cases {
            let error = call(world, world.rank() % 2)
                .and_then(|()| world.barrier())
                .unwrap_err()
                .to_string();
            assert!(texts.iter().all(|text| error.contains(text)), "{error}");
            *world = world.shrink()?;
        }
        Ok(())
    });
    for transport in TRANSPORTS {
        let job = play("", "-n 3", transport);
        assert_eq!(job.status, Some(0), "{job:?}");
    }
}

#[test]
fn a_sender_that_is_busy_elsewhere_is_shown_with_its_call() {
    as_rank(|world| {
        world.reduce(&mut vec![0_u8; 4 + world.rank()], Sum, 0)?;
        linger();
        world.reduce(&mut [0], Sum, 0)
    });
    for hosts in ["", "two hosts"] {
        for rank in by_hand(2, "auto", hosts).into_iter().map(Ended::of) {
            assert!(rank.stderr.contains("rank 1: reduce(u8 x 5, Sum, root 0)"), "{rank:?}");
        }
    }
}

#[test]
fn with_no_launcher_every_survivor_names_the_killed_rank() {
    if std::env::var("SCENE").is_ok_and(|scene| scene == "no pidfd") {
        take_away(libc::SYS_pidfd_open);
    }
    as_rank(|world| {
        let mut values = vec![0_u32; 1 << 22];
        world.allreduce(&mut values, Max)?;
        if world.rank() == 2 {
            // SAFETY: the child only reads and exits, which is safe after a fork.
            if scene().starts_with("forks") && unsafe { libc::fork() } == 0 {
                let _ = rustix::io::read(std::io::stdin(), &mut [0]);
                // SAFETY: as above.
                unsafe { libc::_exit(0) }
            }
            std::thread::spawn(|| {
                sleep(Duration::from_millis(3));
                die()
            });
        }
        loop {
            world.allreduce(&mut values, Max)?;
        }
    });
    let scenes = |transport| ["", "forks", "no pidfd"].map(|scene| (transport, scene));
    let apart = ("auto", "forks on four hosts");
    for (transport, scene) in TRANSPORTS.into_iter().flat_map(scenes).chain([apart]) {
        let mut ranks = by_hand(4, transport, scene);
        let victim = ranks.remove(2);
        for survivor in ranks.into_iter().map(Ended::of) {
            assert!(
                survivor.stderr.contains("error: rank 2 is gone"),
                "{transport} {scene}: {survivor:?}"
            );
        }
        assert_eq!(Ended::of(victim).status, None);
    }
}

#[test]
fn a_long_scatter_outlives_a_ban_on_reading_peers_and_names_a_dead_one() {
    const BLOCK: usize = 2_200_001;
    as_rank(|world| {
        let (rank, all) = (world.rank(), Vec::from_iter((0..4 * BLOCK).map(|i| (i % 251) as u8)));
        for root in [0, 1, 0, 2, 3] {
            match (rank, root) {
                (2, 1) => take_away(libc::SYS_process_vm_readv),
                (1, 3) if scene() == "dies" => {
                    sleep(Duration::from_millis(50));
                    die()
                }
                _ => {}
            }
            let mut own = vec![0; BLOCK];
            world.scatter_into(&all, &mut own, root)?;
            assert!(own == all[rank * BLOCK..][..BLOCK]);
        }
        Ok(())
    });
    assert_eq!(play("", "-n 4", "shm").status, Some(0));
    let ranks: Vec<_> = by_hand(4, "shm", "dies").into_iter().map(Ended::of).collect();
    assert!(ranks[3].stderr.contains("error: rank 1 is gone"), "{ranks:?}");
}

#[test]
fn a_receive_from_any_rank_reports_a_death_once_and_goes_on() {
    as_rank(|world| {
        world.barrier()?;
        match world.rank() {
            0 => {
                assert_eq!(world.receive_any(&mut [0], 0).unwrap_err().culprit(), Some(1));
                world.send(&[0], 2, 0)?;
                assert_eq!(world.receive_any(&mut [0], 0)?, (1, 2));
                Ok(())
            }
            1 => die(),
            _ => {
                world.receive(&mut [0], 0, 0)?;
                sleep(Duration::from_millis(20));
                world.send(&[0], 0, 0)
            }
        }
    });
    let ranks: Vec<_> = by_hand(3, "shm", "").into_iter().map(Ended::of).collect();
    assert_eq!([ranks[0].status, ranks[2].status], [Some(0); 2], "{ranks:?}");
}

#[test]
fn a_death_reaches_a_rank_that_is_waiting_for_somebody_else() {
    as_rank(|world| {
        world.barrier()?;
        match world.rank() {
            0 => world.broadcast(&mut [0], 1),
            1 => {
                linger();
                Ok(())
            }
            _ => die(),
        }
    });
    for transport in TRANSPORTS {
        let ranks: Vec<_> = by_hand(3, transport, "").into_iter().map(Ended::of).collect();
        assert!(ranks[0].stderr.contains("error: rank 2 is gone"), "{ranks:?}");
    }
}

#[test]
fn a_receive_from_a_dead_rank_on_another_host_fails() {
    if std::env::var_os("AS_RANK").is_some() {
        let name = std::env::var("RABEN_RANK").unwrap();
        let mut world = raben::Settings::from_env().unwrap().host(&name).world().unwrap();
        if world.rank() == 1 {
            die();
        }
        std::process::exit(
            world.receive(&mut [0], 1, 0).unwrap_err().culprit().unwrap() as i32 + 40,
        );
    }
    assert_eq!(
        by_hand(2, "auto", "").into_iter().map(|rank| Ended::of(rank).status).collect::<Vec<_>>(),
        [Some(41), None]
    );
}

#[test]
fn a_stopped_rank_is_waited_for_unless_there_is_a_timeout() {
    as_rank(|world| {
        world.force_algorithm("recursive-doubling")?;
        world.barrier()?;
        if world.rank() == 2 {
            // SAFETY: it only sends a signal, and to this thread, which so stops at once.
            unsafe { libc::raise(libc::SIGSTOP) };
        }
        let mut values = vec![1; 1 << 18];
        world.allreduce(&mut values, Sum).map(|()| assert!(values == [4; 1 << 18]))
    });
    let patient = TRANSPORTS.map(|transport| by_hand(4, transport, ""));
    let hasty = TRANSPORTS.map(|transport| {
        job(&format!("-n 4 --timeout 1 --grace 0 --transport {transport}")).spawn().unwrap()
    });
    sleep(Duration::from_secs(3));
    for ranks in patient {
        let _deadline = Deadline::start();
        while crate::common::usage::field(format!("/proc/{}/status", ranks[2].id()), "State:")
            .unwrap()
            != "T"
        {}
        signal(&ranks[2], Signal::CONT);
        assert!(ranks.into_iter().all(|rank| Ended::of(rank).status == Some(0)));
    }
    for job in hasty.map(Ended::of) {
        assert_eq!(
            job.stderr.matches("error: rank 2 did not take part within the timeout of 1s").count(),
            3,
            "{job:?}"
        );
    }
}

#[test]
fn a_rank_that_panics_returns_or_exits_ends_the_job() {
    if std::env::var("RABEN_RANK").as_deref() == Ok("1") {
        let mut world = Communicator::from_env().unwrap();
        world.barrier().unwrap();
        return match &*scene() {
            "panicked" => panic!("on purpose"),
            "is gone" => std::process::exit(0),
            _ => {}
        };
    }
    as_rank(|world| world.barrier().and_then(|()| world.allreduce(&mut [1; 1000], Sum)));
    for transport in TRANSPORTS {
        for scene in ["panicked", "left after 1 collective", "is gone"] {
            let job = play(scene, "-n 4", transport);
            let told = job.stderr.matches(&format!("error: rank 1 {scene}")).count();
            assert!(told == 3 && job.status != Some(0), "{job:?}");
        }
    }
}

#[test]
fn the_survivors_of_rank_0_go_on_if_the_launcher_keeps_going() {
    as_rank(|world| {
        world.barrier()?;
        if world.rank() == 0 {
            die();
        }
        assert_eq!(world.barrier().unwrap_err().culprit(), Some(0));
        sleep(Duration::from_millis(1200));
        let mut world = world.shrink()?;
        world.barrier().map(|()| println!("left {:?}", world.members()))
    });
    let jobs = TRANSPORTS.map(|transport| {
        job(&format!("-n 4 --keep-going --transport {transport}")).spawn().unwrap()
    });
    for job in jobs.map(Ended::of) {
        assert_eq!(
            (job.status, job.stdout.matches("left [1, 2, 3]").count()),
            (Some(137), 3),
            "{job:?}"
        );
    }
}

#[test]
fn the_launcher_says_who_is_late_and_shows_all_calls_when_asked() {
    as_rank(|world| {
        (0..3).try_for_each(|_| world.barrier())?;
        if world.rank() == 0 {
            linger();
        }
        world.allreduce(&mut [0_u8; 7], Max)
    });
    let mut job = job("-n 3").env("RABEN_WARN_AFTER", "1").stdin(Stdio::piped()).spawn().unwrap();
    let _deadline = Deadline::start();
    let mut lines = BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap);
    let warning = lines.next().unwrap();
    assert!(warning.ends_with("has waited 1s in collective 4 on `world`, allreduce(u8 x 7, Max): rank 0 has not entered it"), "{warning}");
    signal(&job, Signal::QUIT);
    let expected = "raben: the ranks' collectives, the latest first:
  rank 0:
    `world`: outside, after 3
      1-3: barrier()
  ranks 1-2:
    `world`: in collective 4
      4: allreduce(u8 x 7, Max)
      1-3: barrier()";
    assert_eq!(lines.by_ref().take(8).collect::<Vec<_>>().join("\n"), expected);
    assert_eq!((Ended::of(job).status, lines.next()), (Some(0), None));
}

#[test]
fn running_short_at_any_point_of_start_up_is_an_error_on_all_ranks() {
    if std::env::var_os("AS_RANK").is_some() {
        let (kind, spare) = scene()
            .split_once(' ')
            .map(|(kind, spare)| (kind.to_owned(), spare.parse::<u64>().unwrap()))
            .unwrap();
        let mapped = crate::common::usage::field("/proc/self/status", "VmSize:")
            .unwrap()
            .parse::<u64>()
            .unwrap()
            << 10;
        let (resource, limit) = if kind == "files" {
            (Resource::Nofile, 3 + spare)
        } else {
            (Resource::As, mapped + (spare << 24))
        };
        if std::env::var("RABEN_RANK").unwrap() == "1" {
            setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
        }
        println!(
            "joined: {:?}",
            Communicator::from_env().map(drop).map_err(|error| error.to_string())
        );
        std::process::exit(0);
    }
    for (kind, transport) in [("files", "shm"), ("files", "tcp"), ("memory", "shm")] {
        let is_enough = |spare: &usize| {
            let job = play(&format!("{kind} {spare}"), "-n 3", transport);
            let [joined, failed] =
                ["joined: Ok", "joined: Err"].map(|text| job.stdout.matches(text).count());
            assert!(
                joined == 3 || failed == 3 && job.stdout.contains("rank 1 "),
                "{kind} {spare}: {job:?}"
            );
            joined == 3
        };
        assert!((0..100).find(is_enough).is_some_and(|spare| spare > 2));
    }
}
