//! `raben run` and `raben bench`, as a shell sees them.

use crate::common::job::{Ended, Marker, await_ready, finish, raben, signal};
use rustix::process::Signal;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

fn shell(flags: &str, script: &str) -> Command {
    let mut command = raben(&format!("run {flags} sh -c"));
    command.arg(script);
    command
}

#[test]
fn every_line_and_the_status_arrive_every_time() {
    for _ in 0..200 {
        let job = finish(&mut shell("-n 4", "echo rank $RABEN_RANK of $RABEN_SIZE; exit 3"));
        assert_eq!(
            job.sorted_lines(),
            ["rank 0 of 4", "rank 1 of 4", "rank 2 of 4", "rank 3 of 4"]
        );
        assert_eq!(job.status, Some(3));
    }
}

#[test]
fn lines_stay_whole_and_can_be_tagged() {
    let script = "printf a$RABEN_RANK; sleep 0.3; echo b; echo oops >&2; printf last";
    let job = finish(&mut shell("-n 2 --tag-output", script));
    assert_eq!(job.sorted_lines(), ["[0] a0b", "[0] last", "[1] a1b", "[1] last"]);
    assert!(job.stderr.contains("[0] oops\n") && job.stderr.contains("[1] oops\n"));

    let long = finish(&mut shell("-n 3", "head -c 300000 /dev/zero | tr '\\0' $RABEN_RANK; echo"));
    assert!(long.sorted_lines() == ["0", "1", "2"].map(|digit| digit.repeat(300_000)));
}

#[test]
fn arguments_after_the_program_are_its_own() {
    let job = finish(raben("run -n 1 printf %s, -n 7 --help").arg("two words"));
    assert_eq!(job.stdout, "-n,7,--help,two words,");
}

#[test]
fn on_a_terminal_a_progress_bar_shows_and_nothing_stops_the_ranks() {
    let rank =
        r#"stty -F /dev/tty -echo; while printf "\r%s%%" $RABEN_LOCAL_RANK; do sleep 0.02; done"#;
    let job = format!("exec {} run -n 1 sh -c '{rank}'", env!("CARGO_BIN_EXE_raben"));
    let mut terminal = Command::new("timeout");
    terminal.args(["60", "script", "-qc", &job, "/dev/null"]);
    let mut terminal = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut shown = Vec::new();
    BufReader::new(terminal.stdout.as_mut().unwrap()).read_until(b'%', &mut shown).unwrap();
    assert!(shown.ends_with(b"\r0%"), "{shown:?}");
    // Ctrl-C.
    terminal.stdin.as_mut().unwrap().write_all(&[3]).unwrap();
    terminal.wait_with_output().unwrap();
}

#[test]
fn stdin_goes_to_rank_0_alone() {
    let mut job = raben("run -n 3 --tag-output cat").stdin(Stdio::piped()).spawn().unwrap();
    job.stdin.take().unwrap().write_all(b"one\ntwo\n").unwrap();
    assert_eq!(Ended::of(job).stdout, "[0] one\n[0] two\n");
}

#[test]
fn the_first_failure_is_reported_and_ends_the_job() {
    let job = finish(&mut shell("-n 3", "[ $RABEN_RANK = 1 ] && exit 7; sleep 600"));
    assert_eq!((job.status, &*job.stderr), (Some(7), "raben: rank 1 exited with status 7\n"));

    let deaf = "trap '' TERM; [ $RABEN_RANK = 2 ] && kill -SEGV $$; sleep 600";
    let job = finish(&mut shell("-n 3 --grace 0", deaf));
    assert_eq!(job.status, Some(139));
    assert!(job.stderr.starts_with("raben: rank 2 was ended by signal: 11 (SIGSEGV)"), "{job:?}");
}

#[test]
fn signals_reach_the_ranks() {
    for (sent, name) in [(Signal::USR1, "USR1"), (Signal::TERM, "TERM"), (Signal::INT, "INT")] {
        let script =
            format!("trap 'echo got it; exit 0' {name}; echo ready; while :; do sleep 0.01; done");
        let mut job = shell("-n 2", &script).spawn().unwrap();
        await_ready(&mut job, 2);
        signal(&job, sent);
        let job = Ended::of(job);
        assert_eq!((job.status, job.sorted_lines()), (Some(0), vec!["got it"; 2]));
    }
}

#[test]
fn nothing_outlives_the_launcher() {
    for ending in [Signal::INT, Signal::TERM, Signal::KILL] {
        for rank in ["sleep 600 & echo ready; wait", "echo ready; exec setsid sleep 600"] {
            let mut command = shell("-n 3", rank);
            let marker = Marker::on(&mut command);
            let mut job = command.spawn().unwrap();
            await_ready(&mut job, 3);
            assert!(marker.processes() >= 2, "the marker finds the job");
            signal(&job, ending);
            assert_ne!(Ended::of(job).status, Some(0));
            marker.await_none();
        }
    }
    let mut command = shell("-n 2 --grace 0", "sleep 600 &");
    let marker = Marker::on(&mut command);
    let job = finish(&mut command);
    assert!(job.status == Some(0) && job.stderr.contains("still running"), "{job:?}");
    marker.await_none();
}

#[test]
fn a_filter_that_outlasts_its_rank_is_waited_for() {
    let job = finish(&mut shell("-n 2 --grace 100", "(sleep 0.5; echo late) &"));
    assert_eq!((job.status, job.sorted_lines(), &*job.stderr), (Some(0), vec!["late"; 2], ""));
}

