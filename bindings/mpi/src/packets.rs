//! The memory of long packets, kept for the next.
//!
//! The allocator would give it back to the system, and then each packet would cost page faults, and
//! on a fast network a new registration.

use crate::lock;
use raben::transport::wire::MAX_PACKET;
use std::sync::Mutex;

/// The allocator keeps shorter ones by itself.
const LONG: usize = 16 << 10;
/// As many as may be on their way to a peer, and from it.
const MOST: usize = 32;

static KEPT: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// With room for `len` bytes, and anything in it. Any long one has room for any packet.
pub fn take(len: usize) -> Vec<u8> {
    match len {
        ..LONG => Vec::with_capacity(len),
        _ => lock(&KEPT).pop().unwrap_or_else(|| Vec::with_capacity(MAX_PACKET)),
    }
}

/// A short packet is copied out, so that the room serves again.
pub fn out_of(room: &mut Vec<u8>) -> Vec<u8> {
    if room.len() < LONG { room.clone() } else { std::mem::take(room) }
}

pub fn keep(packet: Vec<u8>) {
    if packet.capacity() >= MAX_PACKET
        && let mut kept = lock(&KEPT)
        && kept.len() < MOST
    {
        kept.push(packet);
    }
}
