//! The launcher's side of the rendezvous: allgathers on an abstract Unix socket.
//!
//! An agent on another host passes its ranks' requests up, and is sent each reply once.

use super::remote::frames::{self, Down, Up};
use raben::transport::Error;
use raben::transport::rendezvous::launcher::{MAX_REQUEST, Reply, Request};
use raben::transport::rendezvous::unique_name;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};

/// Where a rank's replies go.
pub type Asker = mpsc::UnboundedSender<Arc<Reply>>;

#[derive(Clone)]
pub struct Meeting {
    address: String,
    state: watch::Sender<State>,
    /// In an agent.
    upstream: Option<mpsc::Sender<Up>>,
}

#[derive(Default)]
struct State {
    size: usize,
    connections: usize,
    offers: BTreeMap<usize, Vec<u8>>,
    askers: Vec<Asker>,
    /// Why no more allgathers can finish.
    broken: Option<Error>,
    culprits: BTreeMap<usize, usize>,
}

impl Meeting {
    pub fn open(size: usize) -> anyhow::Result<Self> {
        Self::listen(size, None)
    }

    pub fn relay(upstream: mpsc::Sender<Up>) -> anyhow::Result<Self> {
        Self::listen(0, Some(upstream))
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn rank_ended(&self, rank: usize) {
        self.fail(Error::Lost { rank });
    }

    /// Returns once everything that ranks have sent has been read.
    pub async fn emptied(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.connections == 0).await;
    }

    /// The rank that `rank` says let it down.
    pub fn blamed_by(&self, rank: usize) -> Option<usize> {
        self.state.borrow().culprits.get(&rank).copied().filter(|&culprit| culprit != rank)
    }

    /// One asker for all of a host's ranks.
    pub fn replies_to(&self, host: mpsc::UnboundedSender<Down>) -> Asker {
        let (asker, mut replies) = mpsc::unbounded_channel::<Arc<Reply>>();
        tokio::spawn(async move {
            while replies
                .recv()
                .await
                .is_some_and(|reply| host.send(Down::Reply(Reply::clone(&reply))).is_ok())
            {
            }
        });
        asker
    }

    pub fn take(&self, request: Request, asker: &Asker) {
        self.state.send_modify(|state| match request {
            Request::Offer { rank, bytes } => state.offer(rank, bytes, asker),
            Request::Blame { rank, culprit } => drop(state.culprits.insert(rank, culprit)),
        });
    }

    /// Answers every rank that is waiting.
    pub fn deliver(&self, reply: Reply) {
        self.state.send_modify(|state| state.deliver(reply));
    }

    fn listen(size: usize, upstream: Option<mpsc::Sender<Up>>) -> anyhow::Result<Self> {
        let address = unique_name()?;
        let listener = UnixListener::bind(format!("\0{address}"))?;
        let meeting = Self {
            address,
            state: watch::Sender::new(State { size, ..State::default() }),
            upstream,
        };
        tokio::spawn(meeting.clone().accept(listener));
        Ok(meeting)
    }

    fn fail(&self, error: Error) {
        self.state.send_modify(|state| {
            state.broken.get_or_insert(error);
            state.answer();
        });
    }

    async fn accept(self, listener: UnixListener) {
        let user = rustix::process::geteuid().as_raw();
        let failure = loop {
            match listener.accept().await {
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == user) => {
                    let meeting = self.clone();
                    meeting.state.send_modify(|state| state.connections += 1);
                    tokio::spawn(async move {
                        let _ = meeting.serve(stream).await;
                        meeting.state.send_modify(|state| state.connections -= 1);
                    });
                }
                Ok(_) => {}
                Err(failure) => break failure,
            }
        };
        self.fail(Error::System {
            action: "accept a rank at the launcher".into(),
            cause: failure.to_string(),
        });
    }

    /// Ends when the rank hangs up, or sends something that is not a request.
    async fn serve(&self, mut stream: UnixStream) -> io::Result<()> {
        let (asker, mut replies) = mpsc::unbounded_channel();
        loop {
            let request = frames::read_up_to(&mut stream, MAX_REQUEST).await?;
            let is_offer = matches!(request, Request::Offer { .. });
            if let Some(upstream) = &self.upstream {
                self.state
                    .send_modify(|state| state.askers.extend(is_offer.then(|| asker.clone())));
                upstream.send(Up::Request(request)).await.map_err(io::Error::other)?;
            } else {
                self.take(request, &asker);
            }
            if is_offer && let Some(reply) = replies.recv().await {
                frames::write(&mut stream, &*reply).await?;
            }
        }
    }
}

impl State {
    fn offer(&mut self, rank: usize, bytes: Vec<u8>, asker: &Asker) {
        if rank >= self.size || self.offers.insert(rank, bytes).is_some() {
            let cause = format!("each of the ranks 0 to {} must be one process", self.size - 1);
            self.broken = Some(Error::Join { rank, cause });
        }
        if !self.askers.iter().any(|other| other.same_channel(asker)) {
            self.askers.push(asker.clone());
        }
        self.answer();
    }

    fn answer(&mut self) {
        if self.broken.is_some() || self.offers.len() == self.size {
            let parts = std::mem::take(&mut self.offers).into_values().collect();
            self.deliver(self.broken.clone().map_or(Ok(parts), Err));
        }
    }

    fn deliver(&mut self, reply: Reply) {
        let reply = Arc::new(reply);
        self.askers.drain(..).for_each(|asker| drop(asker.send(Arc::clone(&reply))));
    }
}
