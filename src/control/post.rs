//! The one control lane, on which all of a rank's communicators send and are sent messages.

use super::message::Message;
use super::roll::{ROLL_AFTER, RollCall, Stance, Tray};
use crate::Error;
use crate::progress::sync::{Mutex, lock, try_lock};
use raben_transport::{Lane, LaneId, Transport};
use std::collections::HashMap;
use std::time::Instant;

/// The most letters that are kept for one communicator, and the most refusals that it remembers.
pub(super) const MAX_UNREAD: usize = 1 << 20;

pub(crate) struct Post {
    office: Mutex<Office>,
    rolls: Mutex<Tray>,
}

struct Office {
    /// `None` once the rank has left.
    lane: Option<Box<dyn Lane>>,
    boxes: HashMap<LaneId, Vec<Letter>>,
    peers: Vec<usize>,
    size: usize,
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
    pub fn new(lane: Box<dyn Lane>, size: usize) -> Self {
        // Rolls are addressed to the control lane itself.
        let boxes = HashMap::from([(LaneId::CONTROL, Vec::new())]);
        let office = Mutex::new(Office { lane: Some(lane), boxes, peers: Vec::new(), size });
        Self { office, rolls: Mutex::default() }
    }

    pub fn close(&self) {
        lock(&self.office).lane = None;
    }

    pub fn has_box(&self, name: LaneId) -> bool {
        lock(&self.office).boxes.contains_key(&name)
    }

    pub(super) fn open_box(&self, name: LaneId) {
        lock(&self.office).boxes.insert(name, Vec::new());
    }

    pub(super) fn close_box(&self, name: LaneId) {
        lock(&self.office).boxes.remove(&name);
    }

    /// One communicator's letters, and whether any have just come for another. Whether peers are
    /// still there is for the data lanes to find.
    pub(super) fn collect(&self, name: LaneId) -> (Vec<Letter>, bool) {
        let Office { lane: Some(lane), boxes, peers, .. } = &mut *lock(&self.office) else {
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
        address: impl Fn(usize) -> usize,
        outbox: &mut Vec<(usize, Message)>,
    ) -> bool {
        let Office { lane: Some(lane), peers: laggards, size, .. } = &mut *lock(&self.office)
        else {
            return true;
        };
        laggards.clear();
        lane.laggards(laggards);
        outbox.retain(|(to, message)| {
            // Notes must not use up the room that bad news may need, at a peer that never looks.
            let held_back = message.is_passing() && laggards.contains(&address(*to));
            let send = |bytes: Vec<u8>| lane.send(&[address(*to)], [name.0, rank as u64], &bytes);
            let is_kept = held_back || postcard::to_vec(message).map(send) == Ok(Ok(false));
            if !is_kept {
                transport.knock(address(*to));
            }
            is_kept
        });
        // Each error is one lost peer's, and says nothing of what waits for the others.
        (0..=*size).find_map(|_| lane.flush().ok()).unwrap_or(true)
    }

    /// Holds up a rank that has had a verdict. Its next call could otherwise end one that a peer has
    /// yet to fail.
    pub fn let_it_spread(&self, transport: &dyn Transport) {
        for _ in 0..20 {
            self.send(transport, LaneId::CONTROL, 0, |to| to, &mut lock(&self.rolls).outbox);
            std::thread::sleep(ROLL_AFTER / 100);
        }
    }

    /// Hands a roll call its letters, and sends what it has to say.
    pub fn attend(
        &self,
        call: &mut RollCall,
        transport: &dyn Transport,
        now: Instant,
        stance: impl FnOnce() -> Option<Stance>,
    ) -> Result<Option<Instant>, Error> {
        // A thread that finds it taken is not the only one awake, and could sign nothing.
        let Some(mut tray) = try_lock(&self.rolls) else { return Ok(Some(now + ROLL_AFTER)) };
        let (letters, for_others) = self.collect(LaneId::CONTROL);
        if for_others {
            transport.wake();
        }
        let letters = letters.into_iter().filter_map(|one| Some((one.from, one.message?)));
        let outcome =
            call.attend(letters, (now, |rank| transport.is_gone(rank)), stance, &mut tray);
        tray.outbox.retain(|&(to, _)| !transport.is_gone(to));
        self.send(transport, LaneId::CONTROL, 0, |to| to, &mut tray.outbox);
        outcome
    }
}
