//! `raben agent`: runs one host's ranks for a launcher elsewhere. They end when its input does.

use super::frames::{self, CHUNK, Down, GREETING, Up, VERSION};
use crate::run::meeting::Meeting;
use crate::run::output::Stream;
use crate::run::pipe::Pipe;
use crate::run::ranks::{Ending, Failure, Program, Ranks};
use crate::run::supervise::ENDING;
use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use std::ops::Range;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::process::ChildStdin;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

const PULSE: Duration = Duration::from_secs(5);

pub fn agent() -> Result<ExitCode> {
    let runtime = crate::run::runtime()?;
    let outcome = runtime.block_on(serve());
    // A read of the input cannot be cancelled.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn serve() -> Result<()> {
    let (mut input, mut output) = (tokio::io::stdin(), tokio::io::stdout());
    output.write_all(format!("\n{GREETING}{VERSION}\n").as_bytes()).await?;
    output.flush().await?;
    let Down::Start { mut program, directory, ranks } = frames::read(&mut input).await? else {
        bail!("expected a job")
    };
    if let Some(path) = program.found.take().filter(|path| Path::new(path).is_file()) {
        program.command[0] = path;
    }

    let ((up, mut frames_up), (down, frames_down)) = (mpsc::channel(16), mpsc::unbounded_channel());
    tokio::spawn(async move {
        while frames::read(&mut input).await.is_ok_and(|frame| down.send(frame).is_ok()) {}
    });
    let pulses = up.clone();
    tokio::spawn(async move {
        while pulses.send(Up::Pulse).await.is_ok() {
            tokio::time::sleep(PULSE).await;
        }
    });
    let job = async {
        let entered = std::env::set_current_dir(&directory)
            .with_context(|| format!("cannot enter `{}`", directory.display()));
        if let Err(error) =
            async { run(entered.map(|()| &program)?, ranks, &up, frames_down).await }.await
        {
            let _ = up.send(Up::Failed(Failure { status: 1, message: format!("{error:#}") })).await;
        }
    };
    let mut job = std::pin::pin!(job);
    loop {
        tokio::select! {
            // The job must go on taking signals while the launcher is slow to read.
            Some(frame) = frames_up.recv() => {
                let mut writing = std::pin::pin!(frames::write(&mut output, &frame));
                tokio::select! {
                    written = &mut writing => written?,
                    () = &mut job => break writing.await?,
                }
            }
            () = &mut job => break,
        }
    }
    while let Ok(frame) = frames_up.try_recv() {
        frames::write(&mut output, &frame).await?;
    }
    Ok(())
}

async fn run(
    program: &Program,
    numbers: Range<usize>,
    up: &mpsc::Sender<Up>,
    mut down: mpsc::UnboundedReceiver<Down>,
) -> Result<()> {
    let (mut ranks, meeting) = (Ranks::new()?, Meeting::relay(up.clone())?);
    let (mut readers, hung_up, (input, chunks)) =
        (JoinSet::new(), watch::Sender::new([false; 2]), mpsc::unbounded_channel());
    let mut chunks = Some(chunks);
    for rank in numbers {
        let stdin = if rank == 0 { Stdio::piped() } else { Stdio::null() };
        let (stdin, stdout, stderr) = match ranks.start(program, rank, meeting.address(), stdin) {
            Ok(pipes) => pipes,
            Err(failure) => return Ok(up.send(Up::Failed(failure)).await?),
        };
        readers.spawn(forward(rank, Stream::Out, stdout, up.clone(), hung_up.subscribe()));
        readers.spawn(forward(rank, Stream::Err, stderr, up.clone(), hung_up.subscribe()));
        if let Some((stdin, chunks)) = stdin.zip(chunks.take()) {
            tokio::spawn(feed(stdin, chunks, up.clone()));
        }
    }

    let (mut reports, mut ending) = (JoinSet::new(), Ending::Well);
    loop {
        tokio::select! {
            exit = ranks.next_exit() => {
                let (Some((rank, failure)), up) = (exit, up.clone()) else { break };
                ending = ending.max(if failure.is_some() { Ending::Failed } else { Ending::Well });
                reports.spawn(async move { up.send(Up::Ended { rank, failure }).await.is_ok() });
            }
            frame = down.recv() => match frame {
                Some(Down::Reply(reply)) => meeting.deliver(reply),
                Some(Down::Signal(signal)) => {
                    let Some(signal) = Signal::from_named_raw(signal) else { continue };
                    ending = ending.max(match signal {
                        // The launcher also sends it by itself, after a failure.
                        Signal::TERM => Ending::Failed,
                        _ if ENDING.contains(&signal) => Ending::Interrupted,
                        _ => Ending::Well,
                    });
                    ranks.signal(signal);
                }
                Some(Down::Input(bytes)) => drop(input.send(bytes)),
                Some(Down::HangUp(stream)) => hung_up.send_modify(|streams| streams[stream as usize] = true),
                Some(Down::Survey) => {
                    let (records, up) = (meeting.records(), up.clone());
                    reports.spawn(async move { up.send(Up::Records(records)).await.is_ok() });
                }
                Some(Down::Start { .. }) | None => return Ok(()),
            },
        }
    }
    let last_words = async {
        meeting.emptied().await;
        while readers.join_next().await.is_some() {}
    };
    let is_cut_off = async { while down.recv().await.is_some() {} };
    tokio::select! {
        () = program.await_stragglers(last_words, ending, || up.capacity() == 0) => {}
        () = is_cut_off => {}
    }
    drop(ranks);
    // This tells the readers that the job is over.
    drop(hung_up);
    readers.join_all().await;
    reports.join_all().await;
    Ok(())
}

async fn forward(
    rank: usize,
    stream: Stream,
    pipe: impl AsyncRead + Unpin,
    up: mpsc::Sender<Up>,
    hung_up: watch::Receiver<[bool; 2]>,
) {
    let (mut pipe, mut is_open) = (Pipe::new(pipe), true);
    let send = async |bytes| up.send(Up::Output { rank, stream, bytes }).await.is_ok();
    while is_open && !hung_up.borrow()[stream as usize] {
        let mut bytes = Vec::with_capacity(CHUNK);
        is_open = pipe.read(&mut bytes, hung_up.has_changed().is_err()).await;
        is_open &= bytes.is_empty() || send(bytes).await;
    }
    send(Vec::new()).await;
}

async fn feed(
    mut stdin: ChildStdin,
    mut chunks: mpsc::UnboundedReceiver<Vec<u8>>,
    up: mpsc::Sender<Up>,
) {
    while let Some(chunk) = chunks.recv().await.filter(|chunk| !chunk.is_empty()) {
        if stdin.write_all(&chunk).await.is_err() || up.send(Up::InputTaken).await.is_err() {
            return;
        }
    }
}
