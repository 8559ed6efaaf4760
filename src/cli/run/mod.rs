//! `raben run`: starts the ranks of a job on this host, and sees it through to the end.

mod group;
mod meeting;
mod output;
mod supervise;

pub use group::guard;

use crate::report;
use anyhow::{Context, Result};
use group::Group;
use meeting::Meeting;
use output::{Output, Stream};
use raben::transport::MAX_RANKS;
use raben::transport::rendezvous::launcher::{ADDRESS_VARIABLE, RANK_VARIABLE, SIZE_VARIABLE};
use raben::{Settings, TransportChoice};
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::time::Duration;
use supervise::{Signals, supervise};
use tokio::process::{Child, Command};

/// How long the ranks' own children get to finish their output, once all ranks have ended.
const STRAGGLERS: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub job: Job,
    /// Forces this algorithm on the collectives that have it
    #[arg(long, value_name = "NAME", value_parser = algorithm)]
    pub algorithm: Option<String>,
    /// Starts each line of output with its rank
    #[arg(long)]
    pub tag_output: bool,
    /// How long ranks get to end after a signal, before they are killed
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    pub grace: u32,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

#[derive(clap::Args, Clone, Copy)]
pub struct Job {
    /// The number of ranks [default: one for each core]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u16).range(1..=MAX_RANKS as i64))]
    ranks: Option<u16>,
    /// What carries the messages: auto, shm or tcp
    #[arg(long, value_name = "NAME")]
    transport: Option<TransportChoice>,
}

impl Job {
    pub fn size(self) -> usize {
        self.ranks.map_or_else(
            || std::thread::available_parallelism().map_or(1, usize::from),
            usize::from,
        )
    }
}

fn algorithm(name: &str) -> Result<String, raben::Error> {
    Settings::default().algorithm(name).map(|_| name.into())
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let signals = Signals::listen().context("cannot listen for signals")?;
    let group = Group::start().context("cannot start the job's guard")?;
    let meeting = Meeting::open(arguments.job.size()).context("cannot open a rendezvous")?;
    let mut output = Output::start(arguments.tag_output);

    let mut ranks = Vec::new();
    for rank in 0..arguments.job.size() {
        match group.spawn(&mut command(&arguments, rank, meeting.address())) {
            Ok(mut child) => {
                connect(&mut child, rank, &mut output)?;
                ranks.push(child);
            }
            Err(error) => return Ok(cannot_start(&arguments.command[0], &error)),
        }
    }

    let grace = Duration::from_secs(arguments.grace.into());
    let failures =
        supervise(ranks, &group, signals, grace, |rank| meeting.rank_ended(rank)).await?;
    let last_words = async { tokio::join!(meeting.emptied(), output.ended()) };
    let _ = tokio::time::timeout(STRAGGLERS, last_words).await;
    drop(group);
    let written = output.finish().await;

    // A rank that failed because another did can still be the first to exit.
    let is_echo =
        |rank| meeting.blamed_by(rank).is_some_and(|c| failures.iter().any(|f| f.rank == c));
    if let Some(first) = failures.iter().min_by_key(|failure| is_echo(failure.rank)) {
        report(first);
        return Ok(first.exit_code());
    }
    written.map(|()| ExitCode::SUCCESS).context("cannot write the ranks' output")
}

fn command(arguments: &Arguments, rank: usize, address: &str) -> Command {
    let mut command = Command::new(&arguments.command[0]);
    let stdin = match rank {
        // Ranks are outside the terminal's foreground group, so they may not read it themselves.
        0 if io::stdin().is_terminal() => Stdio::piped(),
        0 => Stdio::inherit(),
        _ => Stdio::null(),
    };
    command
        .args(&arguments.command[1..])
        .env(ADDRESS_VARIABLE, address)
        .env(RANK_VARIABLE, rank.to_string())
        .env(SIZE_VARIABLE, arguments.job.size().to_string())
        .envs(arguments.job.transport.map(|name| (Settings::TRANSPORT_VARIABLE, name.to_string())))
        .envs(arguments.algorithm.as_ref().map(|name| (Settings::ALGORITHM_VARIABLE, name)))
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

fn connect(child: &mut Child, rank: usize, output: &mut Output) -> io::Result<()> {
    if let Some(pipe) = child.stdin.take() {
        group::relay_terminal(pipe.into_owned_fd()?.into());
    }
    if let Some((stdout, stderr)) = child.stdout.take().zip(child.stderr.take()) {
        output.forward(rank, Stream::Out, stdout);
        output.forward(rank, Stream::Err, stderr);
    }
    Ok(())
}

/// The statuses are a shell's.
fn cannot_start(program: &OsStr, error: &io::Error) -> ExitCode {
    let (name, missing) = (program.display(), error.kind() == io::ErrorKind::NotFound);
    let bare = Path::new(program).parent() == Some(Path::new(""));
    let advice = match missing {
        true if bare && Path::new(program).is_file() => {
            format!(": for the file here, write `./{name}`")
        }
        true => ": give the path of a program, or the name of one on PATH".into(),
        false => String::new(),
    };
    report(format_args!("cannot start `{name}`: {error}{advice}"));
    ExitCode::from(if missing { 127 } else { 126 })
}
