//! Runs calls over a transport.
//!
//! A [`Channel`] is a communicator's way in. Behind it a worker keeps the calls in order, its
//! driver takes one through the interpreter, and the interpreter hands each step to a kernel.

mod channel;
mod clock;
mod cursor;
mod data;
mod detour;
mod driver;
mod job;
mod lane;
mod loan;
mod mail;
mod map;
mod memory;
#[cfg(feature = "cuda")]
mod on_gpu;
mod plans;
mod posting;
mod program;
mod run;
mod segment;
mod spares;
mod standstill;
mod star;
mod step;
mod worker;
mod world;

pub(crate) use channel::{Channel, Ending};
pub(crate) use data::Blocks;
pub use data::Data;
pub(crate) use job::{Form, Job, Queued, Submission};
pub use job::{Operation, Place};
pub use mail::Route;
pub(crate) use plans::Prepared;
pub(crate) use posting::Posting;
pub(crate) use spares::{Kit, Offers};
pub(crate) use standstill::{Holding, Standstill};
pub(crate) use worker::Worker;
pub(crate) use world::{Launcher, World};
