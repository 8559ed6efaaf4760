//! The TCP transport.
//!
//! Each lane has connections of its own, opened on first use, so the kernel's flow control keeps
//! lanes from holding each other up.

mod connection;
mod lane;
mod lines;
mod link;
mod lobby;
pub(crate) mod reach;
mod switchboard;

pub(crate) use lane::TcpLane;
pub(crate) use switchboard::{Peer, Switchboard};
