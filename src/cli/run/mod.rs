//! `raben run`: starts the ranks of a job, here and on other hosts, and sees it through to the end.

mod arguments;
mod group;
mod hosts;
mod input;
mod meeting;
mod output;
mod pipe;
mod ranks;
mod remote;
mod supervise;
mod survey;

pub use arguments::{Arguments, Job, rank_count};
pub use group::{guard, heed_signals};
pub use remote::agent;
pub use supervise::end_if_interrupted;

use crate::report;
use anyhow::{Context, Result};
use meeting::Meeting;
use output::{Output, Reader, Stream};
use ranks::{Ending, Failure, Ranks};
use remote::Remotes;
use std::process::ExitCode;
use supervise::{Signals, supervise};
use tokio::runtime::{Builder, Runtime};

pub fn run(arguments: Arguments, reader: Option<Reader>) -> Result<ExitCode> {
    runtime()?.block_on(launch(arguments, reader))
}

fn runtime() -> Result<Runtime> {
    Builder::new_current_thread().enable_all().build().context("cannot start an event loop")
}

async fn launch(arguments: Arguments, reader: Option<Reader>) -> Result<ExitCode> {
    let placement = arguments.job.placement(arguments.ranks.map(|ranks| ranks as usize))?;
    let size = placement.iter().map(|(_, ranks)| ranks.len()).sum();
    let program = arguments.program(size, placement.len() > 1)?;
    let is_here: Vec<_> =
        placement.iter().map(|(host, _)| host.is_empty() || hosts::is_local(host)).collect();

    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let (mut local, mut remote) =
        (Ranks::new().context("cannot start the job's guard")?, Remotes::new());
    let (surveyor, events) = tokio::sync::mpsc::unbounded_channel();
    let meeting = Meeting::open(program.size, surveyor).context("cannot open a rendezvous")?;
    let mut output =
        Output::start(arguments.tag_output, reader).context("cannot start a thread")?;
    for ((host, ranks), is_here) in placement.into_iter().zip(is_here) {
        if !is_here {
            remote.start(&arguments.job.login, &host, ranks, &program, &meeting, &mut output)?;
            continue;
        }
        for rank in ranks {
            let (stdin, stdout, stderr) =
                match local.start(&program, rank, meeting.address(), input::of_rank(rank)) {
                    Ok(pipes) => pipes,
                    Err(failure) => return Ok(fail(&failure)),
                };
            if let Some(pipe) = stdin {
                input::relay(pipe.into_owned_fd()?.into());
            }
            output.forward(rank, Stream::Out, stdout);
            output.forward(rank, Stream::Err, stderr);
        }
    }

    tokio::spawn(survey::serve(events, meeting.clone(), remote.orders.clone(), program.size));
    let (grace, ranks) = (program.grace, (&mut local, &mut remote));
    let failures = supervise(
        ranks,
        program.size,
        &mut signals,
        grace,
        arguments.keep_going,
        &meeting,
        &output,
    )
    .await?;
    let ending = match failures[..] {
        _ if signals.interrupted => Ending::Interrupted,
        [] => Ending::Well,
        _ => Ending::Failed,
    };
    let rest = async {
        let (lost, is_backed_up) = (remote.finish().await, output.gauge());
        let last_words = async { tokio::join!(meeting.emptied(), output.ended()) };
        program.await_stragglers(last_words, ending, is_backed_up).await;
        drop(local);
        (lost, output.finish().await)
    };
    let (lost, written) = tokio::select! {
        rest = rest => rest,
        // It may be that nobody is reading, so not even a report could be written.
        () = signals.give_up(grace) => {
            end_if_interrupted();
            std::process::exit(failures.first().map_or(1, |(_, first)| first.status.into()))
        }
    };

    // A rank that failed because another did can still be the first to exit.
    let has_failed = |culprit| failures.iter().any(|(rank, _)| *rank == culprit);
    let first =
        failures.iter().min_by_key(|(rank, _)| meeting.blamed_by(*rank).is_some_and(has_failed));
    let written = written.context("cannot write the ranks' output");
    let status = written.map_or_else(|error| crate::failure(&error), |()| ExitCode::SUCCESS);
    let first = first.map(|(rank, Failure { status, message })| {
        let cause = meeting.blamed_by(*rank).map(|it| format!(", after an error due to rank {it}"));
        Failure { status: *status, message: message.clone() + &cause.unwrap_or_default() }
    });
    Ok(first.or(lost).as_ref().map_or(status, fail))
}

fn fail(failure: &Failure) -> ExitCode {
    report(&failure.message);
    ExitCode::from(failure.status)
}
