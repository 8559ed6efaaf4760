//! `raben tune`: times the algorithms, and writes down which to take.

use crate::bench::{Jobs, Subject};
use crate::files;
use crate::results::{Chart, Results};
use crate::size::Sizes;
use anyhow::{Result, ensure};
use raben::Tuning;
use raben::algorithms::{Algorithm, Order, Rule};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// The collectives to tune [default: all that have a choice of algorithm]
    #[arg(
        value_delimiter = ',',
        value_name = "COLLECTIVE",
        default_value = "all",
        hide_default_value = true
    )]
    collectives: Vec<String>,
    /// The sizes to time. Choices change where the lines between them cross
    #[arg(long, value_delimiter = ',', default_value = "8,128,1K,4K,16K,64K,256K,1M,4M")]
    sizes: Vec<Sizes>,
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = "raben-tuning.toml")]
    output: PathBuf,
    #[command(flatten)]
    jobs: Jobs,
}

pub fn tune(arguments: &Arguments) -> Result<ExitCode> {
    let (mut subjects, path) = (Subject::named(&arguments.collectives)?, &arguments.output);
    subjects
        .retain(|subject| subject.collective().is_some_and(|one| Algorithm::of(one).count() > 1));
    ensure!(!subjects.is_empty(), "there is no choice of algorithm to tune");
    let sweep = arguments.jobs.sweep(subjects, Sizes::all(&arguments.sizes));
    let (status, results) = arguments.jobs.measure(&sweep, || files::check_writable(path))?;
    if let Some(results) = results.filter(|_| status == ExitCode::SUCCESS) {
        files::write(path, &text(results)?)?;
        crate::print(&format!(
            "Wrote {0}. Use it with `raben run --tuning {0}`, or set RABEN_TUNING to its path.\n",
            path.display()
        ))?;
    }
    Ok(status)
}

fn text(mut results: Results) -> Result<String> {
    // An algorithm that reorders operands would change results, however fast it is.
    results.rows.retain(|row| {
        let algorithm = crate::model::collective(&row.setting.collective)
            .ok()
            .and_then(|one| Algorithm::find(one, &row.algorithm));
        algorithm.is_some_and(|algorithm| algorithm.order == Order::Tree)
    });
    let processor = results.machine.processor.replace(char::is_control, " ");
    let mut text = format!(
        "# From `raben tune` on {processor}. Each choice holds from so many bytes on.\nversion = {}\n",
        Tuning::VERSION
    );
    for chart in Chart::all(&results.rows) {
        let Some(setting) = chart.at(chart.sizes[0]).flatten().next().map(|row| &row.setting)
        else {
            continue;
        };
        let choices = chart.leaders().into_iter().map(|(from, name)| (from.ceil() as usize, name));
        text += &format!(
            "\n{}",
            Rule::new(
                &setting.collective,
                (setting.ranks, setting.hosts, setting.transport == "shm"),
                choices
            )?
        );
    }
    ensure!(
        text.len() as u64 <= Tuning::MAX_BYTES,
        "the file would have more than 120 KiB: tune fewer rank counts at a time"
    );
    Ok(text)
}
