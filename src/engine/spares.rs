//! The lanes and plans of communicators that have ended, kept for the next of the same ranks.
//!
//! Mapping memory, connecting and planning take many times as long as all else in making one.

use super::World;
use super::lane::AnyLane;
use super::plans::Plans;
use crate::Error;
use crate::control::Controller;
use crate::progress::sync::{Mutex, lock};
use bytemuck::{Pod, Zeroable};
use raben_transport::LaneId;
use std::sync::Arc;

/// Enough for a grid's row and column.
const KEPT: usize = 2;

/// What is slow to make of a communicator.
pub(crate) struct Kit {
    /// For collectives, and for transfers.
    pub(super) lanes: [AnyLane; 2],
    pub(super) plans: Plans,
}

/// The oldest first.
#[derive(Default)]
pub(crate) struct Spares(Mutex<Vec<Spare>>);

/// The spares that one thread has taken out, to settle with other ranks which to use.
pub(crate) struct Hand<'a> {
    owner: &'a Spares,
    spares: Vec<Spare>,
}

struct Spare {
    offer: Offer,
    members: Arc<[usize]>,
    kit: Kit,
}

/// What a rank tells the others of a spare.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Offer {
    /// The name of its last communicator, which is never 0.
    name: u64,
    /// The messages that this rank has sent in it, less those that it has taken.
    balance: u64,
}

pub(crate) type Offers = [Offer; KEPT];

impl Kit {
    pub(super) fn new(world: &World, name: LaneId, members: &[usize]) -> Result<Self, Error> {
        let open = |nth| world.transport.open(LaneId(name.0 + nth), members).map(AnyLane::new);
        // The spares may be what has used up the address space.
        let insist = |nth| {
            open(nth).or_else(|error| if world.spares.clear() { open(nth) } else { Err(error) })
        };
        Ok(Self { lanes: [insist(0)?, insist(1)?], plans: Plans::new(world, members) })
    }
}

impl Spares {
    /// Takes what can serve again from a communicator that has just been left.
    pub(super) fn keep(
        &self,
        control: &Controller,
        was_closed: bool,
        mut lanes: [&mut AnyLane; 2],
        plans: &mut Plans,
    ) {
        // A failure may have left a message half written.
        if !control.state.has_failed()
            && let [Some(first), Some(second)] =
                lanes.each_mut().map(|lane| lane.get().rest(was_closed))
        {
            let offer = Offer { name: control.lane.0, balance: first.wrapping_add(second).into() };
            let members = Arc::clone(&control.members);
            let plans = plans.bequeath(&control.world, &members);
            let kit = Kit { lanes: lanes.map(AnyLane::take), plans };
            self.change(|spares| spares.push(Spare { offer, members, kit }));
        }
    }

    pub fn take(&self) -> Hand<'_> {
        Hand { owner: self, spares: std::mem::take(&mut lock(&self.0)) }
    }

    /// Returns whether there were any.
    pub fn clear(&self) -> bool {
        !std::mem::take(&mut *lock(&self.0)).is_empty()
    }

    fn change(&self, add: impl FnOnce(&mut Vec<Spare>)) {
        let mut spares = lock(&self.0);
        add(&mut spares);
        let surplus = spares.len().saturating_sub(KEPT);
        // Unmapping them is slow, so the lock goes first.
        let _oldest = Vec::from_iter(spares.drain(..surplus));
        drop(spares);
    }
}

impl Hand<'_> {
    pub fn offers(&self) -> Offers {
        std::array::from_fn(|at| self.spares.get(at).map_or(Offer::zeroed(), |spare| spare.offer))
    }

    /// One that all of `members` have offered, with no message unread. They all pick the same.
    pub fn pick<'a>(
        mut self,
        members: &[usize],
        offers: impl Iterator<Item = &'a Offers> + Clone,
    ) -> Option<Kit> {
        let unread = |name: u64| {
            offers.clone().try_fold(0_u32, |sum, offers| {
                let offer = offers.iter().find(|offer| offer.name == name)?;
                Some(sum.wrapping_add(offer.balance as u32))
            })
        };
        let is_theirs = |spare: &Spare| *spare.members == *members;
        self.spares.retain(|it| !(is_theirs(it) && matches!(unread(it.offer.name), Some(1..))));
        let fits = |spare: &Spare| is_theirs(spare) && unread(spare.offer.name).is_some();
        let fitting = (0..self.spares.len()).filter(|&at| fits(&self.spares[at]));
        let at = fitting.max_by_key(|&at| self.spares[at].offer.name)?;
        let mut kit = self.spares.remove(at).kit;
        kit.lanes.iter_mut().for_each(|lane| lane.get().resume());
        Some(kit)
    }
}

impl Drop for Hand<'_> {
    fn drop(&mut self) {
        self.owner.change(|newer| drop(newer.splice(..0, self.spares.drain(..))));
    }
}

#[cfg(test)]
mod tests {
    use crate::{Communicator, Error, Settings, TransportChoice};

    fn spares(world: &Communicator) -> usize {
        world.channel.world.spares.take().spares.len()
    }

    #[test]
    fn a_spare_serves_the_same_ranks_once_all_have_it() -> Result<(), Error> {
        let counts = crate::threads(3, |mut world| {
            let (rank, mut counts, mut held) = (world.rank(), Vec::new(), Vec::new());
            let mut hold = |copy: Communicator| (counts.push(spares(&copy)), held.push(copy));
            world.duplicate()?.barrier()?;
            hold(world.split(0, -(rank as i64))?);
            hold(world.duplicate()?);

            let kept_by_one = world.duplicate().map(|copy| (rank == 0).then_some(copy))?;
            hold(world.duplicate()?);
            drop(kept_by_one);
            hold(world.duplicate()?);
            Ok(counts)
        })?;
        assert_eq!(counts, [[1, 0, 0, 0], [1, 0, 1, 0], [1, 0, 1, 0]]);
        Ok(())
    }

    #[test]
    fn connections_are_kept_only_after_close() {
        let counts = Settings::default().transport(TransportChoice::Tcp).threads(3, |mut world| {
            world.duplicate()?.barrier()?;
            let dropped = spares(&world);
            world.duplicate()?.close()?;
            let (closed, mut next) = (spares(&world), world.duplicate()?);
            let counts = [dropped, closed, spares(&world)];
            next.barrier().map(|()| counts)
        });
        assert_eq!(counts, Ok(vec![[0, 1, 0]; 3]));
    }
}
