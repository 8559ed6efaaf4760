//! What a rank can choose about how it joins.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// How one rank joins.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// All ranks must have the same.
    pub transport: TransportChoice,
    /// Takes the place of the host's name. Ranks with different names count as on different hosts.
    pub host: Option<String>,
    /// The one interface to listen on, in a job of several hosts.
    pub interface: Option<String>,
    /// The address for other hosts to dial, where that is none of this host's own.
    pub advertise: Option<IpAddr>,
    /// The ports to listen on. Each rank takes one.
    pub ports: Option<RangeInclusive<u16>>,
}

/// What carries messages between ranks. It never changes a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TransportChoice {
    /// Shared memory within a host, and TCP between hosts.
    #[default]
    Auto,
    /// Only shared memory.
    Shm,
    /// Only TCP.
    Tcp,
}

/// A name that is no [`TransportChoice`]'s.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{0}` is not a valid transport: expected auto, shm or tcp")]
pub struct UnknownTransport(String);

impl FromStr for TransportChoice {
    type Err = UnknownTransport;

    fn from_str(name: &str) -> Result<Self, UnknownTransport> {
        let all = [Self::Auto, Self::Shm, Self::Tcp];
        all.into_iter().find(|one| one.to_string() == name).ok_or(UnknownTransport(name.into()))
    }
}

impl fmt::Display for TransportChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Shm => "shm",
            Self::Tcp => "tcp",
        })
    }
}
