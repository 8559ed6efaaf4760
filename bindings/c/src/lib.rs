//! The C interface. Its documentation is `include/raben.h`, which cbindgen makes from this crate.

#![allow(unsafe_code, reason = "every function takes a C caller's pointers")]
#![allow(clippy::missing_safety_doc, reason = "the header gives the one contract of them all")]
#![allow(clippy::undocumented_unsafe_blocks, reason = "each rests on that contract")]
#![allow(clippy::too_many_arguments, reason = "C has no builders")]

mod call;
mod collectives;
mod communicator;
mod listing;
mod memory;
mod reduction;
mod request;
mod status;
mod transfers;
