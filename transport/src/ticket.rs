//! Lets another process of this host copy bytes from where they lie, through the kernel.

use crate::system::read_process;
use bytemuck::{Pod, Zeroable};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

/// Issues tickets, and revokes them when it is dropped.
#[derive(Debug)]
pub struct Lender {
    /// A ticket holds while this is as it was. It starts at random, which tells this process from
    /// a later one with its id.
    seal: Box<AtomicU64>,
    process: u32,
}

/// Says where some bytes lie. It can be sent in a message.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    process: u64,
    address: u64,
    seal_address: u64,
    seal: u64,
}

impl Default for Lender {
    fn default() -> Self {
        Self { seal: Box::new(RandomState::new().hash_one(()).into()), process: std::process::id() }
    }
}

impl Lender {
    /// The bytes must stay as they are until they have been copied, or the ticket is revoked.
    pub fn ticket(&self, bytes: &[u8]) -> Ticket {
        Ticket {
            process: self.process.into(),
            address: bytes.as_ptr().expose_provenance() as u64,
            seal_address: self.seal.as_ptr().expose_provenance() as u64,
            seal: self.seal.load(SeqCst),
        }
    }

    /// Makes the tickets that it has issued so far fail, even in the middle of a copy.
    pub fn revoke(&mut self) {
        self.seal.fetch_add(1, SeqCst);
        // Whoever sees a later write to the bytes sees the new seal too.
        fence(SeqCst);
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        self.revoke();
    }
}

impl Ticket {
    /// Fills `room` from `offset` on. It fails if the ticket has been revoked, its process has
    /// ended or the system forbids it.
    #[must_use]
    pub fn copy_to(&self, offset: usize, room: &mut [u8]) -> bool {
        if !self.holds() {
            return false;
        }
        let is_read = read_process(self.process, self.address.wrapping_add(offset as u64), room);
        fence(SeqCst);
        let is_good = is_read && self.holds();
        if !is_good {
            // The lender's memory may have held something else by then.
            room.fill(0);
        }
        is_good
    }

    fn holds(&self) -> bool {
        let mut seal = [0; size_of::<u64>()];
        read_process(self.process, self.seal_address, &mut seal) && seal == self.seal.to_ne_bytes()
    }
}
