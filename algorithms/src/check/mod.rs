//! The checker: runs all ranks' schedules on symbols, and proves what they compute.

mod buffering;
mod goal;
mod symbols;

pub use buffering::check_buffering;
pub use goal::Goal;

use crate::collective::Unit;
use crate::registry::Order;
use crate::schedule::{Buffer, Operand, Schedule, Span, Step};
use goal::Wanted;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use symbols::{Expressions, Symbol};

/// The first thing that the checker found wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rank {rank} {problem}")]
pub struct Flaw {
    /// The rank on which it shows.
    pub rank: usize,
    /// What that rank does.
    pub problem: String,
}

/// Proves that `schedules`, one for each rank, reach `goal`:
///
/// - every output element is exactly the goal's expression over the inputs;
/// - no input is written, and with `in_place` nothing is read after it was overwritten;
/// - every message is taken in the round after it was sent, so that no rank waits forever;
/// - a rank has heard, at some remove, from all whose inputs it gets, even if they are empty.
pub fn check(schedules: &[Schedule], goal: &Goal, in_place: bool) -> Result<(), Flaw> {
    let ranks = goal.placement.ranks();
    let rounds = schedules.first().map_or(0, |schedule| schedule.rounds.len());
    let fits = |rank: &usize| schedules.get(*rank).is_some_and(|s| s.rounds.len() == rounds);
    if let Some(rank) = (0..ranks).find(|rank| !fits(rank)) {
        return Err(Flaw { rank, problem: format!("has no schedule of {rounds} rounds") });
    }

    let mut expressions = Expressions::new(ranks);
    let mut states: Vec<_> =
        (0..ranks).map(|rank| State::new(rank, goal, &schedules[rank], in_place)).collect();
    let mut arrived = Mail::new();
    for round in 0..=rounds {
        let mut sent = Mail::new();
        for (state, schedule) in states.iter_mut().zip(schedules) {
            for step in schedule.rounds.get(round).into_iter().flatten() {
                state.run(step, &mut arrived, &mut sent, &mut expressions).map_err(|problem| {
                    Flaw { rank: state.rank, problem: format!("{problem}, in round {round}") }
                })?;
            }
        }
        if let Some((&(from, rank), _)) = arrived.iter().find(|(_, queue)| !queue.is_empty()) {
            let problem = format!("leaves a message from rank {from} untaken, in round {round}");
            return Err(Flaw { rank, problem });
        }
        arrived = sent;
    }

    let tree = expressions.reduction_tree(goal.placement);
    states.iter().try_for_each(|state| {
        let verdict = state.verify(tree, &mut expressions);
        verdict.map_err(|problem| Flaw { rank: state.rank, problem })
    })
}

/// The messages of one round, by sender and receiver.
type Mail = BTreeMap<(usize, usize), VecDeque<Rc<Message>>>;

struct Message {
    payload: Vec<Symbol>,
    heard_from: Vec<bool>,
}

/// One rank's memory. `None` is an element that nothing has written.
struct State<'a> {
    rank: usize,
    goal: &'a Goal<'a>,
    cells: &'a [usize],
    in_place: bool,
    /// Where the input and the output lie, in their own buffers or in place in the first.
    extents: [Range<usize>; 2],
    buffers: [Vec<Option<Symbol>>; 3],
    heard_from: Vec<bool>,
}

impl<'a> State<'a> {
    fn new(rank: usize, goal: &'a Goal, schedule: &'a Schedule, in_place: bool) -> Self {
        let [input, output] = goal.buffers(rank);
        let symbol = |at| input.contains(&at).then(|| Symbol::input(rank, at - input.start));
        let first = (0..input.end.max(output.end)).map(symbol).collect();
        Self {
            rank,
            goal,
            cells: &schedule.cells,
            in_place,
            buffers: [first, vec![None; output.end], vec![None; schedule.scratch]],
            extents: [input, output],
            heard_from: (0..goal.placement.ranks()).map(|other| other == rank).collect(),
        }
    }

    fn run(
        &mut self,
        step: &Step,
        arrived: &mut Mail,
        sent: &mut Mail,
        expressions: &mut Expressions,
    ) -> Result<(), String> {
        self.check_form(step)?;
        let mut operands = Vec::with_capacity(step.operands.len());
        for operand in &step.operands {
            operands.push(match *operand {
                Operand::Local(span) => self.read(span)?,
                Operand::Peer(peer) => self.take(peer, arrived)?,
            });
        }
        if let Some(other) = operands.iter().find(|operand| operand.len() != step.len) {
            return Err(format!("takes {} elements for a step of {}", other.len(), step.len));
        }
        let payload = expressions.combine(&operands)?;
        if let Some(store) = step.store {
            let misfits = |(cell, symbol): (usize, &Symbol)| {
                let block = self.goal.block_of(symbol.expression, symbol.index);
                block.is_some_and(|block| self.cells.get(cell) != Some(&block))
            };
            if store.buffer == Buffer::Scratch && store.range().zip(&payload).any(misfits) {
                return Err("puts a block in a cell of another length".into());
            }
            self.span(store)?.iter_mut().zip(&payload).for_each(|(to, &from)| *to = Some(from));
        }
        let message = Rc::new(Message { payload, heard_from: self.heard_from.clone() });
        for &peer in &step.send {
            sent.entry((self.rank, peer)).or_default().push_back(Rc::clone(&message));
        }
        Ok(())
    }

