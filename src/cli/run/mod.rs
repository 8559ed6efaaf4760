//! `raben run`: starts the ranks of a job, here and on other hosts, and sees it through to the end.

mod group;
mod hosts;
mod input;
mod meeting;
mod output;
mod pipe;
mod ranks;
mod remote;
mod supervise;
mod survey;

pub use group::{guard, heed_signals};
pub use remote::agent;
pub use supervise::end_if_interrupted;

use crate::report;
use anyhow::{Context, Result, ensure};
use hosts::Hosts;
use meeting::Meeting;
use output::{Output, Reader, Stream};
use raben::transport::MAX_RANKS;
use raben::transport::rendezvous::variable;
use raben::{Settings, TransportChoice, Tuning};
use ranks::{Failure, Program, Ranks};
use remote::{Login, Remotes};
use rustix::fs::{Access, access};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use supervise::{Signals, supervise};

/// The settings that mean the same on every host, and so go to all of them.
const SHARED_SETTINGS: [&str; 7] = [
    Settings::TIMEOUT_VARIABLE,
    "RABEN_WARN_AFTER",
    Settings::TRANSPORT_VARIABLE,
    Settings::ALGORITHM_VARIABLE,
    "RABEN_PROGRESS_THREAD",
    "RABEN_INTERFACE",
    "RABEN_PORTS",
];

#[derive(clap::Args)]
pub struct Arguments {
    /// The number of ranks [default: one for each slot, or else for each core]
    #[arg(short = 'n', long, value_parser = rank_count())]
    pub ranks: Option<u32>,
    /// What carries the messages: auto, shm or tcp
    #[arg(long, value_name = "NAME")]
    pub transport: Option<TransportChoice>,
    #[command(flatten)]
    pub job: Job,
    /// Forces this algorithm on the collectives that have it
    #[arg(long, value_name = "NAME", value_parser = algorithm)]
    pub algorithm: Option<String>,
    /// Leaves the other ranks running when one fails, so that they can recover
    #[arg(long)]
    pub keep_going: bool,
    /// Fails a call that gets nowhere for this long [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<String>,
    /// Starts each line of output with its rank
    #[arg(long)]
    pub tag_output: bool,
    /// How long ranks get to end after a signal, and their children after them
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    pub grace: u32,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

#[derive(clap::Args, Clone)]
pub struct Job {
    /// The hosts and their slots, such as a:4,b:4
    #[arg(long, value_name = "LIST", conflicts_with = "hostfile")]
    hosts: Option<String>,
    /// A file with a line for each host: `a slots=4`, `a:4`, or `a` once for each slot
    #[arg(long, value_name = "FILE")]
    hostfile: Option<PathBuf>,
    /// Passes a variable to the ranks on all hosts, with its value here or with the one given
    #[arg(short = 'x', long = "env", value_name = "NAME[=VALUE]")]
    variables: Vec<OsString>,
    /// A file from `raben tune`, for selection to follow
    #[arg(long, value_name = "FILE")]
    pub tuning: Option<PathBuf>,
    #[command(flatten)]
    login: Login,
}

impl Job {
    /// Each host with its ranks.
    pub fn placement(&self, ranks: Option<usize>) -> Result<Vec<(String, std::ops::Range<usize>)>> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let hosts = match (&self.hosts, &self.hostfile) {
            (Some(list), _) => Hosts::from_list(list).context("cannot read --hosts")?,
            (_, Some(file)) => Hosts::from_file(file)?,
            _ => return Ok(vec![(String::new(), 0..ranks.unwrap_or_else(cores))]),
        };
        let size = ranks.unwrap_or(hosts.slots());
        ensure!(
            size <= MAX_RANKS,
            "the hosts have {size} slots, and a job has at most {MAX_RANKS} ranks: give -n"
        );
        Ok(hosts.place(size).map(|(host, ranks)| (host.into(), ranks)).collect())
    }
}

pub fn rank_count() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=MAX_RANKS as i64)
}

fn algorithm(name: &str) -> Result<String, raben::Error> {
    Settings::default().algorithm(name).map(|_| name.into())
}

