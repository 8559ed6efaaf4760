//! Ranks that meet with no `raben run`, by their variables. Each test starts copies of itself.

use crate::common::job::Ended;
use raben::Communicator;
use raben::op::Sum;
use raben::transport::rendezvous::unique_name;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// In a copy of the test, joins the job and exits.
fn as_rank() {
    if std::env::var_os("AS_RANK").is_some() {
        let mut total = [1];
        let outcome =
            Communicator::from_env().and_then(|mut world| world.allreduce(&mut total, Sum));
        println!(
            "{}",
            outcome
                .map_or_else(|error| format!("error: {error}"), |()| format!("total {}", total[0]))
        );
        std::process::exit(0);
    }
}

fn start(variables: &str) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
        .env_clear()
        .env("AS_RANK", "1");
    command.envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn outputs(ranks: impl IntoIterator<Item = String>) -> Vec<String> {
    let start_late = |variables: String| {
        std::thread::sleep(Duration::from_millis(10));
        start(&variables)
    };
    let ranks: Vec<_> = ranks.into_iter().map(start_late).collect();
    ranks.into_iter().map(|rank| Ended::of(rank).stdout).collect()
}

fn all_say(outputs: &[String], text: &str) {
    assert!(outputs.iter().all(|output| output.contains(text)), "{outputs:#?}");
}

/// On loopback an address only names the job, so no port is opened.
fn address() -> String {
    format!(
        "RABEN_ADDRESS=127.{}.{}.{}:1",
        std::process::id() % 251,
        std::process::id() / 251 % 251,
        unique_name().unwrap().bytes().fold(0, u8::wrapping_add)
    )
}

#[test]
fn each_launchers_variables_form_a_world_in_any_order() {
    as_rank();
    let job = unique_name().unwrap();
    let launchers = [
        format!("{} RABEN_SIZE=3 RABEN_RANK", address()),
        format!(
            "RANK=0 WORLD_SIZE=1 PMIX_NAMESPACE={job} OMPI_COMM_WORLD_LOCAL_SIZE=3 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK"
        ),
        format!(
            "WORLD_SIZE=3 SLURM_JOB_ID={job} SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=3 SLURM_PROCID"
        ),
        format!(
            "RABEN_LAUNCHER=outer RABEN_RANK=0 RABEN_SIZE=1 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 TORCHELASTIC_RUN_ID={job} LOCAL_WORLD_SIZE=3 WORLD_SIZE=3 RANK"
        ),
    ];
    for variables in launchers {
        all_say(&outputs([2, 0, 1].map(|rank| format!("{variables}={rank}"))), "total 3");
    }
}

#[test]
fn a_process_in_an_allocation_runs_alone() {
    as_rank();
    all_say(
        &outputs(
            ["SLURM_NTASKS=4", "SLURM_NTASKS=4 SLURM_PROCID=0", "RANK=first"].map(String::from),
        ),
        "total 1",
    );
}

#[test]
fn too_little_is_an_error_that_says_what_to_set() {
    as_rank();
    let place = "set RABEN_FILE to a new path that all hosts share, or RABEN_ADDRESS";
    let cases = [
        (
            "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=a",
            place,
        ),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NUM_NODES=2 SLURM_JOB_ID=1", place),
        (
            "RANK=0 WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=29500",
            "to meet at `head:29501`, set RABEN_SECRET",
        ),
        (
            "RABEN_RANK=0 RABEN_SIZE=2 RABEN_ADDRESS=head:1 RABEN_SECRET=short",
            "RABEN_SECRET must have 16 characters",
        ),
        (
            "RABEN_RANK=0 RABEN_SIZE=2 RABEN_ADDRESS=head",
            "`head` is not a valid RABEN_ADDRESS: expected host:port",
        ),
        ("RABEN_RANK=0", "RABEN_SIZE is not set: expected a number from 1 to 4096"),
        ("WORLD_SIZE=4", "WORLD_SIZE shows a job, but not its shape"),
        (
            "RABEN_RANK=2 RABEN_SIZE=2",
            "`2` is not a valid RABEN_RANK: expected a number from 0 to 1",
        ),
        ("RABEN_FILE=here", "RABEN_FILE shows a job, but not its shape"),
        ("RABEN_PORTS=9-1", "`9-1` is not a valid RABEN_PORTS"),
    ];
    for (variables, text) in cases {
        all_say(&outputs([variables.into()]), text);
    }
}

#[test]
fn a_job_that_does_not_add_up_fails_on_every_rank() {
    as_rank();
    let cases: [(&[(usize, usize)], _); 4] = [
        (&[(0, 4), (1, 4), (1, 4)], "rank 1 could not join: two processes have that rank"),
        (&[(0, 3), (2, 4)], "rank 2 could not join: its job has 4 ranks, and rank 0's has 3"),
        (&[(0, 6), (2, 6)], "ranks 1, 3-5 never came to "),
        (&[(1, 2)], "rank 0 never came to "),
    ];
    std::thread::scope(|scope| {
        for (job, (ranks, text)) in cases.into_iter().enumerate() {
            let rank = move |place: &str, (rank, size)| {
                format!("{place}{job} RABEN_JOIN_TIMEOUT=3 RABEN_RANK={rank} RABEN_SIZE={size}")
            };
            let (place, name) = (address(), std::thread::current().name().unwrap().into());
            let run =
                move || all_say(&outputs(ranks.iter().map(|&shape| rank(&place, shape))), text);
            std::thread::Builder::new().name(name).spawn_scoped(scope, run).unwrap();
        }
    });
}

#[test]
fn a_rank_of_another_version_is_named() {
    use raben::transport::rendezvous::allgather;
    let older = postcard::to_vec("0.0.1").unwrap();
    let mut rendezvous = allgather(0, 2, |own| Ok::<_, String>(vec![own.into(), older.clone()]));
    let error = raben::Settings::default().join(&mut rendezvous).unwrap_err().to_string();
    assert!(
        error.starts_with("rank 1 could not join: it runs raben 0.0.1, and this rank runs"),
        "{error}"
    );
}
