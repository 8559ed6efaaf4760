//! `raben tune`: times the algorithms, and writes down which to take.

use crate::bench::{Jobs, Subject};
use crate::files;
use crate::results::{Chart, Results};
use crate::size::Sizes;
use anyhow::{Context, Result, ensure};
use raben::Tuning;
use raben::algorithms::{Algorithm, Order, Rule};
use std::path::{Path, PathBuf};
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
    /// The file to write. It keeps its rules for other collectives and ranks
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
    let prepare = || files::check([path], &[]).and_then(|()| earlier_rules(path).map(drop));
    let (status, results) = arguments.jobs.measure(&sweep, prepare)?;
    if let Some(results) = results.filter(|_| status == ExitCode::SUCCESS) {
        files::write(path, &text(results, earlier_rules(path)?)?)?;
        if files::plain_file(path).is_some() {
            crate::print(&format!(
                "Wrote {0}. Use it with `raben run --tuning {0}`, or set RABEN_TUNING to its path.\n",
                shell_words::quote(&path.to_string_lossy())
            ))?;
        }
    }
    Ok(status)
}

/// Those that the file has already. It is an error if it has anything else.
fn earlier_rules(path: &Path) -> Result<Vec<Rule>> {
    if files::plain_file(path).is_none() || !path.metadata().is_ok_and(|it| it.len() > 0) {
        return Ok(Vec::new());
    }
    Ok(Tuning::read(path).context("will not write over what is there")?.rules().into())
}

fn text(mut results: Results, mut rules: Vec<Rule>) -> Result<String> {
    // An algorithm that reorders operands would change results, however fast it is.
    results.rows.retain(|row| {
        let algorithm = crate::model::collective(&row.setting.collective)
            .ok()
            .and_then(|one| Algorithm::find(one, &row.algorithm));
        algorithm.is_some_and(|algorithm| algorithm.order == Order::Tree)
    });
    for chart in Chart::all(&results.rows) {
        let Some(setting) = chart.at(chart.sizes[0]).flatten().next().map(|row| &row.setting)
        else {
            continue;
        };
        let choices = chart.leaders().into_iter().map(|(from, name)| (from.ceil() as usize, name));
        let shape = (setting.ranks, setting.hosts, setting.transport == "shm");
        let rule = Rule::new(&setting.collective, shape, choices)?;
        rules.retain(|earlier| !earlier.is_for_the_calls_of(&rule));
        rules.push(rule);
    }
    let processor = results.machine.processor.replace(char::is_control, " ");
    let heading = format!(
        "# From `raben tune`, last on {processor}. Each choice holds from so many bytes on.\nversion = {}\n",
        Tuning::VERSION
    );
    let text = rules.iter().fold(heading, |text, rule| text + &format!("\n{rule}"));
    ensure!(
        text.len() as u64 <= Tuning::MAX_BYTES,
        "the file would have more than 120 KiB: tune fewer rank counts for one file"
    );
    Ok(text)
}
