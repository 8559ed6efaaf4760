//! The integration tests that can share a process. They are one program, which builds the faster.

#[path = "../common/mod.rs"]
mod common;

mod arguments;
mod arithmetic;
mod awaiting;
mod collectives;
mod communicators;
#[cfg(feature = "cli")]
mod deadlocks;
#[cfg(feature = "cli")]
mod deaths;
mod devices;
mod dynamic;
mod hosts;
#[cfg(feature = "cli")]
mod launcher;
mod loans;
mod mistakes;
mod operators;
#[cfg(feature = "cli")]
mod processes;
mod recovery;
mod reductions;
#[cfg(feature = "cli")]
mod rendezvous;
mod requests;
mod simulated;
#[cfg(feature = "cli")]
mod tools;
mod transfer_endings;
mod transfers;
