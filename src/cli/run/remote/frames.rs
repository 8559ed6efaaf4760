//! What the launcher and its agent on another host tell each other, over ssh's input and output.
//!
//! Nothing of the user's is on ssh's command line, so no remote shell ever reads it.

use crate::run::output::Stream;
use crate::run::ranks::{Failure, Program};
use crate::run::survey::Records;
use raben::transport::rendezvous::launcher::{Reply, Request, encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The agent's first line. A login script may print others before it.
pub const GREETING: &str = "raben agent ";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const CHUNK: usize = 32 << 10;

/// A reply has a request's worth for each rank.
const LONGEST: usize = 128 << 20;

#[derive(Serialize, Deserialize)]
pub enum Down {
    Start {
        program: Program,
        directory: OsString,
        ranks: Range<usize>,
    },
    Reply(Reply),
    Signal(i32),
    /// For rank 0, and empty at the end. The next comes only once this has been taken.
    Input(Vec<u8>),
    /// Nobody reads this stream any more.
    HangUp(Stream),
    /// Asks for the ranks' records.
    Survey,
}

#[derive(Serialize, Deserialize)]
pub enum Up {
    Request(Request),
    /// Empty at the end.
    Output {
        rank: usize,
        stream: Stream,
        bytes: Vec<u8>,
    },
    InputTaken,
    Ended {
        rank: usize,
        failure: Option<Failure>,
    },
    Failed(Failure),
    Records(Records),
    /// Only by sending does sshd find that the launcher has gone during an outage.
    Pulse,
}

pub async fn read<T: DeserializeOwned>(pipe: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    read_up_to(pipe, LONGEST).await
}

pub async fn read_up_to<T: DeserializeOwned>(
    pipe: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<T> {
    let len = Some(pipe.read_u32().await? as usize).filter(|&len| len <= limit);
    let mut body = vec![0; len.ok_or(io::ErrorKind::InvalidData)?];
    pipe.read_exact(&mut body).await?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

pub async fn write(pipe: &mut (impl AsyncWrite + Unpin), frame: &impl Serialize) -> io::Result<()> {
    pipe.write_all(&encode(frame)?).await?;
    pipe.flush().await
}
