//! The `raben` command.

mod bench;
mod run;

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
    #[command(hide = true)]
    Guard,
    #[command(hide = true)]
    Agent,
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(arguments) => run::run(arguments),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Guard => run::guard(),
        Command::Agent => run::agent(),
    };
    outcome.unwrap_or_else(|error| {
        report(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Unlike `eprintln!`, does not panic when nobody is listening.
fn report(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("raben: {message}\n").as_bytes());
}
