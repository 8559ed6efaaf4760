//! The memory of long packets, kept for the next.
//!
//! The allocator would give it back to the system, and then each packet would cost page faults, and
//! on a fast network a new registration.

use crate::lock;
use std::sync::Mutex;

/// The allocator keeps shorter ones by itself.
const LONG: usize = 16 << 10;
/// As many as may be on their way to a peer, and from it.
const MOST: usize = 32;

static KEPT: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// With room for `len` bytes, and anything in it.
pub fn take(len: usize) -> Vec<u8> {
    let kept = (len >= LONG).then(|| lock(&KEPT).pop()).flatten();
    kept.filter(|packet| packet.capacity() >= len).unwrap_or_else(|| Vec::with_capacity(len))
}

pub fn keep(packet: Vec<u8>) {
    if packet.capacity() >= LONG
        && let mut kept = lock(&KEPT)
        && kept.len() < MOST
    {
        kept.push(packet);
    }
}
