//! A lane that takes shared memory to the members on this host, and a network to the others.

use crate::shm::ShmLane;
use crate::{Delivery, Error, Fill, Header, Inbox, Lane};

/// A lane that can say whether it has room before it is given a message.
pub(crate) trait FarLane: Lane {
    fn has_room(&mut self, to: &[usize]) -> Result<bool, Error>;

    /// There must be room.
    fn write(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<(), Error>;
}

pub(crate) struct SplitLane {
    near: ShmLane,
    far: Box<dyn FarLane>,
    /// Each member's place on the near lane, and the member at each such place.
    places: Vec<Option<usize>>,
    neighbours: Vec<usize>,
    to: [Vec<usize>; 2],
    copy: Vec<u8>,
}

/// The messages of both sides.
struct Both<'a> {
    near: &'a dyn Inbox,
    far: &'a dyn Inbox,
    places: &'a [Option<usize>],
}

impl SplitLane {
    /// The far lane has all members, and the near one those that are `neighbours`.
    pub fn new(
        near: ShmLane,
        far: Box<dyn FarLane>,
        members: usize,
        neighbours: Vec<usize>,
    ) -> Self {
        let mut places = vec![None; members];
        neighbours.iter().enumerate().for_each(|(place, &member)| places[member] = Some(place));
        Self { near, far, places, neighbours, to: Default::default(), copy: Vec::new() }
    }

    fn sort(&mut self, to: &[usize]) {
        self.to.iter_mut().for_each(Vec::clear);
        for &peer in to {
            self.to[usize::from(self.places[peer].is_none())]
                .push(self.places[peer].unwrap_or(peer));
        }
    }

    fn rename(&self, places: &mut [usize]) {
        places.iter_mut().for_each(|place| *place = self.neighbours[*place]);
    }
}

impl Inbox for Both<'_> {
    fn payload(&self, from: usize) -> &[u8] {
        self.places[from].map_or_else(|| self.far.payload(from), |place| self.near.payload(place))
    }
}

impl Inbox for SplitLane {
    fn payload(&self, from: usize) -> &[u8] {
        self.places[from].map_or_else(|| self.far.payload(from), |place| self.near.payload(place))
    }
}

impl Lane for SplitLane {
    fn send_with(
        &mut self,
        to: &[usize],
        header: Header,
        len: usize,
        fill: &mut Fill,
    ) -> Result<bool, Error> {
        self.sort(to);
        let Self { near, far, places, to: [to_near, to_far], copy, .. } = self;
        if to_near.is_empty() {
            return far.send_with(to_far, header, len, &mut |far, room| {
                fill(&Both { near, far, places }, room)
            });
        }
        let sent = (to_far.is_empty() || far.has_room(to_far)?)
            && near.send_with(to_near, header, len, &mut |near, room| {
                fill(&Both { near, far: &**far, places }, room);
                if !to_far.is_empty() {
                    room[..].clone_into(copy);
                }
            })?;
        Ok(sent && far.write(to_far, header, copy).map(|()| true)?)
    }

    fn send(&mut self, to: &[usize], header: Header, payload: &[u8]) -> Result<bool, Error> {
        self.sort(to);
        let [to_near, to_far] = &self.to;
        let sent = (to_far.is_empty() || self.far.has_room(to_far)?)
            && self.near.send(to_near, header, payload)?;
        Ok(sent && self.far.write(to_far, header, payload).map(|()| true)?)
    }

    fn reply(&mut self, peer: usize, header: Header, rewrite: &mut Fill) -> Result<bool, Error> {
        let Self { near, far, places, .. } = self;
        match places[peer] {
            Some(place) => near.reply(place, header, &mut |near, room| {
                rewrite(&Both { near, far: &**far, places }, room)
            }),
            None => {
                far.reply(peer, header, &mut |far, room| rewrite(&Both { near, far, places }, room))
            }
        }
    }

    fn receive(&mut self, from: usize, expected: usize) -> Result<Option<Header>, Error> {
        match self.places[from] {
            Some(place) => {
                self.near.receive(place, expected).map_err(|_| Error::Malformed { rank: from })
            }
            None => self.far.receive(from, expected),
        }
    }

    fn deliver(&mut self, from: usize, header: Header, room: &mut [u8]) -> Result<Delivery, Error> {
        match self.places[from] {
            Some(_) => Ok(Delivery::Declined),
            None => self.far.deliver(from, header, room),
        }
    }

    fn release(&mut self, from: usize) {
        match self.places[from] {
            Some(place) => self.near.release(place),
            None => self.far.release(from),
        }
    }

    fn flush(&mut self) -> Result<bool, Error> {
        Ok(self.near.flush()? & self.far.flush()?)
    }

    fn senders(&mut self, found: &mut Vec<usize>) -> Result<(), Error> {
        let before = found.len();
        self.near.senders(found)?;
        self.rename(&mut found[before..]);
        self.far.senders(found)
    }

    fn laggards(&self, found: &mut Vec<usize>) {
        let before = found.len();
        self.near.laggards(found);
        self.rename(&mut found[before..]);
        self.far.laggards(found);
    }

    fn rest(&mut self, peers_are_done: bool) -> Option<u32> {
        Some(self.far.rest(peers_are_done)?.wrapping_add(self.near.rest(peers_are_done)?))
    }

    fn resume(&mut self) {
        self.near.resume();
        self.far.resume();
    }
}
