//! The ranks that run on one host.

use super::group::Group;
use super::pipe::has_flowed;
use raben::transport::rendezvous::launcher::{ADDRESS_VARIABLE, RANK_VARIABLE, SIZE_VARIABLE};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const MOMENT: Duration = Duration::from_millis(200);
const UNBUFFERED: &str = "PYTHONUNBUFFERED";

/// What every rank runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub command: Vec<OsString>,
    /// Where the launcher's PATH has the program. A login's may lead to another, outside a venv.
    pub found: Option<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub size: usize,
    pub spans_hosts: bool,
    pub grace: Duration,
}

impl Program {
    /// Lets the ranks' own children, such as filters, finish their output once all ranks have ended.
    /// After a failure, only while it keeps coming or `is_backed_up`.
    pub async fn await_stragglers(
        &self,
        ended: impl Future,
        ending: Ending,
        is_backed_up: impl Fn() -> bool,
    ) {
        let has_dried_up = async {
            has_flowed();
            sleep(MOMENT).await;
            while ending == Ending::Failed && (has_flowed() || is_backed_up()) {
                sleep(2 * MOMENT).await;
            }
        };
        let is_late = tokio::select! {
            biased;
            () = has_dried_up, if ending != Ending::Well => false,
            is_in_time = timeout(self.grace.max(MOMENT), ended) => is_in_time.is_err(),
        };
        if is_late && !is_backed_up() {
            crate::report(format_args!(
                "a process that a rank started was still running after {:?}, and the job ends \
                 without it: --grace gives it longer",
                self.grace
            ));
        }
    }
}

/// How a job's ranks have ended. The later ones count for more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Well,
    Failed,
    Interrupted,
}

pub struct Ranks {
    group: Group,
    running: BTreeMap<usize, Pid>,
    exits: JoinSet<(usize, io::Result<ExitStatus>)>,
}

/// Why a rank, or a whole host, did not succeed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    /// As a shell would have it.
    pub status: u8,
    pub message: String,
}

impl Ranks {
    pub fn new() -> io::Result<Self> {
        Ok(Self { group: Group::start()?, running: BTreeMap::new(), exits: JoinSet::new() })
    }

    pub fn start(
        &mut self,
        program: &Program,
        rank: usize,
        meeting: &str,
        stdin: Stdio,
    ) -> Result<(Option<ChildStdin>, ChildStdout, ChildStderr), Failure> {
        let mut command = Command::new(&program.command[0]);
        if program.spans_hosts {
            // It chooses how PyTorch's ranks meet, and only one host's shell may have it.
            command.env_remove("MASTER_PORT");
        }
        command
            .args(&program.command[1..])
            // On a pipe, Python would hold its output back, and lose it if it were killed.
            .env(UNBUFFERED, std::env::var_os(UNBUFFERED).unwrap_or("1".into()))
            // A rank that has it must have been started by a torchrun within this job.
            .env_remove("TORCHELASTIC_RUN_ID")
            .envs(program.variables.iter().map(|(name, value)| (name, value)))
            .env(ADDRESS_VARIABLE, meeting)
            .env(RANK_VARIABLE, rank.to_string())
            .env(SIZE_VARIABLE, program.size.to_string())
            .env("RABEN_LOCAL_RANK", self.exits.len().to_string())
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child =
            self.group.spawn(&mut command).map_err(|error| cannot_start(program, &error))?;
        let (stdin, pipes) = (child.stdin.take(), child.stdout.take().zip(child.stderr.take()));
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
            self.group.toggle(pid);
            self.running.insert(rank, pid);
        }
        self.exits.spawn(async move { (rank, child.wait().await) });
        let (stdout, stderr) = pipes.expect("both are piped");
        Ok((stdin, stdout, stderr))
    }

    /// The next rank to end, or `None` once all have.
    pub async fn next_exit(&mut self) -> Option<(usize, Option<Failure>)> {
        let (rank, status) = self.exits.join_next().await?.ok()?;
        if let Some(pid) = self.running.remove(&rank) {
            // Its number may soon be another's, so a group that it made cannot wait for the end.
            let _ = rustix::process::kill_process_group(pid, Signal::KILL);
            self.group.toggle(pid);
        }
        let (status, how) = match status.map(|status| (status, status.code(), status.signal())) {
            Ok((_, Some(0), _)) => return Some((rank, None)),
            Ok((_, Some(code), _)) => (code, format!("exited with status {code}")),
            Ok((status, _, signal)) => {
                (128 + signal.unwrap_or(0), format!("was ended by {status}"))
            }
            Err(error) => (1, format!("cannot be waited for: {error}")),
        };
        Some((rank, Some(Failure { status: status as u8, message: format!("rank {rank} {how}") })))
    }

    pub fn signal(&self, signal: Signal) {
        self.group.signal(signal, self.running.values().copied());
    }
}

fn cannot_start(program: &Program, error: &io::Error) -> Failure {
    let (path, missing) = (Path::new(&program.command[0]), error.kind() == ErrorKind::NotFound);
    let (name, bare) = (path.display(), path.parent() == Some(Path::new("")));
    let advice = match missing {
        true if bare && path.is_file() => format!(": for the file here, write `./{name}`"),
        true if path.is_file() => ": check its `#!` line, which must not end in CR".into(),
        true => ": give the path of a program, or the name of one on PATH".into(),
        false => String::new(),
    };
    Failure {
        status: if missing { 127 } else { 126 },
        message: format!("cannot start `{name}`: {error}{advice}"),
    }
}
