//! The launcher's side of another host: starts an agent there, and stands in for its ranks here.

mod agent;
pub(super) mod frames;

pub use agent::agent;

use super::group::Group;
use super::meeting::Meeting;
use super::output::{Output, Stream};
use super::ranks::{Failure, Program};
use super::survey::Event;
use anyhow::{Context, Result, anyhow, ensure};
use frames::{CHUNK, Down, GREETING, Up, VERSION};
use rustix::process::Signal;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;

/// How long a host has to start its agent.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args, Clone, Default)]
pub struct Login {
    /// The command that logs in to another host, before the host's name
    #[arg(
        long,
        value_name = "COMMAND",
        default_value = "ssh -o BatchMode=yes -o ConnectTimeout=15 -o ServerAliveInterval=5"
    )]
    ssh: String,
    /// The raben command on other hosts [default: this one's path]
    #[arg(long, value_name = "PATH")]
    remote_raben: Option<String>,
}

pub type Exit = (usize, Option<Failure>);

pub struct Remotes {
    /// Apart from the ranks', so that signals reach the agents and do not end their ssh.
    group: Option<Group>,
    pub orders: Vec<mpsc::UnboundedSender<Down>>,
    hosts: JoinSet<Option<Failure>>,
    reports: mpsc::UnboundedSender<Exit>,
    pub exits: mpsc::UnboundedReceiver<Exit>,
    has_output: Arc<AtomicBool>,
}

struct Host {
    name: String,
    running: BTreeSet<usize>,
    pipes: BTreeMap<(usize, Stream), DuplexStream>,
    orders: mpsc::UnboundedSender<Down>,
    reports: mpsc::UnboundedSender<Exit>,
    meeting: Meeting,
    input_taken: Arc<Notify>,
    has_output: Arc<AtomicBool>,
}

impl Remotes {
    pub fn new() -> Self {
        let (reports, exits) = mpsc::unbounded_channel();
        Self {
            group: None,
            orders: Vec::new(),
            hosts: JoinSet::new(),
            reports,
            exits,
            has_output: Arc::default(),
        }
    }

    pub fn start(
        &mut self,
        login: &Login,
        name: &str,
        ranks: Range<usize>,
        program: &Program,
        meeting: &Meeting,
        output: &mut Output,
    ) -> Result<()> {
        let group = match &self.group {
            Some(group) => group,
            None => self.group.insert(Group::start()?),
        };
        let mut ssh = group
            .spawn(&mut login.command(name)?)
            .with_context(|| format!("cannot run `{}`", login.ssh))?;
        let ((orders, mut queue), mut stdin) =
            (mpsc::unbounded_channel(), ssh.stdin.take().context("ssh has no input")?);
        orders.send(Down::Start {
            program: program.clone(),
            directory: std::env::current_dir().context("cannot find the working directory")?.into(),
            ranks: ranks.clone(),
        })?;
        tokio::spawn(async move {
            while let Some(order) = queue.recv().await {
                frames::write(&mut stdin, &order).await?;
            }
            std::io::Result::Ok(())
        });

        output.forward(ranks.start, Stream::Err, ssh.stderr.take().context("ssh has no errors")?);
        let pipe = |(rank, stream)| {
            let (ours, theirs) = tokio::io::duplex(CHUNK);
            output.forward(rank, stream, theirs);
            ((rank, stream), ours)
        };
        let pipes = ranks
            .clone()
            .flat_map(|rank| [(rank, Stream::Out), (rank, Stream::Err)])
            .map(pipe)
            .collect();
        let input_taken = Arc::new(Notify::new());
        if ranks.contains(&0) {
            let (writer, reader) = pipe::pipe()?;
            super::input::relay(writer.into_blocking_fd()?.into());
            tokio::spawn(send_input(reader, orders.clone(), Arc::clone(&input_taken)));
        }
        let (name, running, reports) = (name.into(), ranks.collect(), self.reports.clone());
        self.orders.push(orders.clone());
        self.hosts.spawn(
            Host {
                name,
                running,
                pipes,
                orders,
                reports,
                meeting: meeting.clone(),
                input_taken,
                has_output: Arc::clone(&self.has_output),
            }
            .follow(ssh),
        );
        Ok(())
    }

    pub fn signal(&self, signal: Signal) {
        self.orders.iter().for_each(|host| drop(host.send(Down::Signal(signal.as_raw()))));
    }

    /// Whether any output has been passed on since this was last asked.
    pub fn has_had_output(&self) -> bool {
        self.has_output.swap(false, Relaxed)
    }

