//! All that only Linux has. Elsewhere the crate builds, and its own transports refuse to start.

#[cfg(not(target_os = "linux"))]
mod elsewhere;
#[cfg(target_os = "linux")]
mod forks;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod threads;

#[cfg(not(target_os = "linux"))]
pub(crate) use elsewhere::*;
#[cfg(target_os = "linux")]
pub(crate) use {forks::keep_from_children, linux::*, threads::*};
