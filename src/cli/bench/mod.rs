//! `raben bench`: starts ranks that time one collective, and prints a table.

mod collective;
mod form;
mod measure;
mod size;
mod workload;

use crate::run;
use anyhow::{Result, bail};
use clap::ValueEnum;
use collective::Collective;
use form::{Form, Holder};
use measure::{Case, Variant};
use raben::Communicator;
use raben::algorithms::Algorithm;
use raben::call::Call;
use size::Size;
use std::io::Write;
use std::process::ExitCode;
use workload::Workload;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to time
    collective: Collective,
    #[command(flatten)]
    job: run::Job,
    /// The algorithm: its name, auto, or all to compare them
    #[arg(long, value_name = "NAME", default_value = "auto")]
    algorithm: String,
    /// The call forms: blocking, started, scoped, planned, awaited, or all
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "blocking")]
    form: Vec<String>,
    /// The bytes in the vector or in the longest block, such as 8,4K,1M
    #[arg(long, value_delimiter = ',', default_value = "8,256,4K,64K,1M,16M")]
    sizes: Vec<Size>,
    /// This process is one of the ranks.
    #[arg(long, hide = true)]
    as_rank: bool,
}

pub fn bench(arguments: &Arguments) -> Result<ExitCode> {
    let (algorithms, forms) = (algorithms(arguments)?, forms(&arguments.form)?);
    if arguments.as_rank {
        return time_all(arguments, &algorithms, &forms).map(|()| ExitCode::SUCCESS);
    }
    let shares = arguments.job.placement()?.into_iter().map(|(_, ranks)| ranks.len());
    let (ranks, most) = shares.fold((0, 0), |(all, most), share| (all + share, share.max(most)));
    size::check_memory(&arguments.sizes, most, arguments.collective.blocks(ranks))?;
    let mut command = vec![std::env::current_exe()?.into()];
    command.extend(std::env::args_os().skip(1).chain(["--as-rank".into()]));
    run::run(run::Arguments {
        job: arguments.job.clone(),
        algorithm: None,
        keep_going: false,
        timeout: None,
        tag_output: false,
        grace: 1,
        command,
    })
}

fn algorithms(arguments: &Arguments) -> Result<Vec<&'static str>> {
    let (collective, mut names) = (name_of(&arguments.collective), vec!["auto"]);
    let registered = arguments.collective.registered().into_iter().flat_map(Algorithm::of);
    names.extend(registered.map(|algorithm| algorithm.name));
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

fn time_all(arguments: &Arguments, algorithms: &[&'static str], forms: &[Form]) -> Result<()> {
    let mut world = Communicator::from_env()?;
    let (rank, ranks) = (world.rank(), world.size());
    let with_forms = |&algorithm| forms.iter().map(move |&form| Variant { algorithm, form });
    let variants: Vec<_> = algorithms.iter().flat_map(with_forms).collect();
    let heading = |variant: &Variant| match (algorithms, forms) {
        (_, [Form::Blocking]) => variant.algorithm.into(),
        ([_], _) => name_of(&variant.form),
        _ => format!("{}/{}", variant.algorithm, name_of(&variant.form)),
    };
    let with_overlap = forms != [Form::Blocking];
    let headings: Vec<_> =
        variants.iter().map(heading).chain(with_overlap.then(|| "overlap".into())).collect();
    let print = |first: &str, cells: &[String]| {
        let cells = cells
            .iter()
            .zip(&headings)
            .map(|(cell, name)| format!("  {cell:>0$}", name.len().max(10)));
        let row = format!("{first:>10}{}", cells.collect::<String>());
        if rank == 0 { writeln!(std::io::stdout(), "{row}") } else { Ok(()) }
    };

    print(
        &format!(
            "f32 {} on {ranks} ranks: median microseconds a call, every result checked",
            name_of(&arguments.collective)
        ),
        &[],
    )?;
    print("bytes", &headings)?;
    let sizes = if arguments.collective == Collective::Barrier {
        &[Size::ZERO]
    } else {
        &arguments.sizes[..]
    };
    for size in sizes {
        let workload = Workload::new(arguments.collective, size.elements(), rank, ranks);
        let cells = arguments.collective.time(Row {
            world: &mut world,
            workload,
            variants: &variants,
            with_overlap,
        })?;
        print(&(size.elements() * size_of::<f32>()).to_string(), &cells)?;
    }
    Ok(world.close()?)
}

struct Row<'a> {
    world: &'a mut Communicator,
    workload: Workload,
    variants: &'a [Variant],
    with_overlap: bool,
}

impl Row<'_> {
    fn cells<C: Call<Buffers: Holder> + 'static>(
        self,
        make: &dyn Fn(usize) -> C,
    ) -> Result<Vec<String>> {
        let mut case = Case { world: self.world, workload: self.workload, make };
        let medians = case.medians(self.variants)?;
        let mut cells: Vec<_> =
            medians.iter().map(|seconds| format!("{:.2}", seconds * 1e6)).collect();
        if self.with_overlap {
            cells.push(format!(
                "{:.0}%",
                100.0 * case.overlap(self.variants[0].algorithm, medians[0])?
            ));
        }
        Ok(cells)
    }
}
