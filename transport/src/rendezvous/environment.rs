//! Works out from a process's variables which launcher started it, and how its ranks can meet.

use super::launcher::{self, Client};
use super::pmi::Pmi;
use super::star::{Star, Venue};
use super::{Rendezvous, Seat};
use crate::error::{Error, unmet};
use crate::{MAX_RANKS, Options};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

const ADDRESS: &str = "RABEN_ADDRESS";
const FILE: &str = "RABEN_FILE";
const SECRET: &str = "RABEN_SECRET";
const SHORTEST_SECRET: usize = 16;

/// The variables of each launcher's rank and size. Launchers nest, and the inner ones come first.
const LAUNCHERS: [(Launcher, &str, &str); 5] = [
    (Launcher::Raben, launcher::RANK_VARIABLE, launcher::SIZE_VARIABLE),
    (Launcher::Torch, "RANK", "WORLD_SIZE"),
    (Launcher::OpenMpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    (Launcher::Pmi, "PMI_RANK", "PMI_SIZE"),
    (Launcher::Slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

#[derive(Clone, Copy, PartialEq)]
enum Launcher {
    Raben,
    Torch,
    OpenMpi,
    Pmi,
    Slurm,
}

/// The rendezvous of the job that a process is part of.
pub enum Found {
    /// That of `raben run`, which also wants to hear of failures.
    Launcher(Client),
    /// Any other. A process that runs alone has one to itself.
    Other(Box<dyn Rendezvous>),
}

/// Finds this process's job. Ranks wait up to `timeout` for each other, except under `raben run`,
/// which knows whether they are still alive.
pub fn find(options: &Options, timeout: Duration) -> Result<Found, Error> {
    crate::process::stand_in_for_closed_streams();
    let Some((launcher, rank, size)) = started_by() else {
        if let Some(name) = [ADDRESS, FILE, "PMI_PORT", "PMIX_RANK", "WORLD_SIZE"]
            .into_iter()
            .find(|name| variable(name).is_some_and(|value| value != "1" || *name != "WORLD_SIZE"))
        {
            return Err(unmet(format!(
                "{name} shows a job, but not its shape: set RABEN_RANK and RABEN_SIZE"
            )));
        }
        return Ok(Found::Other(Box::new(Seat::table(1).remove(0))));
    };
    let size = number(size, 1..=MAX_RANKS)?;
    let rank = number(rank, 0..=size - 1)?;

    if let Some(name) = variable(launcher::ADDRESS_VARIABLE).filter(|_| launcher == Launcher::Raben)
    {
        return Client::connect(&name, rank, size).map(Found::Launcher);
    }
    let venue = match chosen_venue(options, launcher)? {
        _ if size == 1 => return Ok(Found::Other(Box::new(Seat::table(1).remove(0)))),
        Some(venue) => venue,
        None if launcher == Launcher::Pmi && variable("PMI_FD").is_some() => {
            let descriptor = number("PMI_FD", 0..=i32::MAX as usize)? as i32;
            return Ok(Found::Other(Box::new(Pmi::connect(descriptor, rank, size, timeout)?)));
        }
        None => launchers_venue(launcher, size)?,
    };
    Ok(Found::Other(Box::new(Star::meet(&venue, rank, size, timeout)?)))
}

/// The launcher whose variables this process has, if any.
pub fn launcher_name() -> Option<&'static str> {
    started_by().map(|(launcher, ..)| match launcher {
        Launcher::Raben if variable(launcher::ADDRESS_VARIABLE).is_some() => "raben run",
        Launcher::Raben => "RABEN_RANK and RABEN_SIZE",
        Launcher::Torch => "torchrun",
        Launcher::OpenMpi => "Open MPI's mpirun",
        Launcher::Pmi => "PMI (Hydra, or srun --mpi=pmi2)",
        Launcher::Slurm => "srun",
    })
}

fn started_by() -> Option<(Launcher, &'static str, &'static str)> {
    let is_torchrun = variable("TORCHELASTIC_RUN_ID").is_some();
    let mut present = LAUNCHERS.into_iter().filter(|&(launcher, rank, size)| match launcher {
        // `raben run` removes the mark of a torchrun that is outside it.
        Launcher::Raben if is_torchrun && variable(launcher::ADDRESS_VARIABLE).is_some() => false,
        // Batch scripts export one of these for ranks that another launcher will start.
        Launcher::Torch => variable(rank).and(variable(size)).is_some(),
        // A batch script itself has a rank, and no step.
        Launcher::Slurm => variable(size).is_some(),
        _ => variable(rank).or(variable(size)).is_some(),
    });
    let first = present.next()?;
    // A lone pod has these too, and must not make worlds of one from the ranks that it starts.
    let is_ambient = first.0 == Launcher::Torch && !is_torchrun && variable(first.2)? == "1";
    present.next().filter(|_| is_ambient).or(Some(first))
}

/// A variable may have been exported to several jobs at once, whose ranks must not mix.
fn chosen_venue(options: &Options, launcher: Launcher) -> Result<Option<Venue>, Error> {
    let job = job_of(launcher);
    match (variable(ADDRESS), variable(FILE)) {
        (Some(_), Some(_)) => Err(unmet(format!("set {ADDRESS} or {FILE}, and not both"))),
        (Some(address), None) => at_address(address, &job).map(Some),
        (None, Some(path)) => {
            Ok(Some(Venue::File((path + &job).into(), secret()?, options.clone())))
        }
        (None, None) => Ok(None),
    }
}

/// What the launcher calls the job on all hosts, as a suffix for a name. It may be empty.
fn job_of(launcher: Launcher) -> String {
    let names: &[_] = match launcher {
        Launcher::OpenMpi => &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"],
        Launcher::Slurm => &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        _ => &[],
    };
    let parts = names.iter().filter_map(|name| variable(name));
    parts.map(|part| format!(".{}", part.replace('/', "-"))).collect()
}

fn launchers_venue(launcher: Launcher, size: usize) -> Result<Venue, Error> {
    let all_here = |name| variable(name) == Some(size.to_string());
    let named = |names: &[&str]| {
        names.iter().map(|name| variable(name).unwrap_or_default()).collect::<Vec<_>>().join(" ")
    };
    let job = match launcher {
        Launcher::OpenMpi if all_here("OMPI_COMM_WORLD_LOCAL_SIZE") => job_of(launcher),
        Launcher::Slurm if variable("SLURM_STEP_NUM_NODES").as_deref() == Some("1") => {
            job_of(launcher)
        }
        Launcher::Torch if all_here("LOCAL_WORLD_SIZE") => {
            named(&["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT"])
        }
        Launcher::Torch if variable("MASTER_ADDR").is_some() => {
            // PyTorch's own store has the port itself.
            let (host, port) = (named(&["MASTER_ADDR"]), number("MASTER_PORT", 1..=65534)? + 1);
            let host = if host.contains(':') {
                format!("[{}]", host.trim_matches(['[', ']']))
            } else {
                host
            };
            return at_address(format!("{host}:{port}"), "");
        }
        _ => String::new(),
    };
    if job.trim().is_empty() {
        return Err(unmet(format!(
            "this job's {size} ranks need a place to meet: set {FILE} to a new path that all hosts \
             share, or {ADDRESS} to rank 0's host:port and {SECRET} to a secret of the job's"
        )));
    }
    Ok(Venue::Local(job.trim().into()))
}

fn at_address(address: String, job: &str) -> Result<Venue, Error> {
    let parts =
        address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok_and(|port| port > 0));
    let (host, _) = parts.ok_or_else(|| {
        unmet(format!("`{address}` is not a valid {ADDRESS}: expected host:port"))
    })?;
    let is_loopback = host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match secret()? {
        Some(secret) if !is_loopback => Ok(Venue::Address(address, secret + job)),
        _ if is_loopback => Ok(Venue::Local(address + job)),
        _ => Err(unmet(format!(
            "to meet at `{address}`, set {SECRET} on every rank to the same {SHORTEST_SECRET} or more random characters"
        ))),
    }
}

fn secret() -> Result<Option<String>, Error> {
    match variable(SECRET) {
        Some(secret) if secret.len() < SHORTEST_SECRET => {
            Err(unmet(format!("{SECRET} must have {SHORTEST_SECRET} characters or more")))
        }
        secret => Ok(secret),
    }
}

/// A variable's value without the space round it. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned())
        .filter(|value| !value.is_empty())
}

fn number(name: &str, range: RangeInclusive<usize>) -> Result<usize, Error> {
    let expected = format!("a number from {} to {}", range.start(), range.end());
    let text =
        variable(name).ok_or_else(|| unmet(format!("{name} is not set: expected {expected}")))?;
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| unmet(format!("`{text}` is not a valid {name}: expected {expected}")))
}