    /// For hosts that do not answer a signal. Their agents end when they find the connection gone.
    pub fn cut_off(&mut self) {
        self.group = None;
    }

    /// Returns once the agents have sent all that they had, or one could not.
    pub async fn finish(self) -> Option<Failure> {
        self.hosts.join_all().await.into_iter().flatten().next()
    }
}

impl Login {
    fn command(&self, host: &str) -> Result<Command> {
        let words = shell_words::split(&self.ssh).context("cannot read --ssh")?;
        let own = || crate::own_path().map(|path| path.to_string_lossy().into_owned());
        let raben = self.remote_raben.clone().map_or_else(own, Ok)?;
        let mut command = Command::new(words.first().context("--ssh is empty")?);
        command.args(&words[1..]).arg(host).arg(shell_words::join([&raben, "agent"]));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }
}

impl Host {
    /// Returns a failure if output was lost.
    async fn follow(mut self, mut ssh: Child) -> Option<Failure> {
        let Err(error) = self.relay(&mut ssh).await;
        let failure = Failure { status: 1, message: format!("{error:#}") };
        self.end_all(&failure);
        let _ = ssh.start_kill();
        (!self.pipes.is_empty()).then(|| self.here(&failure))
    }

    fn here(&self, failure: &Failure) -> Failure {
        Failure { message: format!("on host `{}`: {}", self.name, failure.message), ..*failure }
    }

    async fn relay(&mut self, ssh: &mut Child) -> Result<std::convert::Infallible> {
        let mut pipe = BufReader::new(ssh.stdout.take().context("ssh has no output")?);
        let greeting = tokio::time::timeout(PATIENCE, greeting(&mut pipe)).await;
        let Some(version) = greeting.map_err(|_| anyhow!("no answer in {PATIENCE:?}"))? else {
            let status = tokio::time::timeout(PATIENCE, ssh.wait()).await??;
            let advice = if status.code() == Some(127) {
                ": raben must be there too, or at --remote-raben"
            } else {
                ""
            };
            return Err(anyhow!(
                "cannot start raben's agent, since ssh ended with {status}{advice}"
            ));
        };
        ensure!(version == VERSION, "it has raben {version}, and this host has {VERSION}");

        let replies = self.meeting.replies_to(self.orders.clone());
        loop {
            match frames::read(&mut pipe).await.map_err(|_| anyhow!("the connection has ended"))? {
                Up::Request(request) => self.meeting.take(request, &replies),
                Up::Records(records) => self.meeting.tell(Event::Records(records)),
                Up::Pulse => {}
                Up::InputTaken => self.input_taken.notify_one(),
                Up::Failed(failure) => self.end_all(&failure),
                Up::Ended { rank, failure } => self.end(rank, failure.as_ref()),
                Up::Output { rank, stream, bytes } if bytes.is_empty() => {
                    drop(self.pipes.remove(&(rank, stream)))
                }
                Up::Output { rank, stream, bytes } => {
                    if let Some(pipe) = self.pipes.get_mut(&(rank, stream))
                        && pipe.write_all(&bytes).await.is_err()
                    {
                        self.pipes.retain(|&(_, other), _| other != stream);
                        let _ = self.orders.send(Down::HangUp(stream));
                    }
                    self.has_output.store(true, Relaxed);
                }
            }
        }
    }

    fn end(&mut self, rank: usize, failure: Option<&Failure>) {
        if self.running.remove(&rank) {
            let _ = self.reports.send((rank, failure.map(|failure| self.here(failure))));
        }
    }

    fn end_all(&mut self, failure: &Failure) {
        self.running.clone().into_iter().for_each(|rank| self.end(rank, Some(failure)));
    }
}

/// The agent's version, unless its output ends first.
async fn greeting(pipe: &mut BufReader<ChildStdout>) -> Option<String> {
    let (mut pipe, mut line) = (pipe.take(1 << 20), Vec::new());
    while pipe.read_until(b'\n', &mut line).await.ok()? > 0 {
        if let Some(version) =
            String::from_utf8_lossy(&std::mem::take(&mut line)).strip_prefix(GREETING)
        {
            return Some(version.trim().into());
        }
    }
    None
}

async fn send_input(
    mut pipe: pipe::Receiver,
    orders: mpsc::UnboundedSender<Down>,
    taken: Arc<Notify>,
) {
    loop {
        let mut bytes = Vec::with_capacity(CHUNK);
        let ended = !matches!(pipe.read_buf(&mut bytes).await, Ok(1..));
        if orders.send(Down::Input(bytes)).is_err() || ended {
            return;
        }
        taken.notified().await;
    }
}
