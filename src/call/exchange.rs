//! Works out where a call's blocks lie, and checks that they fit.

use super::Parts;
use crate::engine::{Blocks, Data, Place};
use crate::kernel::Combines;
use crate::signature::Signature;
use crate::{Buffers, Counts, Error, Graph};
use raben_algorithms::{Collective, Unit};

pub(super) struct Exchange<B: Buffers, K> {
    pub parts: Parts<B, K>,
    arrangement: Arrangement,
}

/// All that does not depend on the buffers' types.
struct Arrangement {
    counts: [Option<Counts>; 2],
    graph: Option<Graph>,
}

/// What a rank's input or output holds.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Nothing,
    /// The rank's own block.
    Own,
    Blocks(usize),
}

impl<B: Buffers, K: Combines> Exchange<B, K> {
    #[inline(always)]
    pub fn new(collective: Collective, root: usize, buffers: B, kernel: K) -> Self {
        let arrangement = Arrangement { counts: [None, None], graph: None };
        Self { parts: Parts::new(collective, root, buffers, kernel), arrangement }
    }

    #[inline(always)]
    pub fn counted(self, collective: Collective, counts: [Option<Counts>; 2]) -> Self {
        let arrangement = Arrangement { counts, ..self.arrangement };
        Self { parts: Parts { collective, ..self.parts }, arrangement }
    }

    #[inline(always)]
    pub fn on(mut self, graph: &Graph) -> Self {
        self.arrangement.graph = Some(graph.clone());
        self
    }

    /// Dropping it as a whole would take a call, and keep all of it out of registers.
    #[inline(always)]
    pub fn into_buffers(self) -> B {
        let Self { parts, arrangement: Arrangement { counts: [_input, _output], graph: _graph } } =
            self;
        let Parts { buffers, kernel: _kernel, .. } = parts;
        buffers
    }

    pub fn has_graph(&self) -> bool {
        self.arrangement.graph.is_some()
    }

    #[inline(always)]
    pub fn signature(&self, place: Place) -> Result<Signature, Error> {
        self.parts.check_root(place)?;
        let (Self { parts, arrangement }, lengths) = (self, self.parts.buffers.lengths()?);
        let sides = arrangement.sides(parts.collective, place.rank == parts.root, place);
        arrangement.check(sides, lengths, B::IN_PLACE, place)?;

        let [input, output] = arrangement.blocks(sides, lengths, B::IN_PLACE, place);
        let longest = input.longest().max(output.longest());
        let len = match parts.collective.unit() {
            Unit::PrivateBlock => 0,
            unit => unit.rounded(longest),
        };
        let root = arrangement.graph.as_ref().map_or(parts.root, Graph::number);
        Ok(Signature { root, ..parts.signature(len, place) })
    }

    #[inline(always)]
    pub fn data(&mut self, place: Place) -> Data<'_> {
        let Self { parts, arrangement } = self;
        let sides = arrangement.sides(parts.collective, place.rank == parts.root, place);
        let blocks = arrangement.blocks(
            sides,
            parts.buffers.lengths().unwrap_or_default(),
            B::IN_PLACE,
            place,
        );
        // In place, a scatter's root has its block already.
        let is_kept = B::IN_PLACE
            && !parts.collective.reduces()
            && matches!(sides, [Side::Blocks(_), Side::Own]);
        parts.data([sides[0] != Side::Nothing, sides[1] != Side::Nothing && !is_kept], Some(blocks))
    }
}

impl Arrangement {
    #[inline(always)]
    fn sides(&self, collective: Collective, is_root: bool, place: Place) -> [Side; 2] {
        use Collective::*;
        let all = Side::Blocks(place.size);
        let at_root = if is_root { all } else { Side::Nothing };
        match (collective, &self.graph) {
            (NeighborAllgather, Some(graph)) => [Side::Own, Side::Blocks(graph.sources().len())],
            (_, Some(graph)) => {
                [Side::Blocks(graph.destinations().len()), Side::Blocks(graph.sources().len())]
            }
            (Gather | Gatherv, _) => [Side::Own, at_root],
            (Scatter | Scatterv, _) => [at_root, Side::Own],
            (Allgather | Allgatherv, _) => [Side::Own, all],
            (ReduceScatter | ReduceScatterBlock, _) => [all, Side::Own],
            _ => [all, all],
        }
    }

