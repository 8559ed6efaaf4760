//! The launcher's side of the rendezvous: allgathers on an abstract Unix socket.

use raben::transport::Error;
use raben::transport::rendezvous::launcher::{MAX_REQUEST, Reply, Request, encode};
use raben::transport::rendezvous::unique_name;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{oneshot, watch};

pub struct Meeting {
    address: String,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    size: usize,
    connections: usize,
    offers: BTreeMap<usize, (Vec<u8>, oneshot::Sender<Arc<Reply>>)>,
    /// Why no more allgathers can finish.
    broken: Option<Error>,
    culprits: BTreeMap<usize, usize>,
}

impl Meeting {
    pub fn open(size: usize) -> anyhow::Result<Self> {
        let address = unique_name()?;
        let listener = UnixListener::bind(format!("\0{address}"))?;
        let state = watch::Sender::new(State { size, ..State::default() });
        tokio::spawn(accept(listener, state.clone()));
        Ok(Self { address, state })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn rank_ended(&self, rank: usize) {
        self.state.send_modify(|state| {
            state.broken.get_or_insert(Error::Lost { rank });
            state.answer();
        });
    }

    /// Returns once everything that ranks have sent has been read.
    pub async fn emptied(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.connections == 0).await;
    }

    /// The rank that `rank` says let it down.
    pub fn blamed_by(&self, rank: usize) -> Option<usize> {
        self.state.borrow().culprits.get(&rank).copied().filter(|&culprit| culprit != rank)
    }
}

impl State {
    fn offer(&mut self, rank: usize, bytes: Vec<u8>, reply: oneshot::Sender<Arc<Reply>>) {
        if rank >= self.size || self.offers.contains_key(&rank) {
            let cause = format!("each of the ranks 0 to {} must be one process", self.size - 1);
            let error = self.broken.insert(Error::Join { rank, cause });
            let _ = reply.send(Arc::new(Err(error.clone())));
        } else {
            self.offers.insert(rank, (bytes, reply));
        }
        self.answer();
    }

    fn answer(&mut self) {
        if self.broken.is_none() && self.offers.len() < self.size {
            return;
        }
        let (parts, askers): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.offers).into_values().unzip();
        let reply = Arc::new(self.broken.clone().map_or(Ok(parts), Err));
        for asker in askers {
            let _ = asker.send(Arc::clone(&reply));
        }
    }
}

async fn accept(listener: UnixListener, state: watch::Sender<State>) {
    let user = rustix::process::geteuid().as_raw();
    let failure = loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == user) => {
                let state = state.clone();
                state.send_modify(|state| state.connections += 1);
                tokio::spawn(async move {
                    let _ = serve(stream, &state).await;
                    state.send_modify(|state| state.connections -= 1);
                });
            }
            Ok(_) => {}
            Err(failure) => break failure,
        }
    };
    state.send_modify(|state| {
        let action = "accept a rank at the launcher".into();
        state.broken.get_or_insert(Error::System { action, cause: failure.to_string() });
        state.answer();
    });
}

/// Ends when the rank hangs up, or sends something that is not a request.
async fn serve(mut stream: UnixStream, state: &watch::Sender<State>) -> io::Result<()> {
    loop {
        let len = stream.read_u32().await? as usize;
        if len > MAX_REQUEST {
            return Ok(());
        }
        let mut body = vec![0; len];
        stream.read_exact(&mut body).await?;
        match postcard::from_bytes(&body).map_err(io::Error::other)? {
            Request::Offer { rank, bytes } => {
                let (ask, answer) = oneshot::channel();
                state.send_modify(|state| state.offer(rank, bytes, ask));
                let reply = answer.await.map_err(io::Error::other)?;
                stream.write_all(&encode(&*reply)?).await?;
            }
            Request::Blame { rank, culprit } => state.send_modify(|state| {
                state.culprits.insert(rank, culprit);
            }),
        }
    }
}