fn seconds(text: &str) -> Result<String> {
    ensure!(!Duration::try_from_secs_f64(text.parse()?)?.is_zero(), "it must be above 0");
    Ok(text.into())
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(arguments: Arguments, reader: Option<Reader>) -> Result<ExitCode> {
    let placement = arguments.job.placement(arguments.ranks.map(|ranks| ranks as usize))?;
    let program = program(&arguments, placement.iter().map(|(_, ranks)| ranks.len()).sum())?;
    let is_here: Vec<_> =
        placement.iter().map(|(host, _)| host.is_empty() || hosts::is_local(host)).collect();

    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let (mut local, mut remote) =
        (Ranks::new().context("cannot start the job's guard")?, Remotes::new());
    let (surveyor, events) = tokio::sync::mpsc::unbounded_channel();
    let meeting = Meeting::open(program.size, surveyor).context("cannot open a rendezvous")?;
    let mut output = Output::start(arguments.tag_output, reader);
    for ((host, ranks), is_here) in placement.into_iter().zip(is_here) {
        if !is_here {
            remote.start(&arguments.job.login, &host, ranks, &program, &meeting, &mut output)?;
            continue;
        }
        for rank in ranks {
            let (stdin, stdout, stderr) =
                match local.start(&program, rank, meeting.address(), input::of_rank(rank)) {
                    Ok(pipes) => pipes,
                    Err(failure) => return Ok(fail(&failure)),
                };
            if let Some(pipe) = stdin {
                input::relay(pipe.into_owned_fd()?.into());
            }
            output.forward(rank, Stream::Out, stdout);
            output.forward(rank, Stream::Err, stderr);
        }
    }

    tokio::spawn(survey::serve(events, meeting.clone(), remote.orders.clone(), program.size));
    let (grace, ranks) = (program.grace, (&mut local, &mut remote));
    let failures = supervise(
        ranks,
        program.size,
        &mut signals,
        grace,
        arguments.keep_going,
        &meeting,
        &output,
    )
    .await?;
    let went_well = failures.is_empty() && !signals.interrupted;
    let rest = async {
        let lost = remote.finish().await;
        let last_words = async { tokio::join!(meeting.emptied(), output.ended()) };
        let is_late = program.await_stragglers(last_words, went_well).await;
        (is_late && !output.is_backed_up()).then(|| program.report_straggler());
        drop(local);
        (lost, output.finish().await)
    };
    let (lost, written) = tokio::select! {
        rest = rest => rest,
        // It may be that nobody is reading, so not even a report could be written.
        () = signals.give_up(grace) => {
            end_if_interrupted();
            std::process::exit(failures.first().map_or(1, |(_, first)| first.status.into()))
        }
    };

    // A rank that failed because another did can still be the first to exit.
    let has_failed = |culprit| failures.iter().any(|(rank, _)| *rank == culprit);
    let first =
        failures.iter().min_by_key(|(rank, _)| meeting.blamed_by(*rank).is_some_and(has_failed));
    let written = written.context("cannot write the ranks' output");
    let status = written.map_or_else(|error| crate::failure(&error), |()| ExitCode::SUCCESS);
    Ok(first.map(|(_, first)| first).or(lost.as_ref()).map_or(status, fail))
}

fn program(arguments: &Arguments, size: usize) -> Result<Program> {
    let inherited = |name: &str| Some((name.into(), std::env::var_os(name)?));
    let mut variables: Vec<(OsString, OsString)> =
        SHARED_SETTINGS.into_iter().filter_map(inherited).collect();
    for given in &arguments.job.variables {
        let mut parts =
            given.as_bytes().splitn(2, |&byte| byte == b'=').map(std::ffi::OsStr::from_bytes);
        let name = parts.next().filter(|name| !name.is_empty()).context("--env needs a name")?;
        let value = parts.next().map(OsString::from).or_else(|| std::env::var_os(name));
        variables.push((
            name.into(),
            value.with_context(|| format!("--env {}: it is not set here", name.display()))?,
        ));
    }
    let transport =
        arguments.transport.map(|name| (Settings::TRANSPORT_VARIABLE, name.to_string()));
    let algorithm = arguments.algorithm.clone().map(|name| (Settings::ALGORITHM_VARIABLE, name));
    let timeout = arguments.timeout.clone().map(|time| (Settings::TIMEOUT_VARIABLE, time));
    // Other hosts may not have the file.
    let is_replaced = |own: &String| {
        variables
            .iter()
            .any(|(name, value)| name == Settings::TUNING_VARIABLE && value != own.as_str())
    };
    let exported = variable(Settings::TUNING_VARIABLE).filter(|own| !is_replaced(own));
    let path = arguments.job.tuning.clone().or(exported.map(PathBuf::from));
    let tuning = path.map(|path| Tuning::text_of(&path)).transpose()?;
    variables.extend(
        transport
            .into_iter()
            .chain(tuning.map(|(text, _)| (Settings::TUNING_TEXT_VARIABLE, text)))
            .chain(algorithm)
            .chain(timeout)
            .map(|(name, value)| (name.into(), value.into())),
    );
    let grace = Duration::from_secs(arguments.grace.into());
    let is_searched = !arguments.command[0].as_bytes().contains(&b'/')
        && variables.iter().all(|(name, _)| name != "PATH");
    let path = std::env::var_os("PATH").filter(|_| is_searched);
    let mut places =
        path.iter().flat_map(std::env::split_paths).map(|it| it.join(&arguments.command[0]));
    let found = places.find(|place| place.is_file() && access(place, Access::EXEC_OK).is_ok());
    let found = found.map(std::path::absolute).transpose()?.map(OsString::from);
    Ok(Program { command: arguments.command.clone(), found, variables, size, grace })
}

fn fail(failure: &Failure) -> ExitCode {
    report(&failure.message);
    ExitCode::from(failure.status)
}
