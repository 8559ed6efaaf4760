//! The neighbourhood collectives: one message along each edge, as a rule in one hop.

use super::{input, output};
use crate::builder::Builder;
use crate::neighbours::Neighbours;
use crate::schedule::Span;
use std::collections::BTreeMap;

/// A transport buffers two segments for each of so many edges to one peer. Where there are more, as
/// in a stencil that wraps round a few ranks, they take a hop each.
const AT_ONCE: usize = 4;

pub(crate) fn allgather(schedule: &mut Builder, rank: usize, graph: &Neighbours) {
    exchange(schedule, rank, graph, |_| input(0));
}

pub(crate) fn alltoall(schedule: &mut Builder, rank: usize, graph: &Neighbours) {
    exchange(schedule, rank, graph, input);
}

fn exchange(schedule: &mut Builder, rank: usize, graph: &Neighbours, block: fn(usize) -> Span) {
    let hops = if graph.parallel > AT_ONCE { graph.parallel } else { 1 };
    let by_hop = |edges: &mut dyn Iterator<Item = (usize, usize)>| {
        let (mut by_hop, mut seen) = (vec![Vec::new(); hops], BTreeMap::new());
        for (place, peer) in edges.filter(|&(_, peer)| peer != rank) {
            let earlier = *seen.entry(peer).and_modify(|count| *count += 1).or_insert(0);
            by_hop[earlier % hops].push((place, peer));
        }
        by_hop
    };
    let mut loops = graph.loops(rank);
    for (sent, taken) in
        by_hop(&mut graph.outgoing()).into_iter().zip(by_hop(&mut graph.incoming()))
    {
        sent.into_iter().for_each(|(place, peer)| schedule.send(block(place), peer));
        loops.by_ref().for_each(|(from, to)| schedule.copy(block(from), output(to)));
        schedule.next_round();
        taken.into_iter().for_each(|(place, peer)| schedule.receive(output(place), peer));
    }
}
