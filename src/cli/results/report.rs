//! `raben report`: shows a saved run again, or compares two.

use super::{Output, Results};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// A run, from --save or --format json
    file: PathBuf,
    /// A later run, to compare with it
    later: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn report(arguments: &Arguments) -> Result<ExitCode> {
    let (first, output) = (Results::read(&arguments.file)?, &arguments.output);
    output.check(&Vec::from_iter(arguments.later.iter().chain([&arguments.file]).cloned()))?;
    let name = |path: &PathBuf| path.display().to_string();
    match &arguments.later {
        Some(later) => output
            .compare(&[(name(&arguments.file), &first), (name(later), &Results::read(later)?)])?,
        None => output.write(&first)?,
    }
    Ok(ExitCode::SUCCESS)
}
