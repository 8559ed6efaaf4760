//! The neighbourhood collectives: one hop, with one message along each edge.

use super::{input, output};
use crate::builder::Builder;
use crate::neighbours::Neighbours;
use crate::schedule::Span;

pub(crate) fn allgather(schedule: &mut Builder, rank: usize, graph: &Neighbours) {
    exchange(schedule, rank, graph, |_| input(0));
}

pub(crate) fn alltoall(schedule: &mut Builder, rank: usize, graph: &Neighbours) {
    exchange(schedule, rank, graph, input);
}

fn exchange(schedule: &mut Builder, rank: usize, graph: &Neighbours, block: fn(usize) -> Span) {
    for (place, peer) in graph.outgoing().filter(|&(_, peer)| peer != rank) {
        schedule.send(block(place), peer);
    }
    graph.loops(rank).for_each(|(from, to)| schedule.copy(block(from), output(to)));
    schedule.next_round();
    for (place, peer) in graph.incoming().filter(|&(_, peer)| peer != rank) {
        schedule.receive(output(place), peer);
    }
}
