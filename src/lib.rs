//! Collective communication in pure Rust: fast, reproducible, and an error where ranks disagree.
//!
//! A job is a number of *ranks* that make the same calls in the same order. Here they are threads.
//! Under `raben run -n 4` they are processes, and each gets its `world` from
//! [`Communicator::from_env`].
//!
//! ```
//! use raben::op::Sum;
//!
//! let totals = raben::threads(4, |mut world| {
//!     let mut values = [world.rank() as f32, 1.0];
//!     world.allreduce(&mut values, Sum)?;
//!     Ok(values)
//! })?;
//! assert_eq!(totals, [[6.0, 4.0]; 4]);
//! # Ok::<(), raben::Error>(())
//! ```
//!
//! For a given number of ranks, a reduction gives the same bits on every rank, in every run and at
//! every length, because operands always combine by one [tree](algorithms::tree). If ranks
//! disagree about a call, or one of them dies, the others get an [`Error`] that names it.

mod buffer;
pub mod call;
mod communicator;
mod control;
mod counts;
pub mod device;
mod element;
mod engine;
mod error;
mod event_loop;
mod graph;
mod grid;
mod kernel;
pub mod op;
mod progress;
mod request;
mod settings;
mod signature;
mod start;
mod team;
mod text;
mod tuning;

pub use buffer::{Buffer, BufferMut, Buffers, Strided};
pub use communicator::{AbortHandle, Communicator};
pub use counts::Counts;
pub use element::Element;
pub use error::{Departure, Error};
pub use event_loop::Engine;
pub use graph::Graph;
pub use grid::Grid;
pub use half::{bf16, f16};
pub use kernel::vector_level;
pub use num_complex::Complex;
pub use raben_algorithms as algorithms;
pub use raben_transport as transport;
pub use raben_transport::TransportChoice;
pub use request::{Failed, Plan, Request, Scope, wait_all, wait_any};
pub use settings::Settings;
pub use start::threads;
pub use team::Member;
#[doc(hidden)] // For the `raben` command.
pub use text::read_text;
pub use tuning::Tuning;

/// Has the tests compile the manual's code.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/collectives.md")]
#[cfg_attr(feature = "cuda", doc = include_str!("../docs/devices.md"))]
#[doc = include_str!("../docs/failures.md")]
#[doc = include_str!("../docs/requests.md")]
struct Manual;