    #[inline(always)]
    fn side(&self, side: usize, sides: [Side; 2], lengths: [usize; 2]) -> Blocks<'_> {
        match (sides[side], &self.counts[side]) {
            (Side::Nothing, _) => Blocks::Equal { start: 0, len: 0, count: 0 },
            (Side::Own, _) => Blocks::Equal { start: 0, len: lengths[side], count: 1 },
            (Side::Blocks(_), Some(counts)) => Blocks::Listed(&counts.0),
            (Side::Blocks(count), None) => {
                Blocks::Equal { start: 0, len: lengths[side] / count.max(1), count }
            }
        }
    }

    #[inline(always)]
    fn blocks(
        &self,
        sides: [Side; 2],
        lengths: [usize; 2],
        in_place: bool,
        place: Place,
    ) -> [Blocks<'_>; 2] {
        let [input, output] = [self.side(0, sides, lengths), self.side(1, sides, lengths)];
        let own_among = |all: Blocks| {
            let own = all.get(place.rank);
            Blocks::Equal { start: own.start, len: own.len(), count: 1 }
        };
        match sides {
            [Side::Own, Side::Blocks(_)] if in_place => [own_among(output), output],
            [Side::Blocks(_), Side::Own] if in_place => [input, own_among(input)],
            _ => [input, output],
        }
    }

    #[inline(always)]
    fn check(
        &self,
        sides: [Side; 2],
        lengths: [usize; 2],
        in_place: bool,
        place: Place,
    ) -> Result<(), Error> {
        self.check_side(0, sides[0], lengths[0], if in_place { "buffer" } else { "input" })?;
        self.check_side(1, sides[1], lengths[1], if in_place { "buffer" } else { "output" })?;
        if in_place && sides[0] == sides[1] && self.counts[0] != self.counts[1] {
            return Err(Error::argument("in place, the input and the output need the same counts"));
        }

        let blocks = self.blocks(sides, lengths, in_place, place);
        match &self.graph {
            Some(graph) => check_loops(graph, sides, blocks, place),
            None if sides[0] == Side::Nothing || sides[1] == Side::Nothing => Ok(()),
            None => check_own(sides, blocks, (place.rank, place.rank)),
        }
    }

    #[inline(always)]
    fn check_side(&self, side: usize, holds: Side, len: usize, name: &str) -> Result<(), Error> {
        match (holds, &self.counts[side]) {
            (Side::Blocks(count), Some(counts)) => counts.0.check(count, len, name),
            (Side::Blocks(count), None) if !len.is_multiple_of(count) => Err(Error::argument(
                format_args!("the {name} has {len} elements, which is not {count} equal blocks"),
            )),
            _ => Ok(()),
        }
    }
}

fn check_loops(
    graph: &Graph,
    sides: [Side; 2],
    blocks: [Blocks; 2],
    place: Place,
) -> Result<(), Error> {
    graph.edges(place)?.loops(place.rank).try_for_each(|edge| check_own(sides, blocks, edge))
}

/// No message checks the length of a block that a rank gives itself.
#[inline(always)]
fn check_own(
    sides: [Side; 2],
    blocks: [Blocks; 2],
    (from, to): (usize, usize),
) -> Result<(), Error> {
    let place = |side: usize, block| if sides[side] == Side::Own { 0 } else { block };
    match (blocks[0].get(place(0, from)).len(), blocks[1].get(place(1, to)).len()) {
        (sent, taken) if sent == taken => Ok(()),
        (sent, taken) => Err(Error::argument(format_args!(
            "this rank's own block has {sent} elements in the input and {taken} in the output"
        ))),
    }
}
