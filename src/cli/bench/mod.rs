//! `raben bench`: starts ranks that time one collective, and prints a table.

mod measure;
mod size;

use crate::run;
use anyhow::{Result, bail};
use measure::Case;
use raben::Communicator;
use raben::algorithms::{self, Algorithm};
use size::Size;
use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to time
    collective: Collective,
    #[command(flatten)]
    job: run::Job,
    /// The algorithm: its name, auto, or all to compare them
    #[arg(long, value_name = "NAME", default_value = "auto")]
    algorithm: String,
    /// The vectors' sizes in bytes, such as 8,4K,1M
    #[arg(long, value_delimiter = ',', default_value = "8,256,4K,64K,1M,16M")]
    sizes: Vec<Size>,
    /// This process is one of the ranks.
    #[arg(long, hide = true)]
    as_rank: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Collective {
    Allreduce,
    Reduce,
}

pub fn bench(arguments: &Arguments) -> Result<ExitCode> {
    let algorithms = algorithms(arguments)?;
    if arguments.as_rank {
        return time_all(arguments, &algorithms).map(|()| ExitCode::SUCCESS);
    }
    size::check_memory(&arguments.sizes, arguments.job.size())?;
    let mut command = vec![std::env::current_exe()?.into()];
    command.extend(std::env::args_os().skip(1).chain(["--as-rank".into()]));
    run::run(run::Arguments {
        job: arguments.job,
        algorithm: None,
        tag_output: false,
        grace: 1,
        command,
    })
}

fn algorithms(arguments: &Arguments) -> Result<Vec<&'static str>> {
    let collective = match arguments.collective {
        Collective::Allreduce => algorithms::Collective::Allreduce,
        Collective::Reduce => algorithms::Collective::Reduce,
    };
    let mut names = vec!["auto"];
    names.extend(Algorithm::of(collective).map(|algorithm| algorithm.name));
    match (arguments.algorithm.as_str(), names.iter().find(|name| **name == arguments.algorithm)) {
        ("all", _) => Ok(names),
        (_, Some(name)) => Ok(vec![name]),
        (unknown, None) => {
            bail!(
                "`{unknown}` is not an algorithm of {collective}: expected all, {}",
                names.join(", ")
            )
        }
    }
}

fn time_all(arguments: &Arguments, algorithms: &[&str]) -> Result<()> {
    let mut world = Communicator::from_env()?;
    let (ranks, prints) = (world.size(), world.rank() == 0);
    let print = |first: &str, cells: &mut dyn Iterator<Item = String>| {
        let cells =
            cells.zip(algorithms).map(|(cell, name)| format!("  {cell:>0$}", name.len().max(10)));
        let row = format!("{first:>10}{}", cells.collect::<String>());
        if prints { writeln!(std::io::stdout(), "{row}") } else { Ok(()) }
    };

    let title =
        format!("f32 Sum on {ranks} ranks: median microseconds a call, every result checked");
    print(&title, &mut std::iter::empty())?;
    print("bytes", &mut algorithms.iter().map(|name| name.to_string()))?;
    for size in &arguments.sizes {
        let mut case = Case::new(&mut world, arguments.collective, size.elements());
        let medians = case.medians(algorithms)?;
        let mut cells = medians.iter().map(|seconds| format!("{:.2}", seconds * 1e6));
        print(&(size.elements() * size_of::<f32>()).to_string(), &mut cells)?;
    }
    Ok(world.close()?)
}