#[test]
fn a_failed_job_is_kept_only_by_a_filter_that_is_writing() {
    // The second writer is always at work, so the first can be as slow as the machine makes it.
    let filter = "(yes '' >&2 & sleep 1; echo last words; kill $!) & exit 3";
    let job = finish(shell("-n 1 --grace 100", filter).stderr(Stdio::null()));
    assert_eq!((job.status, &*job.stdout), (Some(3), "last words\n"));
    assert_eq!(finish(&mut shell("-n 1 --grace 600", "sleep 600 & exit 3")).status, Some(3));
}

#[test]
fn a_job_that_fails_at_ctrl_c_ends_the_launcher_by_that_signal() {
    let mut job = shell("-n 2", "echo ready; exec sleep 600").spawn().unwrap();
    await_ready(&mut job, 2);
    signal(&job, Signal::INT);
    assert_eq!(job.wait().unwrap().signal(), Some(libc::SIGINT));

    let mut job = shell("-n 1 --grace 600", "yes >&2 & echo ready; wait");
    let mut job = job.stderr(Stdio::null()).spawn().unwrap();
    await_ready(&mut job, 1);
    signal(&job, Signal::INT);
    assert_eq!(Ended::of(job).status, None);

    let child = "while kill -0 $$ 2> /dev/null; do sleep 0.01; done; sleep 0.5; echo ready";
    let mut job = shell("-n 1 --grace 600", &format!("({child}; sleep 600) &")).spawn().unwrap();
    await_ready(&mut job, 1);
    signal(&job, Signal::INT);
    assert_eq!(Ended::of(job).status, None);
}

#[test]
fn a_report_starts_a_line_and_names_a_full_disk() {
    let run = |rest: &str| {
        let script = format!("'{}' run -n 1 {rest}", env!("CARGO_BIN_EXE_raben"));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let joined = run("sh -c 'printf working; exit 3' 2>&1");
    assert_eq!(joined, "working\nraben: rank 0 exited with status 3\n");
    assert!(run("seq 99999 > /dev/full").contains("No space left on device"));
}

#[test]
fn a_job_ends_when_nobody_reads_its_output() {
    let mut job = raben("run -n 2 yes").spawn().unwrap();
    job.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    assert_eq!(Ended::of(job).status, Some(141));
}

#[test]
fn output_that_cannot_be_written_is_a_failure_but_the_job_goes_on() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let job = finish(shell("-n 1", "seq 999999 && echo finished >&2").stdout(full));
    assert!(job.status == Some(1) && job.stderr.contains("No space left"), "{job:?}");
    assert!(job.stderr.contains("finished\n"), "{job:?}");
}

#[test]
fn ranks_are_not_bound() {
    let alone = finish(Command::new("nproc").stdout(Stdio::piped())).stdout;
    assert_eq!(finish(&mut raben("run -n 3 nproc")).stdout, alone.repeat(3));
}

#[test]
fn bad_command_lines_name_the_cause_and_the_choices() {
    let cases = [
        ("run -n 2 no-such-program", 127, "cannot start `no-such-program`"),
        ("run -n 2 Cargo.toml", 127, "write `./Cargo.toml`"),
        ("run -n 2 ./Cargo.toml", 126, "Permission denied"),
        ("run -n 0 true", 2, "from 1 to 4096"),
        ("run -np 2 true", 2, "write -n, and not -np"),
        ("run -n 2", 2, "<PROGRAM>"),
        (
            "run -n 2 --algorithm quick true",
            2,
            "`quick` is not a valid algorithm: expected auto, binomial,",
        ),
        ("run -n 2 --transport udp true", 2, "expected auto, shm or tcp"),
        ("bench shuffle", 1, "allreduce, reduce"),
        (
            "bench reduce --algorithm ring",
            1,
            "not an algorithm of reduce: expected all, auto, binomial,",
        ),
        ("bench allreduce --sizes 4X", 2, "expected a size such as 8, 4K"),
        ("bench allreduce -n 2 --sizes 900000G", 1, "this host has"),
    ];
    for (arguments, status, message) in cases {
        let job = finish(&mut raben(arguments));
        assert!(job.status == Some(status) && job.stderr.contains(message), "{arguments}: {job:?}");
    }
}

#[test]
fn a_rank_that_makes_its_own_group_takes_it_along() {
    let mut command = raben("run -n 2 timeout 600 sh -c");
    let marker = Marker::on(command.arg("echo ready; sleep 600; true"));
    let mut job = command.spawn().unwrap();
    await_ready(&mut job, 2);
    signal(&job, Signal::KILL);
    job.wait().unwrap();
    marker.await_none();
}

#[test]
fn neither_an_unread_pipe_nor_an_escaped_writer_keeps_the_launcher() {
    let _deadline = crate::common::Deadline::start();
    let mut job = raben("run -n 1 --grace 0 sh -c").arg("echo ready; exec yes").spawn().unwrap();
    await_ready(&mut job, 1);
    std::thread::sleep(std::time::Duration::from_millis(100));
    signal(&job, Signal::TERM);
    assert!(!job.wait().unwrap().success());

    // The writer ends when the launcher closes its pipe.
    let chatter = "setsid sh -c 'while echo more; do sleep 0.005; done' & sleep 0.1";
    assert_eq!(finish(raben("run -n 1 --grace 0 sh -c").arg(chatter)).status, Some(0));
}

#[test]
fn the_launcher_raises_its_limit_on_descriptors_but_not_the_ranks() {
    let script = format!(
        "ulimit -Sn 64; exec '{}' run -n 40 sh -c 'ulimit -Sn'",
        env!("CARGO_BIN_EXE_raben")
    );
    let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "64\n".repeat(40));
}
