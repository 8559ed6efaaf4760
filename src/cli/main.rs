//! The `raben` command.

pub(crate) mod bench;
mod doctor;
mod explain;
pub(crate) mod files;
pub(crate) mod model;
mod predict;
pub(crate) mod results;
pub(crate) mod run;
pub(crate) mod size;
mod tune;

use anyhow::Context;
use clap::{Parser, Subcommand};
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Launches ranks, and times collectives between them.
#[derive(Parser)]
#[command(name = "raben", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a program as the ranks of one job
    Run(run::Arguments),
    /// Times a collective, and checks every result
    Bench(bench::Arguments),
    /// Shows a saved run again, or compares two
    Report(results::Arguments),
    /// Says which algorithm a call gets and why, and shows its schedule
    Explain(explain::Arguments),
    /// Predicts times at any scale, from the real schedules and a model of the machine
    Predict(predict::Arguments),
    /// Times the algorithms, and writes a file that makes selection take the fastest
    Tune(tune::Arguments),
    /// Describes this machine, and tests raben on it
    Doctor,
    #[command(hide = true)]
    Sweep { plan: String },
    #[command(hide = true)]
    Guard,
    #[command(hide = true)]
    Agent,
}

static OWN_PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
/// Whether a rank has left a line unfinished where standard error goes.
pub(crate) static IS_WITHIN_A_LINE: AtomicBool = AtomicBool::new(false);

fn main() -> ExitCode {
    command(None, std::env::args_os().collect())
}

/// The Python package calls this too, with the path of its script.
pub(crate) fn command(path: Option<PathBuf>, arguments: Vec<OsString>) -> ExitCode {
    OWN_PATH.get_or_init(|| path);
    run::heed_signals();
    let outcome = match Cli::parse_from(arguments).command {
        Command::Run(arguments) => run::run(arguments, None),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Report(arguments) => results::report(&arguments),
        Command::Explain(arguments) => explain::explain(&arguments),
        Command::Predict(arguments) => predict::predict(&arguments),
        Command::Tune(arguments) => tune::tune(&arguments),
        Command::Doctor => doctor::doctor(),
        Command::Sweep { plan } => bench::as_rank(&plan),
        Command::Guard => run::guard(),
        Command::Agent => run::agent(),
    };
    let status = outcome.unwrap_or_else(|error| failure(&error));
    if status != ExitCode::SUCCESS {
        run::end_if_interrupted();
    }
    status
}

pub(crate) fn failure(error: &anyhow::Error) -> ExitCode {
    report(format_args!("{error:#}"));
    ExitCode::FAILURE
}

/// What starts this command again.
pub(crate) fn own_path() -> std::io::Result<PathBuf> {
    OWN_PATH.get().cloned().flatten().map_or_else(std::env::current_exe, Ok)
}

/// Unlike `print!`, does not panic, and takes a reader that has left for one that has had enough.
pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(()),
    }
}

/// Unlike `eprintln!`, does not panic when nobody is listening.
pub(crate) fn report(message: impl std::fmt::Display) {
    let start = if IS_WITHIN_A_LINE.swap(false, Relaxed) { "\n" } else { "" };
    let _ = std::io::stderr().write_all(format!("{start}raben: {message}\n").as_bytes());
}
