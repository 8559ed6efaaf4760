//! Watches the ranks, passes signals on, and brings the job down once a rank has failed.

use super::group;
use super::meeting::Meeting;
use super::output::Output;
use super::ranks::{Failure, Ranks};
use super::remote::Remotes;
use super::survey::Event;
use rustix::process::{Signal, getpid, kill_process};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;
use std::{future, io};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep, sleep_until};

/// How long the other ranks get to finish by themselves after one has failed.
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Asks what the ranks are doing. A terminal sends it for Ctrl-\.
const ASKING: Signal = Signal::QUIT;
pub const ENDING: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];
const PASSING: [Signal; 4] = [Signal::USR1, Signal::USR2, Signal::TSTP, Signal::CONT];

static HAS_HAD_CTRL_C: AtomicBool = AtomicBool::new(false);

pub struct Signals {
    listeners: Vec<(Signal, unix::Signal)>,
    pub interrupted: bool,
}

/// Returns the ranks that failed by themselves, in the order that they ended.
pub async fn supervise(
    (local, remote): (&mut Ranks, &mut Remotes),
    size: usize,
    signals: &mut Signals,
    grace: Duration,
    keep_going: bool,
    meeting: &Meeting,
    output: &Output,
) -> io::Result<Vec<(usize, Failure)>> {
    let (mut running, mut failures) = (size, Vec::new());
    // After the last signal, what is due is to cut off the hosts that have not answered it.
    let mut escalation: Option<(Instant, Option<Signal>)> = None;
    let (mut escalated, is_backed_up) = (false, output.gauge());
    while running > 0 {
        let (rank, failure) = tokio::select! {
            Some(exit) = local.next_exit() => exit,
            Some(exit) = remote.exits.recv() => exit,
            signal = signals.next() => {
                if signal == ASKING {
                    meeting.tell(Event::Asked);
                    continue;
                }
                let impatient = signals.interrupted && signal == Signal::INT;
                let sent = if impatient { Signal::KILL } else { signal };
                local.signal(sent);
                remote.signal(sent);
                if impatient {
                    escalation = Some((Instant::now() + AFTER_FAILURE, None));
                } else if ENDING.contains(&signal) && !std::mem::replace(&mut signals.interrupted, true) {
                    escalation = Some((Instant::now() + grace, Some(Signal::KILL)));
                } else if signal == Signal::TSTP {
                    // Lets the signal leave for the other hosts first.
                    sleep(Duration::from_millis(10)).await;
                    kill_process(getpid(), Signal::STOP)?;
                }
                continue;
            }
            Some(due) = when_due(escalation) => {
                // A host's answer comes after its output, for which the launcher's reader may be slow.
                let is_delayed = remote.has_had_output() || is_backed_up();
                if due.is_none() && is_delayed && !signals.interrupted {
                    escalation = Some((Instant::now() + AFTER_FAILURE, None));
                    continue;
                }
                due.into_iter().for_each(|signal| local.signal(signal));
                match due {
                    Some(signal) => remote.signal(signal),
                    None => remote.cut_off(),
                }
                escalation = due.map(|signal| match signal {
                    Signal::KILL => (Instant::now() + AFTER_FAILURE, None),
                    _ => (Instant::now() + grace, Some(Signal::KILL)),
                });
                escalated = true;
                continue;
            }
        };
        running -= 1;
        meeting.rank_ended(rank);
        if let Some(failure) = failure.filter(|_| !escalated || failures.is_empty()) {
            if !keep_going {
                escalation.get_or_insert((Instant::now() + AFTER_FAILURE, Some(Signal::TERM)));
            } else if running > 0 && escalation.is_none() {
                meeting.tell(Event::Notice(format!("{}, and the job goes on", failure.message)));
            }
            failures.push((rank, failure));
        }
    }
    Ok(failures)
}

async fn when_due(escalation: Option<(Instant, Option<Signal>)>) -> Option<Option<Signal>> {
    let (due, signal) = escalation?;
    sleep_until(due).await;
    Some(signal)
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        // Under `nohup`, the launcher and its ranks go on ignoring hang-ups.
        let nohup = group::ignore(libc::SIGHUP);
        let wanted = ENDING
            .into_iter()
            .chain(PASSING)
            .chain([ASKING])
            .filter(|&s| !(nohup && s == Signal::HUP));
        let listen =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        wanted
            .map(listen)
            .collect::<io::Result<_>>()
            .map(|listeners| Self { listeners, interrupted: false })
    }

    /// Returns when a job whose ranks have ended should stop waiting for their output.
    pub async fn give_up(&mut self, grace: Duration) {
        let patience = if self.interrupted { grace } else { grace.min(AFTER_FAILURE) };
        while !self.interrupted {
            self.interrupted = ENDING.contains(&self.next().await);
        }
        sleep(patience).await;
    }

    async fn next(&mut self) -> Signal {
        future::poll_fn(|context| {
            let mut listeners = self.listeners.iter_mut();
            let came = listeners
                .find_map(|(signal, on)| on.poll_recv(context).is_ready().then_some(*signal));
            HAS_HAD_CTRL_C.fetch_or(came == Some(Signal::INT), Relaxed);
            came.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// A command may have more to do after its job, and tokio never removes its handlers.
impl Drop for Signals {
    fn drop(&mut self) {
        self.listeners.iter().for_each(|&(signal, _)| group::restore(signal));
    }
}

/// A shell stops a script at Ctrl-C only if the command has died of it.
pub fn end_if_interrupted() {
    if HAS_HAD_CTRL_C.load(Relaxed) {
        group::restore(Signal::INT);
        let _ = kill_process(getpid(), Signal::INT);
    }
}
