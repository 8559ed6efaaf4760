//! Who does the work, and who sleeps. Knows nothing of collectives.
//!
//! Each communicator's work lies on a [`Desk`], and any thread may take a turn at it. A thread that
//! waits does so itself. For callers that are away, a background thread or an event loop steps in.

mod background;
mod desk;
mod hub;
mod pace;
mod seat;
mod sleepers;
pub(crate) mod sync;
#[cfg(test)]
mod tests;
mod work;

pub(crate) use background::STACK;
pub(crate) use desk::Desk;
pub(crate) use hub::{Hub, Turn};
pub(crate) use pace::Wait;
pub(crate) use seat::Seat;
pub(crate) use work::{Bell, Load, Look, Status, Work};
