//! The process group that holds a job, so that none of it outlives the launcher.
//!
//! A *guard* process leads the group and reads a pipe from the launcher. However the launcher
//! ends, the pipe closes, and the guard kills the group. The pipe also names the ranks that are
//! running, since one may have made a group of its own, as `timeout` does.

#![allow(unsafe_code)]

use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};

pub struct Group {
    guard: Child,
    /// What the launcher was given, before it raised its own.
    descriptors: Rlimit,
}

impl Group {
    pub fn start() -> io::Result<Self> {
        let mut guard = Command::new(crate::own_path()?);
        guard.arg("guard").process_group(0);
        guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let deafen = || {
            for signal in 1..32 {
                ignore(signal);
            }
            Ok(())
        };
        // Each rank costs the launcher four descriptors.
        let descriptors = process::getrlimit(Resource::Nofile);
        let _ = process::setrlimit(
            Resource::Nofile,
            Rlimit { current: descriptors.maximum, ..descriptors },
        );
        // SAFETY: the closure only sets signal dispositions, which is safe after a fork.
        Ok(Self { guard: unsafe { guard.pre_exec(deafen) }.spawn()?, descriptors })
    }

    pub fn spawn(&self, rank: &mut tokio::process::Command) -> io::Result<tokio::process::Child> {
        let descriptors = self.descriptors;
        let prepare = move || {
            process::setrlimit(Resource::Nofile, descriptors)?;
            leave_terminal();
            Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: the closure only makes system calls, which is safe after a fork.
        unsafe { rank.pre_exec(prepare) }.process_group(self.id().as_raw_pid()).spawn()
    }

    /// Tells the guard that a rank has started, or the second time that it has ended.
    pub fn toggle(&self, rank: Pid) {
        let line = format!("{}\n", rank.as_raw_pid());
        let _ = self.guard.stdin.as_ref().map(|mut pipe| pipe.write_all(line.as_bytes()));
    }

    /// Signals the group, and those of `ranks` that have left it.
    pub fn signal(&self, signal: Signal, ranks: impl IntoIterator<Item = Pid>) {
        let _ = process::kill_process_group(self.id(), signal);
        for rank in ranks {
            let _ = match process::getpgid(Some(rank)) {
                Ok(group) if group == self.id() => continue,
                Ok(group) if group == rank => process::kill_process_group(group, signal),
                _ => process::kill_process(rank, signal),
            };
        }
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.guard)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = process::kill_process(self.id(), Signal::CONT);
        drop(self.guard.stdin.take());
        let exited = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = process::waitid(WaitId::Pid(self.id()), exited);
        // In case something else killed the guard.
        self.signal(Signal::KILL, []);
        let _ = self.guard.wait();
    }
}

/// In the background, a process that asked the terminal for a password would stop its whole group.
fn leave_terminal() {
    let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    if let Ok(terminal) = rustix::fs::open(c"/dev/tty", flags, Mode::empty()) {
        // SAFETY: it takes no argument, and affects only this process, which leads no session.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
}

/// The guard's whole life.
pub fn guard() -> anyhow::Result<ExitCode> {
    let mut running = BTreeSet::new();
    for rank in io::stdin().lines().map_while(|line| line.ok()?.parse().ok()) {
        if !running.insert(rank) {
            running.remove(&rank);
        }
    }
    for rank in running.into_iter().filter_map(Pid::from_raw) {
        let _ = process::kill_process_group(rank, Signal::KILL);
    }
    process::kill_process_group(process::getpid(), Signal::KILL)?;
    Ok(ExitCode::SUCCESS)
}

/// Undoes what a parent may have left: no rank's end would be seen with SIGCHLD ignored or blocked.
pub fn heed_signals() {
    restore(Signal::CHILD);
    // SAFETY: zeroes are an empty set, and this changes only the thread's mask.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
}

pub fn restore(signal: Signal) {
    // SAFETY: this installs no handler.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

/// Returns whether the signal was ignored already.
pub fn ignore(signal: libc::c_int) -> bool {
    // SAFETY: this installs no handler, and replaces none that the program relies on.
    unsafe { libc::signal(signal, libc::SIG_IGN) == libc::SIG_IGN }
}
