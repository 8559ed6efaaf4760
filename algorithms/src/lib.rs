//! Collective algorithms as data: a call's shape goes in, a [`Schedule`] comes out.
//!
//! Nothing here does I/O, reads a clock or holds an address, so schedules can be cached, costed
//! and [proved](check()) before anything runs them.
//!
//! ```
//! use raben_algorithms::{Algorithm, Collective, Placement, Shape, check};
//!
//! let placement = Placement::one_host(6);
//! let shape = Shape::new(&placement, 1000);
//! let rabenseifner = Algorithm::find(Collective::Allreduce, "rabenseifner").unwrap();
//!
//! let schedules: Vec<_> = (0..6).map(|rank| rabenseifner.schedule(&shape, rank)).collect();
//! check(&schedules, &rabenseifner.goal(&shape), false).unwrap();
//! ```

#![forbid(unsafe_code)]

mod builder;
mod builders;
mod check;
mod collective;
mod cost;
mod group;
mod load;
mod neighbours;
mod placement;
mod plan;
mod planner;
mod predict;
mod profile;
mod registry;
mod regrouping;
mod schedule;
pub mod tree;
mod tuning;

pub use check::{Flaw, Goal, check, check_buffering};
pub use collective::{Collective, Unit};
pub use cost::{Core, Machine, Network};
pub use neighbours::Neighbours;
pub use placement::Placement;
pub use plan::{Capacity, Cut, MAX_DEPTH, Plan, Stage};
pub use planner::{Call, Planner, Reason, Refusal};
pub use predict::Rehearsal;
pub use registry::{ALGORITHMS, Algorithm, Order, Shape};
pub use schedule::{Buffer, Operand, Schedule, Span, Step};
pub use tuning::{BadName, Rule};
