//! Alltoalls.
//!
//! Cost: `direct` has one hop of p-1 messages, and moves each block once. `bruck` has ceil(log2 p)
//! hops of one message, and moves half of the blocks at each. `pairwise` has p hops of one message,
//! which may be long however many ranks there are.

use super::{Ranks, input, output};
use crate::builder::Builder;
use crate::tree;

pub(crate) fn direct(schedule: &mut Builder, ranks: Ranks) {
    ranks.others().for_each(|other| schedule.send(input(other), other));
    schedule.copy(input(ranks.me), output(ranks.me));
    schedule.next_round();
    ranks.others().rev().for_each(|other| schedule.receive(output(other), other));
}

/// Two ranks meet in the round that their numbers add up to, so that they can swap in place.
pub(crate) fn pairwise(schedule: &mut Builder, ranks: Ranks) {
    schedule.copy(input(ranks.me), output(ranks.me));
    for round in 0..ranks.size {
        let partner =
            Some((round + ranks.size - ranks.me) % ranks.size).filter(|&it| it != ranks.me);
        partner.into_iter().for_each(|partner| schedule.send(input(partner), partner));
        schedule.next_round();
        partner.into_iter().for_each(|partner| schedule.receive(output(partner), partner));
    }
}

/// A block that has a distance to go makes one hop for each bit of it.
pub(crate) fn bruck(schedule: &mut Builder, ranks: Ranks) {
    let mut by_distance: Vec<_> =
        (0..ranks.size).map(|distance| input(ranks.ahead(distance))).collect();
    let outgoing = schedule.cells(std::iter::repeat_n(0, ranks.size / 2));
    for bit in tree::distances(ranks.size) {
        let moving: Vec<_> = (0..ranks.size).filter(|distance| distance & bit != 0).collect();
        let incoming = schedule.cells(moving.iter().map(|_| 0));
        for (at, &distance) in moving.iter().enumerate() {
            schedule.copy(by_distance[distance], outgoing.part(at..at + 1));
            by_distance[distance] = incoming.part(at..at + 1);
        }
        schedule.send(outgoing.part(0..moving.len()), ranks.ahead(bit));
        schedule.next_round();
        schedule.receive(incoming, ranks.behind(bit));
    }
    for (distance, block) in by_distance.into_iter().enumerate() {
        schedule.copy(block, output(ranks.behind(distance)));
    }
}
