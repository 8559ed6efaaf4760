//! Numbers ranks afresh where hosts take turns, so that each host has one run.
//!
//! Otherwise a host's link would carry what each of its ranks sends, and not what one would.

use crate::collective::{Collective, Unit};
use crate::placement::Placement;
use crate::schedule::{Buffer, Operand, Schedule, Span};

/// Each rank's *place* in an order that keeps the ranks of a host together. Rank 0 stays first.
#[derive(Debug)]
pub(crate) struct Regrouping {
    ranks: Vec<usize>,
    places: Vec<usize>,
}

impl Regrouping {
    /// With the placement of its places. `None` if each host has one run already.
    pub fn of(placement: &Placement) -> Option<(Self, Placement)> {
        (placement.hosts() < placement.runs()).then_some(())?;
        let mut ranks = Vec::from_iter(0..placement.ranks());
        ranks.sort_by_cached_key(|&rank| placement.host_of(rank));
        let mut places = vec![0; ranks.len()];
        ranks.iter().enumerate().for_each(|(place, &rank)| places[rank] = place);
        let hosts = Vec::from_iter(ranks.iter().map(|&rank| placement.host_of(rank)));
        Some((Self { ranks, places }, Placement::of_hosts(&hosts)))
    }

    pub fn place(&self, rank: usize) -> usize {
        self.places[rank]
    }

    /// Turns a schedule that names peers and blocks by place into one that names them by rank.
    pub fn undo(&self, schedule: &mut Schedule, collective: Collective) {
        let rename = |place: &mut usize| *place = self.ranks[*place];
        // A buffer of one block has only the first, which keeps its number.
        let rename_block = |span: &mut Span| {
            if collective.unit() != Unit::Element && span.buffer != Buffer::Scratch {
                rename(&mut span.start);
            }
        };
        schedule.cells.iter_mut().for_each(rename);
        for step in schedule.rounds.iter_mut().flatten() {
            step.send.iter_mut().for_each(rename);
            step.store.iter_mut().for_each(rename_block);
            step.operands.iter_mut().for_each(|operand| match operand {
                Operand::Local(span) => rename_block(span),
                Operand::Peer(place) => rename(place),
            });
        }
    }
}
