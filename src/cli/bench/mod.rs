//! `raben bench`: starts ranks that time collectives, and shows what they find.

mod form;
mod jobs;
mod measure;
mod memory;
mod subject;
mod sweep;
mod values;
mod workload;

pub use form::Form;
pub use jobs::{Jobs, as_rank};
pub use subject::Subject;
pub use sweep::Sweep;

use crate::results;
use crate::size::Sizes;
use anyhow::{Result, bail};
use clap::ValueEnum;
use memory::Memory;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to time: a collective such as allreduce or reduce-scatter, several, or all
    #[arg(value_delimiter = ',', required = true, value_name = "COLLECTIVE")]
    collectives: Vec<String>,
    /// The algorithms: their names, auto, or all to compare them
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "auto")]
    algorithm: Vec<String>,
    /// The bytes in the vector or in the longest block, such as 8,4K,1M or 8..64M
    #[arg(long, value_delimiter = ',', default_value = "8,256,4K,64K,1M,16M")]
    sizes: Vec<Sizes>,
    /// The element types, such as u8, i32, bf16 or f64
    #[arg(long = "type", value_name = "NAME", value_delimiter = ',', default_value = "f32")]
    types: Vec<String>,
    /// The operators, such as sum, max, mean or min-loc
    #[arg(
        long = "op",
        alias = "operator",
        value_name = "NAME",
        value_delimiter = ',',
        default_value = "sum"
    )]
    operators: Vec<String>,
    /// The call forms: blocking, started, scoped, planned, awaited, or all
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "blocking")]
    form: Vec<String>,
    /// Where the buffers are
    #[arg(long, value_enum, default_value = "host")]
    memory: Memory,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    output: results::Output,
}

pub fn bench(arguments: &Arguments) -> Result<ExitCode> {
    let subjects = Subject::named(&arguments.collectives)?;
    Subject::check_algorithms(&subjects, &arguments.algorithm)?;
    let sweep = Sweep {
        types: arguments.types.clone(),
        operators: arguments.operators.clone(),
        algorithms: arguments.algorithm.clone(),
        forms: forms(&arguments.form)?,
        memory: arguments.memory,
        ..arguments.jobs.sweep(subjects, Sizes::all(&arguments.sizes))
    };
    arguments.memory.timer()?;
    let output = &arguments.output;
    let (status, results) =
        arguments.jobs.measure(&sweep, || output.check(&arguments.jobs.files()))?;
    match results.filter(|results| !results.rows.is_empty()) {
        Some(results) if status == ExitCode::SUCCESS => output.write(&results)?,
        Some(results) => output.sparing_files().write(&results)?,
        None => {}
    }
    Ok(status)
}

fn forms(names: &[String]) -> Result<Vec<Form>> {
    if names == ["all"] {
        return Ok(Form::value_variants().into());
    }
    let form = |name: &String| {
        Form::from_str(name, true).or_else(|_| {
            let all: Vec<_> = Form::value_variants().iter().map(name_of).collect();
            bail!("`{name}` is not a call form: expected all, {}", all.join(", "))
        })
    };
    names.iter().map(form).collect()
}

fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}
