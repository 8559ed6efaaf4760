//! Real jobs under the real launcher.

#![allow(unsafe_code, reason = "it resets a child's signals before exec, and filters system calls")]

use super::Deadline;
use raben::Communicator;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio, exit};
use std::time::Duration;

pub fn raben(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_raben"));
    command.args(arguments.split_whitespace());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // A shell's background job ignores these, and would pass that on.
    let listen = || {
        for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
            // SAFETY: this installs no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: the closure only sets signal dispositions, which is safe after a fork.
    unsafe { command.pre_exec(listen) };
    command
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn of(job: Child) -> Self {
        let _deadline = Deadline::start();
        let output = job.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

pub fn finish(command: &mut Command) -> Ended {
    Ended::of(command.spawn().unwrap())
}

/// Reads output until so many lines have said `ready`.
pub fn await_ready(job: &mut Child, count: usize) {
    let _deadline = Deadline::start();
    let lines = BufReader::new(job.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.filter(|line| line.ends_with("ready")).take(count).count(), count);
}

pub fn signal(job: &Child, signal: Signal) {
    kill_process(Pid::from_child(job), signal).unwrap();
}

/// Marks every process of a job through its environment, so that leftovers can be found.
pub struct Marker(String);

impl Marker {
    pub fn on(command: &mut Command) -> Self {
        let name = raben::transport::rendezvous::unique_name().unwrap();
        command.env("TEST_MARKER", &name);
        Self(name)
    }

    pub fn processes(&self) -> usize {
        let entries = std::fs::read_dir("/proc").unwrap().flatten();
        let environments =
            entries.filter_map(|entry| std::fs::read(entry.path().join("environ")).ok());
        environments
            .filter(|environment| String::from_utf8_lossy(environment).contains(&self.0))
            .count()
    }

    pub fn await_none(&self) {
        let _deadline = Deadline::start();
        while self.processes() > 0 {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// Has a command run the current test again, as a rank.
pub fn this_test(command: &mut Command) {
    command
        .args([
            "--exact",
            "--nocapture",
            "--test-threads=1",
            std::thread::current().name().unwrap(),
        ])
        .env("AS_RANK", "1");
}

/// The current test, under `raben run`.
pub fn job(flags: &str) -> Command {
    let mut command = raben(&format!("run {flags}"));
    this_test(command.arg(std::env::current_exe().unwrap()));
    command
}

/// In a copy of the test, runs `rank` and exits. An error makes the status 1.
pub fn as_rank(rank: impl FnOnce(&mut Communicator) -> Result<(), raben::Error>) {
    if std::env::var_os("AS_RANK").is_some() {
        let outcome = Communicator::from_env().and_then(|mut world| rank(&mut world));
        exit(outcome.map_err(|error| eprintln!("error: {error}")).map_or(1, |()| 0));
    }
}

/// Makes a system call fail in this thread, as it would on a kernel without it.
pub fn take_away(call: libc::c_long) {
    use libc::*;
    let step = |code, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, call as u32, 1),
        step(BPF_RET, SECCOMP_RET_ERRNO | ENOSYS as u32, 0),
        step(BPF_RET, SECCOMP_RET_ALLOW, 0),
    ];
    let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel only reads the filter.
    assert_eq!(unsafe { prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER as c_ulong, &filter) }, 0);
}