    /// The rules that let an interpreter run a step in one pass over its operands.
    fn check_form(&self, step: &Step) -> Result<(), String> {
        let mut senders: Vec<_> = step.senders().collect();
        let mut receivers = step.send.clone();
        [&mut senders, &mut receivers].into_iter().for_each(|ranks| ranks.sort_unstable());
        let store = step.store.map(|store| self.resolve(store));
        let clashes = |read| store.is_some_and(|store| store != read && store.overlaps(read));
        let is_scattered = |span: Span| span.buffer != Buffer::Scratch && span.len != 1;
        let mut spans = step.reads().chain(step.store).peekable();
        let counts_blocks = self.goal.collective.unit() != Unit::Element;
        let problem = if counts_blocks && (spans.peek().is_none() || spans.any(is_scattered)) {
            "has a step whose blocks cannot be found"
        } else if step.operands.is_empty() {
            "has a step with no operand"
        } else if senders.windows(2).any(|pair| pair[0] == pair[1]) {
            "takes two messages from one peer in one step"
        } else if receivers.windows(2).any(|pair| pair[0] == pair[1]) {
            "sends two messages to one peer in one step"
        } else if step.send.iter().any(|&peer| peer == self.rank || peer >= self.heard_from.len()) {
            "sends to a rank that is not a peer"
        } else if step.store.is_some_and(|store| store.buffer == Buffer::Input) {
            "writes its input"
        } else if step.store.is_some_and(|store| store.len != step.len) {
            "stores a result in a span of another length"
        } else if step.reads().map(|read| self.resolve(read)).any(clashes) {
            "stores a result over part of an operand"
        } else {
            return Ok(());
        };
        Err(problem.into())
    }

    fn take(&mut self, peer: usize, arrived: &mut Mail) -> Result<Vec<Symbol>, String> {
        let message = arrived.get_mut(&(peer, self.rank)).and_then(VecDeque::pop_front);
        let message = message.ok_or_else(|| format!("waits forever for rank {peer}"))?;
        self.heard_from.iter_mut().zip(&message.heard_from).for_each(|(own, more)| *own |= more);
        Ok(message.payload.clone())
    }

    fn read(&mut self, span: Span) -> Result<Vec<Symbol>, String> {
        let symbols: Option<_> = self.span(span)?.iter().copied().collect();
        symbols.ok_or_else(|| format!("reads {span:?}, which nothing has written"))
    }

    fn span(&mut self, span: Span) -> Result<&mut [Option<Symbol>], String> {
        let extent = self.extents.get(span.buffer as usize);
        if span.buffer == Buffer::Output && span.len > 0 && extent.is_some_and(Range::is_empty) {
            return Err("touches an output that it does not have".into());
        }
        let (fits, at) =
            (extent.is_none_or(|extent| span.range().end <= extent.len()), self.resolve(span));
        let memory = self.buffers[at.buffer as usize].get_mut(at.range()).filter(|_| fits);
        memory.ok_or_else(|| format!("overruns its buffer with {span:?}"))
    }

    fn resolve(&self, span: Span) -> Span {
        let aliased = self.in_place && span.buffer == Buffer::Output;
        let start =
            span.start + self.extents.get(span.buffer as usize).map_or(0, |extent| extent.start);
        Span { buffer: if aliased { Buffer::Input } else { span.buffer }, start, len: span.len }
    }

    fn verify(&self, tree: u32, expressions: &mut Expressions) -> Result<(), String> {
        let output = self.resolve(Span::whole(Buffer::Output, self.extents[1].len()));
        let mut prefix = None;
        for (index, symbol) in
            self.buffers[output.buffer as usize][output.range()].iter().enumerate()
        {
            let (symbol, (wanted, wanted_index)) =
                match (symbol, self.goal.wanted(self.rank, index)) {
                    (None, None) => continue,
                    (None, Some(_)) => return Err(format!("never writes output {index}")),
                    (Some(_), None) => {
                        return Err(format!("writes output {index}, which has no source"));
                    }
                    (Some(symbol), Some(wanted)) => (symbol, wanted),
                };
            let right = match (wanted, self.goal.order) {
                (Wanted::All, Order::Tree) => symbol.expression == tree,
                (Wanted::All, Order::Any) => expressions.uses_each_rank_once(symbol.expression),
                (Wanted::First(ranks), _) => {
                    symbol.expression == *prefix.get_or_insert_with(|| expressions.scan_tree(ranks))
                }
                (Wanted::Only(rank), _) => symbol.expression as usize == rank,
            };
            if !right || symbol.index != wanted_index {
                let got = expressions.written(symbol.expression);
                return Err(format!(
                    "ends with {got} of inputs {} in output {index}",
                    symbol.index
                ));
            }
        }
        match self.goal.awaited(self.rank).find(|&rank| !self.heard_from[rank]) {
            Some(silent) => Err(format!("finishes without hearing from rank {silent}")),
            None => Ok(()),
        }
    }
}
