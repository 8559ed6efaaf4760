//! The checker: runs all ranks' schedules on symbols, and proves what they compute.

mod buffering;
mod symbols;

pub use buffering::check_buffering;

use crate::placement::Placement;
use crate::registry::Order;
use crate::schedule::{Buffer, Operand, Schedule, Span, Step};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use symbols::{Expressions, Symbol};

/// What a collective must compute.
#[derive(Clone, Copy, Debug)]
pub struct Goal<'a> {
    /// The ranks, and which of them share a host.
    pub placement: &'a Placement,
    /// The number of elements in each rank's input and in the result.
    pub len: usize,
    /// The one rank that gets the result, or `None` if all do.
    pub root: Option<usize>,
    /// The order in which operands must combine.
    pub order: Order,
}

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
/// - every output element is exactly the goal's expression over the inputs at its index;
/// - no input is written, and with `in_place` nothing is read after it was overwritten;
/// - every message is taken in the round after it was sent, so that no rank waits forever;
/// - a rank that gets a result has heard, at some remove, from every other, even if it is empty.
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
    states.iter().filter(|state| state.gets_result).try_for_each(|state| {
        let verdict = state.verify(goal, tree, &mut expressions);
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
struct State {
    rank: usize,
    in_place: bool,
    gets_result: bool,
    buffers: [Vec<Option<Symbol>>; 3],
    heard_from: Vec<bool>,
}

impl State {
    fn new(rank: usize, goal: &Goal, schedule: &Schedule, in_place: bool) -> Self {
        let input = (0..goal.len).map(|index| Some(Symbol::input(rank, index))).collect();
        Self {
            rank,
            in_place,
            gets_result: goal.root.is_none_or(|root| root == rank),
            buffers: [input, vec![None; goal.len], vec![None; schedule.scratch]],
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
        senders.sort_unstable();
        let store = step.store.map(|store| self.resolve(store));
        let clashes = |read| store.is_some_and(|store| store != read && store.overlaps(read));
        let problem = if step.operands.is_empty() {
            "has a step with no operand"
        } else if senders.windows(2).any(|pair| pair[0] == pair[1]) {
            "takes two messages from one peer in one step"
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
        if span.buffer == Buffer::Output && !self.gets_result {
            return Err("touches an output that it does not have".into());
        }
        let buffer = &mut self.buffers[self.resolve(span).buffer as usize];
        buffer.get_mut(span.range()).ok_or_else(|| format!("overruns its buffer with {span:?}"))
    }

    fn resolve(&self, span: Span) -> Span {
        let aliased = self.in_place && span.buffer == Buffer::Output;
        Span { buffer: if aliased { Buffer::Input } else { span.buffer }, ..span }
    }

    fn verify(&self, goal: &Goal, tree: u32, expressions: &mut Expressions) -> Result<(), String> {
        let output = self.resolve(Span::whole(Buffer::Output, goal.len)).buffer;
        for (index, symbol) in self.buffers[output as usize].iter().enumerate() {
            let symbol = symbol.ok_or_else(|| format!("never writes output {index}"))?;
            let right = match goal.order {
                Order::Tree => symbol.expression == tree,
                Order::Any => expressions.uses_each_rank_once(symbol.expression),
            };
            if !right || symbol.index != index {
                let got = expressions.written(symbol.expression);
                return Err(format!(
                    "ends with {got} of inputs {} in output {index}",
                    symbol.index
                ));
            }
        }
        match self.heard_from.iter().position(|heard| !heard) {
            Some(silent) => Err(format!("finishes without hearing from rank {silent}")),
            None => Ok(()),
        }
    }
}
