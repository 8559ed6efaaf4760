//! Sorts a wire's packets by lane.
//!
//! A sender needs credit from the receiver for each message. So every packet can be taken off the
//! wire at once, and one that nobody wants yet stands in nobody's way.

use super::Wire;
use crate::transport::Closed;
use crate::{Header, LaneId, PER_PEER};
use bytemuck::{Pod, Zeroable};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

/// Credit comes back with a message, or by itself for [`PER_PEER`]. So twice that always leaves the
/// promised room.
pub(super) const CREDIT: usize = 2 * PER_PEER;

/// What a packet starts with, in the hosts' own byte order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Label {
    lane: u64,
    credit: u32,
    /// Not zero if the packet carries no message.
    is_bare: u32,
    pub header: Header,
}

pub(super) struct Switch {
    /// `None` once this rank has left.
    wire: Option<Box<dyn Wire>>,
    waker: Waker,
    gone: Vec<bool>,
    /// By lane and peer.
    links: BTreeMap<(u64, usize), Link>,
    closed: Closed,
}

#[derive(Default)]
pub(super) struct Link {
    pub packets: VecDeque<Vec<u8>>,
    /// What has come back since the lane last looked.
    pub credit: usize,
    pub is_malformed: bool,
}

impl Label {
    pub fn new(lane: LaneId, credit: usize, message: Option<Header>) -> Self {
        let (is_bare, header) = (message.is_none().into(), message.unwrap_or_default());
        Self { lane: lane.0, credit: credit as u32, is_bare, header }
    }

    pub fn of(packet: &[u8]) -> Option<Self> {
        packet.get(..size_of::<Self>()).map(bytemuck::pod_read_unaligned)
    }
}

impl Switch {
    pub fn new(wire: Box<dyn Wire>, size: usize, waker: Waker) -> Self {
        let (gone, links) = (vec![false; size], BTreeMap::new());
        Self { wire: Some(wire), waker, gone, links, closed: Closed::default() }
    }

    /// Takes in everything that has come.
    pub fn sort(&mut self) {
        self.sort_until(|_| false);
    }

    /// A poll that finds nothing takes time too, so this stops once the caller has enough.
    pub fn sort_until(&mut self, mut has_enough: impl FnMut(&mut Self) -> bool) {
        while !has_enough(self)
            && let Some(wire) = &mut self.wire
            && let Poll::Ready((from, packet)) =
                wire.poll_receive(&mut Context::from_waker(&self.waker))
        {
            // What this thread takes may be what another is asleep for.
            self.waker.wake_by_ref();
            match packet.and_then(|packet| Some((Label::of(&packet)?, packet))) {
                Some((label, packet)) => self.file(from, &label, packet),
                None => self.gone.get_mut(from).into_iter().for_each(|gone| *gone = true),
            }
        }
    }

    pub fn link(&mut self, lane: LaneId, peer: usize) -> &mut Link {
        self.links.entry((lane.0, peer)).or_default()
    }

    /// The peers whose packets are waiting on the lane.
    pub fn senders(&self, lane: LaneId) -> impl Iterator<Item = usize> {
        let links = self.links.range((lane.0, 0)..=(lane.0, usize::MAX));
        links.filter(|(_, link)| !link.packets.is_empty()).map(|((_, peer), _)| *peer)
    }

    pub fn send(&mut self, to: usize, packet: Vec<u8>) {
        if let Some(wire) = &mut self.wire {
            wire.send(to, packet);
        }
    }

    pub fn spare(&mut self, len: usize) -> Vec<u8> {
        self.wire.as_mut().map(|wire| wire.spare(len)).unwrap_or_default()
    }

    pub fn recycle(&mut self, packet: Vec<u8>) {
        if let Some(wire) = &mut self.wire {
            wire.recycle(packet);
        }
    }

    /// A wire's writer may hear of a peer's end later than its reader. To wait for it would blame a
    /// peer that has left in good order, and is owed only credit.
    pub fn is_flushed(&mut self, to: usize) -> bool {
        let context = &mut Context::from_waker(&self.waker);
        self.gone[to]
            || self.wire.as_mut().is_none_or(|wire| wire.poll_flush(to, context).is_ready())
    }

    pub fn is_gone(&self, rank: usize) -> bool {
        self.gone[rank]
    }

    pub fn now(&self) -> Instant {
        self.wire.as_ref().map_or_else(Instant::now, |wire| wire.now())
    }

    pub fn close(&mut self, lane: LaneId) {
        self.links.extract_if((lane.0, 0)..=(lane.0, usize::MAX), |_, _| true).for_each(drop);
        self.closed.insert(lane);
    }

    pub fn hang_up(&mut self) {
        self.wire = None;
    }

    fn file(&mut self, from: usize, label: &Label, packet: Vec<u8>) {
        let link = match self.links.entry((label.lane, from)) {
            Entry::Vacant(_) if self.closed.contains(LaneId(label.lane)) => return,
            entry => entry.or_default(),
        };
        link.credit = CREDIT.min(link.credit.saturating_add(label.credit as usize));
        if label.is_bare != 0 {
            return;
        }
        if link.packets.len() < CREDIT && packet.len() <= super::MAX_PACKET {
            link.packets.push_back(packet);
        } else {
            link.is_malformed = true;
        }
    }
}
