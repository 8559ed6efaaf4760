//! A job that need not exist, for `explain` and `predict`.

use crate::bench::Subject;
use anyhow::{Context, Result};
use raben::algorithms::{Call, Collective, Machine, Neighbours, Placement, Plan, Planner, Refusal};
use raben::op::{Reduction, Type};
use raben::transport::rendezvous::variable;
use raben::{Settings, TransportChoice, Tuning};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Job {
    /// The ranks on each host [default: all on one]
    #[arg(long, value_name = "RANKS", value_parser = clap::value_parser!(u32).range(1..))]
    pub per_host: Option<u32>,
    /// The cores of each host [default: in explain this host's, and in predict one for each rank]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub cores: Option<u32>,
    /// What carries messages within a host: shm or tcp [default: RABEN_TRANSPORT, or shm]
    #[arg(long, value_name = "NAME")]
    transport: Option<TransportChoice>,
    /// The element type
    #[arg(long = "type", value_name = "NAME", default_value = "f32")]
    pub element: Type,
    /// A file from `raben tune`, for selection to follow
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
}

impl Job {
    /// What raben would select by, on hosts like this one that have `cores` unless the flags say.
    pub fn planner(&self, ranks: usize, cores: usize) -> Result<Planner> {
        let per_host = self.per_host.map_or(ranks, |each| ranks.min(each as usize));
        let tuning = self.tuning_file().map(Tuning::read).transpose()?.unwrap_or_default();
        let cores = self.cores.map_or(cores, |cores| cores as usize);
        Ok(planner(machine(self.transport()?)?, ranks, per_host, cores).tuned(tuning.rules()))
    }

    pub fn tuning_file(&self) -> Option<PathBuf> {
        self.tuning.clone().or(variable(Settings::TUNING_VARIABLE).map(PathBuf::from))
    }

    pub fn transport(&self) -> Result<TransportChoice> {
        let set = || variable(Settings::TRANSPORT_VARIABLE).unwrap_or("shm".into()).parse();
        Ok(self.transport.map_or_else(set, Ok)?)
    }

    pub fn element_size(&self) -> usize {
        Reduction::moving(self.element).element_size()
    }
}

/// The facts that a job on this host would have.
pub fn machine(transport: TransportChoice) -> Result<Machine> {
    Ok(Settings::default()
        .transport(transport)
        .threads(1, |world| Ok(*world.planner().machine()))?[0])
}

pub fn planner(machine: Machine, ranks: usize, per_host: usize, cores: usize) -> Planner {
    let hosts: Vec<_> = (0..ranks).map(|rank| rank / per_host).collect();
    Planner::new(
        Placement::of_hosts(&hosts),
        Machine { crowding: per_host.div_ceil(cores.max(1)), ..machine },
    )
}

pub fn collective(name: &str) -> Result<Collective> {
    name.parse::<Subject>()?
        .collective()
        .context("sendrecv is not a collective, and has no schedule")
}

pub fn call(collective: Collective, len: usize, element_size: usize, algorithm: &str) -> Call<'_> {
    let len = if collective == Collective::Barrier { 0 } else { len };
    Call {
        collective,
        len,
        element_size,
        root: 0,
        commutes: true,
        is_exact: false,
        algorithm: Some(algorithm),
        neighbours: None,
    }
}

/// Neighbours are those on a ring.
pub fn plan(planner: &Planner, call: &Call, rank: usize) -> Result<Plan, Refusal> {
    let edges = call.collective.has_neighbours().then(|| ring(rank, planner.placement().ranks()));
    planner.plan(&Call { neighbours: edges.as_ref(), ..*call }, rank)
}

pub fn ring(rank: usize, ranks: usize) -> Neighbours {
    let sources = vec![Some((rank + ranks - 1) % ranks), Some((rank + 1) % ranks)];
    Neighbours { destinations: sources.clone(), sources, mirrored: true, degree: 2, parallel: 2 }
}
