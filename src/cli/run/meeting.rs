//! The launcher's side of the rendezvous: allgathers on an abstract Unix socket.
//!
//! An agent on another host passes its ranks' requests up, and is sent each reply once.

use super::remote::frames::{self, Down, Up};
use super::survey::{Event, Logbook, Records};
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
    /// In the launcher.
    surveyor: Option<mpsc::UnboundedSender<Event>>,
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
    /// Those of this host's ranks.
    logbooks: BTreeMap<usize, Logbook>,
}

impl Meeting {
    pub fn open(size: usize, surveyor: mpsc::UnboundedSender<Event>) -> anyhow::Result<Self> {
        Self::listen(size, None, Some(surveyor))
    }

    pub fn relay(upstream: mpsc::Sender<Up>) -> anyhow::Result<Self> {
        Self::listen(0, Some(upstream), None)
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

    /// The ranks that are waiting for the others to join a world.
    pub fn joining(&self) -> Vec<usize> {
        self.state.borrow().offers.keys().copied().collect()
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
            Request::Stalled { rank, wait, time } => self.tell(Event::Stalled { rank, wait, time }),
            Request::Logbook { .. } => {}
        });
    }

    pub fn tell(&self, event: Event) {
        self.surveyor.iter().zip([event]).for_each(|(surveyor, event)| drop(surveyor.send(event)));
    }

    /// What this host's ranks have written down.
    pub fn records(&self) -> Records {
        let state = self.state.borrow();
        state.logbooks.iter().filter_map(|(&rank, book)| Some((rank, book.read().ok()?))).collect()
    }

    /// Answers every rank that is waiting.
    pub fn deliver(&self, reply: Reply) {
        self.state.send_modify(|state| state.deliver(reply));
    }

    fn listen(
        size: usize,
        upstream: Option<mpsc::Sender<Up>>,
        surveyor: Option<mpsc::UnboundedSender<Event>>,
    ) -> anyhow::Result<Self> {
        let address = unique_name()?;
        let listener = UnixListener::bind(format!("\0{address}"))?;
        let meeting = Self {
            address,
            state: watch::Sender::new(State { size, ..State::default() }),
            upstream,
            surveyor,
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
                    let (meeting, mut shown) = (self.clone(), None);
                    meeting.state.send_modify(|state| state.connections += 1);
                    tokio::spawn(async move {
                        let _ = meeting.serve(stream, &mut shown).await;
                        meeting.state.send_modify(|state| {
                            state.connections -= 1;
                            state.logbooks.retain(|&rank, book| shown != Some((rank, *book)));
                        });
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
    async fn serve(
        &self,
        mut stream: UnixStream,
        shown: &mut Option<(usize, Logbook)>,
    ) -> io::Result<()> {
        let (asker, mut replies) = mpsc::unbounded_channel();
        loop {
            let request = frames::read_up_to(&mut stream, MAX_REQUEST).await?;
            let is_offer = matches!(request, Request::Offer { .. });
            if let Request::Logbook { rank, descriptor, offset } = request {
                let process = stream.peer_cred()?.pid().unwrap_or(0);
                *shown = Some((rank, Logbook { process, descriptor, offset }));
                self.state.send_modify(|state| state.logbooks.extend(*shown));
            } else if let Some(upstream) = &self.upstream {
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
