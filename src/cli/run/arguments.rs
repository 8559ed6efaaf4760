//! The launcher's flags, and the placement and the program that they stand for.

use super::hosts::Hosts;
use super::ranks::Program;
use super::remote::Login;
use anyhow::{Context, Result, ensure};
use raben::transport::MAX_RANKS;
use raben::transport::rendezvous::variable;
use raben::{Settings, TransportChoice, Tuning};
use rustix::fs::{Access, access};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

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
    #[arg(short = 'n', long, value_parser = rank_count)]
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

#[derive(clap::Args, Clone, Default)]
pub struct Job {
    /// The hosts and their slots, such as a:4,b:4
    #[arg(long, value_name = "LIST", conflicts_with = "hostfile")]
    hosts: Option<String>,
    /// A file with a line for each host: `a slots=4`, `a:4`, or `a` once for each slot
    #[arg(long, value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// Passes a variable to the ranks on all hosts, with its value here or with the one given
    #[arg(short = 'x', long = "env", value_name = "NAME[=VALUE]")]
    variables: Vec<OsString>,
    /// A file from `raben tune`, for selection to follow
    #[arg(long, value_name = "FILE")]
    pub tuning: Option<PathBuf>,
    #[command(flatten)]
    pub(super) login: Login,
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

pub fn rank_count(text: &str) -> Result<u32> {
    ensure!(text != "p", "write -n, and not -np");
    let count = text.parse().ok().filter(|count| (1..=MAX_RANKS as u32).contains(count));
    count.with_context(|| format!("expected a number from 1 to {MAX_RANKS}"))
}

fn algorithm(name: &str) -> Result<String, raben::Error> {
    Settings::default().algorithm(name).map(|_| name.into())
}

fn seconds(text: &str) -> Result<String> {
    ensure!(!Duration::try_from_secs_f64(text.parse()?)?.is_zero(), "it must be above 0");
    Ok(text.into())
}

impl Arguments {
    pub(super) fn program(&self, size: usize, spans_hosts: bool) -> Result<Program> {
        let (variables, name) = (self.variables()?, &self.command[0]);
        let is_searched =
            !name.as_bytes().contains(&b'/') && variables.iter().all(|(name, _)| name != "PATH");
        let path = std::env::var_os("PATH").filter(|_| is_searched);
        let mut places = path.iter().flat_map(std::env::split_paths).map(|it| it.join(name));
        let found = places.find(|place| place.is_file() && access(place, Access::EXEC_OK).is_ok());
        let found = found.map(std::path::absolute).transpose()?.map(OsString::from);
        let grace = Duration::from_secs(self.grace.into());
        Ok(Program { command: self.command.clone(), found, variables, size, spans_hosts, grace })
    }

    /// Those that all ranks get. Of two with one name, the later counts.
    fn variables(&self) -> Result<Vec<(OsString, OsString)>> {
        let inherited = |name: &str| Some((name.into(), std::env::var_os(name)?));
        let mut variables: Vec<(OsString, OsString)> =
            SHARED_SETTINGS.into_iter().filter_map(inherited).collect();
        for given in &self.job.variables {
            let mut parts = given.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            let name =
                parts.next().filter(|name| !name.is_empty()).context("--env needs a name")?;
            let value = parts.next().map(OsString::from).or_else(|| std::env::var_os(name));
            variables.push((
                name.into(),
                value.with_context(|| format!("--env {}: it is not set here", name.display()))?,
            ));
        }
        let transport = self.transport.map(|name| (Settings::TRANSPORT_VARIABLE, name.to_string()));
        let algorithm = self.algorithm.clone().map(|name| (Settings::ALGORITHM_VARIABLE, name));
        let timeout = self.timeout.clone().map(|time| (Settings::TIMEOUT_VARIABLE, time));
        // Other hosts may not have the file.
        let is_replaced = |own: &String| {
            variables
                .iter()
                .any(|(name, value)| name == Settings::TUNING_VARIABLE && value != own.as_str())
        };
        let exported = variable(Settings::TUNING_VARIABLE).filter(|own| !is_replaced(own));
        let path = self.job.tuning.clone().or(exported.map(PathBuf::from));
        let tuning = path.map(|path| Tuning::text_of(&path)).transpose()?;
        variables.extend(
            transport
                .into_iter()
                .chain(tuning.map(|(text, _)| (Settings::TUNING_TEXT_VARIABLE, text)))
                .chain(algorithm)
                .chain(timeout)
                .map(|(name, value)| (name.into(), value.into())),
        );
        Ok(variables)
    }
}
