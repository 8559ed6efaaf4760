//! The one control lane, on which all of a rank's communicators send and are sent messages.

use super::message::Message;
use crate::progress::sync::{Mutex, lock};
use raben_transport::{Lane, LaneId, Transport};
use std::collections::HashMap;

/// The most letters that are kept for one communicator, and the most refusals that it remembers.
pub(super) const MAX_UNREAD: usize = 1 << 20;

pub(crate) struct Post(Mutex<Office>);

struct Office {
    /// `None` once the rank has left.
    lane: Option<Box<dyn Lane>>,
    boxes: HashMap<LaneId, Vec<Letter>>,
    peers: Vec<usize>,
}

pub(super) struct Letter {
    /// The sender's rank in the world.
    pub from: usize,
    /// The rank that it gives as its own in the communicator.
    pub signed: u64,
    /// `None` if it could not be read.
    pub message: Option<Message>,
}

impl Post {
    pub fn new(lane: Box<dyn Lane>) -> Self {
        Self(Mutex::new(Office { lane: Some(lane), boxes: HashMap::new(), peers: Vec::new() }))
    }

    pub fn close(&self) {
        lock(&self.0).lane = None;
    }

    pub fn has_box(&self, name: LaneId) -> bool {
        lock(&self.0).boxes.contains_key(&name)
    }

    pub(super) fn open_box(&self, name: LaneId) {
        lock(&self.0).boxes.insert(name, Vec::new());
    }

    pub(super) fn close_box(&self, name: LaneId) {
        lock(&self.0).boxes.remove(&name);
    }

    /// One communicator's letters, and whether any have just come for another. Whether peers are
    /// still there is for the data lanes to find.
    pub(super) fn collect(&self, name: LaneId) -> (Vec<Letter>, bool) {
        let Office { lane: Some(lane), boxes, peers } = &mut *lock(&self.0) else {
            return Default::default();
        };
        let mut for_others = false;
        peers.clear();
        let _ = lane.senders(peers);
        for &from in &*peers {
            while let Ok(Some([addressee, signed])) = lane.receive(from, 0) {
                if let Some(letters) = boxes.get_mut(&LaneId(addressee)) {
                    let message = postcard::from_bytes(lane.payload(from)).ok();
                    let is_passing = |message: &Option<Message>| {
                        message.as_ref().is_some_and(Message::is_passing)
                    };
                    if is_passing(&message) {
                        letters.retain(|older| older.from != from || !is_passing(&older.message));
                    }
                    // The letter that fills a box is made unreadable, which fails its communicator.
                    let message = message.filter(|_| letters.len() < MAX_UNREAD);
                    letters.truncate(MAX_UNREAD);
                    letters.push(Letter { from, signed, message });
                    for_others |= addressee != name.0;
                }
                lane.release(from);
            }
        }
        let _ = lane.flush();
        (boxes.get_mut(&name).map(std::mem::take).unwrap_or_default(), for_others)
    }

    /// Sends what there is room for, and returns whether the lane has finished with it.
    pub(super) fn send(
        &self,
        transport: &dyn Transport,
        name: LaneId,
        rank: usize,
        members: &[usize],
        outbox: &mut Vec<(usize, Message)>,
    ) -> bool {
        let Office { lane: Some(lane), peers: laggards, .. } = &mut *lock(&self.0) else {
            return true;
        };
        laggards.clear();
        lane.laggards(laggards);
        outbox.retain(|(to, message)| {
            // Notes must not use up the room that bad news may need, at a peer that never looks.
            let held_back = message.is_passing() && laggards.contains(&members[*to]);
            let send = |bytes: Vec<u8>| lane.send(&[members[*to]], [name.0, rank as u64], &bytes);
            let is_kept = held_back || postcard::to_vec(message).map(send) == Ok(Ok(false));
            if !is_kept {
                transport.knock(members[*to]);
            }
            is_kept
        });
        // Each error is one lost peer's, and says nothing of what waits for the others.
        (0..=members.len()).find_map(|_| lane.flush().ok()).unwrap_or(true)
    }
}
