//! `raben predict`: the real schedules, on a model of a machine.

mod fit;

use crate::bench::{Jobs, Subject};
use crate::model;
use crate::results::{self, Host, Results, Row, Setting};
use crate::size::{Sizes, figure};
use anyhow::{Context, Result, ensure};
use fit::fit;
use raben::algorithms::{Collective, Machine, Plan, Planner, Rehearsal, Shape};
use raben::op::BuiltIn;
use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;

const MAX_RANKS: i64 = 1 << 16;
/// Up to this many ranks, every algorithm is run.
const FEW_RANKS: usize = 1024;
/// Above that, only those whose schedules name so many operands and receivers in all.
const BUDGET: usize = 24 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The collective, such as allreduce
    collective: String,
    /// The numbers of ranks, up to 65536
    #[arg(short = 'n', long, required = true, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS))]
    ranks: Vec<u32>,
    /// The algorithms: their names, auto, or all
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "all")]
    algorithm: Vec<String>,
    /// The bytes in the vector or in each block, such as 8,4K,1M or 8..64M
    #[arg(long, value_delimiter = ',', default_value = "8,4K,1M,64M")]
    sizes: Vec<Sizes>,
    #[command(flatten)]
    job: model::Job,
    /// Fits the model to a saved run or, with no file, to one that is made now
    #[arg(long, value_name = "FILE")]
    fit: Option<Option<PathBuf>>,
    /// Microseconds for a message within a host
    #[arg(long, value_name = "US", value_parser = positive)]
    latency: Option<f64>,
    /// GB/s from one rank to another on its host
    #[arg(long, value_name = "GB/S", value_parser = positive)]
    bandwidth: Option<f64>,
    /// GB/s at which a core reads or writes its own cache
    #[arg(long, value_name = "GB/S", value_parser = positive)]
    compute: Option<f64>,
    /// Microseconds for a message between hosts
    #[arg(long, value_name = "US", value_parser = positive)]
    link_latency: Option<f64>,
    /// GB/s of a host's link, each way
    #[arg(long, value_name = "GB/S", value_parser = positive)]
    link_bandwidth: Option<f64>,
    #[command(flatten)]
    output: results::Output,
}

pub fn predict(arguments: &Arguments) -> Result<ExitCode> {
    let (collective, job) = (model::collective(&arguments.collective)?, &arguments.job);
    let subject = Subject::Collective(collective);
    Subject::check_algorithms(&[subject], &arguments.algorithm)?;
    let inputs = arguments.fit.iter().flatten().cloned().chain(job.tuning_file());
    arguments.output.check(&Vec::from_iter(inputs))?;
    let (machine, origin) = arguments.machine()?;
    let sizes =
        if collective == Collective::Barrier { vec![0] } else { Sizes::all(&arguments.sizes) };

    let (mut results, mut left_out) =
        (Results::new(Host::here()), std::collections::BTreeSet::new());
    for &ranks in &arguments.ranks {
        let planner = job.planner(ranks as usize, usize::MAX)?;
        let setting = Setting::new(
            &planner,
            subject,
            job.element,
            collective.reduces().then_some(BuiltIn::Sum),
        );
        let machine = Machine { crowding: planner.machine().crowding, ..machine };
        let mut rehearsals = HashMap::new();
        for len in sizes.iter().map(|bytes| bytes.div_ceil(job.element_size())) {
            let mut times = HashMap::new();
            for name in subject.algorithms(&arguments.algorithm) {
                let chosen =
                    planner.select(&model::call(collective, len, job.element_size(), name)).0.name;
                let call = model::call(collective, len, job.element_size(), chosen);
                let time = times.entry(chosen).or_insert_with(|| {
                    let plan = model::plan(&planner, &call, 0).ok()?;
                    let rehearsal =
                        rehearsals.entry(chosen).or_insert_with(|| rehearse(&planner, &plan));
                    Some(rehearsal.as_ref()?.time(&machine, &plan, call.element_size))
                });
                let Some(nanos) = *time else {
                    left_out.insert(chosen);
                    continue;
                };
                let row = Row::new(
                    setting.clone(),
                    subject,
                    len * job.element_size(),
                    name,
                    nanos.max(1.0) / 1e3,
                );
                results.rows.push(Row { chosen: (name == "auto").then(|| chosen.into()), ..row });
            }
        }
    }
    let left_out = Vec::from_iter(left_out).join(", ");
    let reason = format!(
        "too many steps to follow above {FEW_RANKS} ranks, or blocks too many for a message"
    );
    ensure!(!results.rows.is_empty(), "{left_out}: {reason}");
    let note =
        if left_out.is_empty() { left_out } else { format!(" Left out for {reason}: {left_out}.") };
    results.predicted = Some(format!("{} {origin}{note}", describe(&machine)));
    arguments.output.write(&results).map(|()| ExitCode::SUCCESS)
}

