//! Watches the ranks, passes signals on, and brings the job down once a rank has failed.

use super::group::{self, Group};
use rustix::process::{Pid, Signal, getpid, kill_process};
use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::task::Poll;
use std::time::Duration;
use std::{fmt, future, io};
use tokio::process::Child;
use tokio::signal::unix::{self, SignalKind};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

/// How long the other ranks get to finish by themselves after one has failed.
const AFTER_FAILURE: Duration = Duration::from_secs(1);

const ENDING: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];
const PASSING: [Signal; 4] = [Signal::USR1, Signal::USR2, Signal::TSTP, Signal::CONT];

pub struct Signals(Vec<(Signal, unix::Signal)>);

pub struct Failure {
    pub rank: usize,
    status: ExitStatus,
}

/// Returns the ranks that failed by themselves, in the order that they ended.
pub async fn supervise(
    ranks: Vec<Child>,
    group: &Group,
    mut signals: Signals,
    grace: Duration,
    on_exit: impl Fn(usize),
) -> io::Result<Vec<Failure>> {
    let (mut running, mut exits) = (BTreeMap::new(), JoinSet::new());
    for (rank, mut child) in ranks.into_iter().enumerate() {
        running.extend(child.id().and_then(|id| Pid::from_raw(id as i32)).map(|pid| (rank, pid)));
        exits.spawn(async move { (rank, child.wait().await) });
    }

    let mut failures = Vec::new();
    let mut escalation: Option<(Instant, Signal)> = None;
    let (mut interrupted, mut escalated) = (false, false);
    loop {
        tokio::select! {
            exit = exits.join_next() => {
                let Some((rank, status)) = exit.transpose()? else { return Ok(failures) };
                let status = status?;
                running.remove(&rank);
                on_exit(rank);
                if !status.success() && (!escalated || failures.is_empty()) {
                    failures.push(Failure { rank, status });
                    escalation.get_or_insert((Instant::now() + AFTER_FAILURE, Signal::TERM));
                }
            }
            signal = signals.next() => {
                let ending = ENDING.contains(&signal);
                let impatient = interrupted && signal == Signal::INT;
                group.signal(if impatient { Signal::KILL } else { signal }, running.values().copied());
                if ending && !std::mem::replace(&mut interrupted, true) {
                    escalation = Some((Instant::now() + grace, Signal::KILL));
                } else if signal == Signal::TSTP {
                    kill_process(getpid(), Signal::STOP)?;
                }
            }
            Some(signal) = when_due(escalation) => {
                group.signal(signal, running.values().copied());
                escalation = (signal != Signal::KILL).then(|| (Instant::now() + grace, Signal::KILL));
                escalated = true;
            }
        }
    }
}

async fn when_due(escalation: Option<(Instant, Signal)>) -> Option<Signal> {
    let (due, signal) = escalation?;
    sleep_until(due).await;
    Some(signal)
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        // Under `nohup`, the launcher and its ranks go on ignoring hang-ups.
        let nohup = group::ignore(libc::SIGHUP);
        let wanted = ENDING.into_iter().chain(PASSING).filter(|&s| !(nohup && s == Signal::HUP));
        let listen =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        wanted.map(listen).collect::<io::Result<_>>().map(Self)
    }

    async fn next(&mut self) -> Signal {
        future::poll_fn(|context| {
            let mut listeners = self.0.iter_mut();
            let came = listeners
                .find_map(|(signal, on)| on.poll_recv(context).is_ready().then_some(*signal));
            came.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl Failure {
    /// The rank's status or, as in a shell, 128 plus its signal.
    pub fn exit_code(&self) -> ExitCode {
        let code = self.status.code().or(self.status.signal().map(|signal| 128 + signal));
        code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.status.code() {
            Some(code) => write!(f, "rank {} exited with status {code}", self.rank),
            None => write!(f, "rank {} was ended by {}", self.rank, self.status),
        }
    }
}
