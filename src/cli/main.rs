//! The `raben` command.

mod bench;
mod doctor;
mod explain;
mod model;
mod predict;
mod results;
mod run;
mod size;
mod tune;

use clap::{Parser, Subcommand};
use std::io::Write;
use std::process::ExitCode;

/// Launches ranks, and times collectives between them.
#[derive(Parser)]
#[command(version)]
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

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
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
    outcome.unwrap_or_else(|error| {
        report(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Unlike `print!`, does not panic, and takes a reader that has left for one that has had enough.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Unlike `eprintln!`, does not panic when nobody is listening.
fn report(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("raben: {message}\n").as_bytes());
}