impl Arguments {
    /// With where its figures come from.
    fn machine(&self) -> Result<(Machine, String)> {
        let mut machine = model::machine(self.job.transport()?)?;
        let origin = match &self.fit {
            None => "What the flags leave out is built in: --fit states the model's error.".into(),
            Some(Some(path)) => fit(&mut machine, &Results::read(path)?)?,
            Some(None) => {
                let jobs =
                    Jobs::here(Host::here().cores.clamp(2, 8) as u32, vec![self.job.transport()?]);
                let sweep = jobs.sweep(
                    vec![Subject::Collective(Collective::Allreduce)],
                    Sizes::all(&["8..4M".parse().expect("a range")]),
                );
                let (status, results) = jobs.measure(&sweep, || Ok(()))?;
                let whole = results.filter(|_| status == ExitCode::SUCCESS);
                fit(&mut machine, &whole.context("the bench has failed")?)?
            }
        };
        let Machine { network, link, core, .. } = &mut machine;
        for (given, network) in [
            ((self.latency, self.bandwidth), network),
            ((self.link_latency, self.link_bandwidth), link),
        ] {
            network.latency = given.0.map_or(network.latency, |micros| micros * 1e3);
            let scale = given
                .1
                .map_or(1.0, |rate| 1.0 / rate / (network.per_byte_sent + network.per_byte_taken));
            (network.per_byte_sent, network.per_byte_taken) =
                (network.per_byte_sent * scale, network.per_byte_taken * scale);
        }
        core.per_byte = self.compute.map_or(core.per_byte, f64::recip);
        Ok((machine, origin))
    }
}

/// `None` if the plan's algorithm would take too long to follow.
fn rehearse(planner: &Planner, plan: &Plan) -> Option<Rehearsal> {
    let (placement, algorithm) = (planner.placement(), plan.algorithm);
    let ranks = placement.ranks();
    let edges = |rank| algorithm.collective.has_neighbours().then(|| model::ring(rank, ranks));
    let weight = |rank| {
        let edges = edges(rank);
        let shape = Shape { neighbours: edges.as_ref(), ..Shape::new(placement, 1) };
        let schedule = algorithm.schedule(&shape, rank);
        let named = schedule.steps().map(|step| step.operands.len() + step.send.len());
        schedule.rounds.len() + named.sum::<usize>()
    };
    let typical = (1..=8).map(|eighth| weight((ranks - 1) * eighth / 9)).sum::<usize>() / 8;
    (ranks <= FEW_RANKS || typical * ranks <= BUDGET)
        .then(|| Rehearsal::new(algorithm, placement, edges))
}

fn describe(Machine { network, link, core, .. }: &Machine) -> String {
    let [near, far] = [network, link].map(|one| {
        format!(
            "{} µs and {} GB/s",
            figure(one.latency / 1e3),
            figure(1.0 / (one.per_byte_sent + one.per_byte_taken))
        )
    });
    format!(
        "The model has {near} within a host, {far} between hosts, and {} GB/s in a core.",
        figure(1.0 / core.per_byte)
    )
}

fn positive(text: &str) -> Result<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|number| (1e-6..1e9).contains(number))
        .context("expected a number from 0.000001 to under a billion")
}
