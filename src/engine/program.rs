//! A plan in the form that the interpreter runs, with all that can be read off a step ahead of time.

use raben_algorithms::tree::Node;
use raben_algorithms::{Buffer, Operand, Plan, Span, Step, Unit};
use std::ops::Range;

pub(crate) struct Program {
    /// The most elements in a segment.
    pub longest: usize,
    pub depth: usize,
    /// As in a [`Schedule`](raben_algorithms::Schedule).
    pub cells: Vec<usize>,
    pub has_scratch: bool,
    /// Whether it is a root's, and takes or sends each block in one step.
    pub is_star: bool,
    /// Every step of a segment, in order. A call of one segment needs no more.
    pub whole: Vec<Instruction>,
    /// One pass of the pipeline, if there can be several segments.
    pub stages: Vec<Stage>,
}

/// The rounds that follow each other on one segment.
pub(crate) struct Stage {
    pub lag: usize,
    /// Their places among all steps.
    pub steps: Range<usize>,
}

pub(crate) struct Instruction {
    /// As in the plan's outline.
    pub step: Step,
    pub senders: Vec<usize>,
    /// A span that is as long as each operand.
    pub measure: Span,
    pub way: Way,
    /// The reduction tree of its operands, with children before their parents.
    pub pairings: Vec<Pairing>,
    /// Whether it stores a part of the output that the call never reads.
    pub is_final: bool,
}

/// How a step is carried out.
#[derive(Clone, Copy)]
#[repr(u8)] // A plain tag is quicker to branch on.
pub(crate) enum Way {
    /// The transport takes the measure from where it lies.
    Send,
    /// This rank's message is copied to the measure.
    Take(usize),
    /// The measure is copied to this span.
    Copy(Span),
    Merge(Merge),
    /// Any other result that is only stored.
    Keep,
    /// It goes back in the message that came from this rank.
    Reply(usize),
    /// It goes in a new message.
    Pass,
}

/// One message is combined with a local span, and the result is only stored.
#[derive(Clone, Copy)]
pub(crate) struct Merge {
    pub from: usize,
    pub own: Span,
    pub is_own_first: bool,
    pub store: Span,
}

/// A node of the reduction tree. Unless it is the root, its value is kept as a partial result.
#[derive(Clone, Copy)]
pub(crate) struct Pairing {
    pub left: Value,
    pub right: Value,
    pub partial: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Value {
    Operand(u32),
    Partial(u32),
}

impl Program {
    pub fn new(Plan { algorithm, cut, longest, depth, stages, outline }: Plan) -> Self {
        let reads_output =
            outline.steps().flat_map(Step::reads).any(|span| span.buffer == Buffer::Output);
        let (mut whole, mut starts) = (Vec::new(), vec![0]);
        for round in outline.rounds {
            whole.extend(round.into_iter().map(|step| Instruction::new(step, reads_output)));
            starts.push(whole.len());
        }
        let stage = |rounds: &[raben_algorithms::Stage]| Stage {
            lag: rounds[0].lag,
            steps: starts[rounds[0].round]..starts[rounds[rounds.len() - 1].round + 1],
        };
        let stages = stages.chunk_by(|a, b| a.lag == b.lag).filter(|_| cut.segments > 1);
        let has_scratch = outline.scratch > 0 || !outline.cells.is_empty();
        Self {
            longest,
            depth,
            cells: outline.cells,
            is_star: algorithm.collective.is_rooted()
                && algorithm.collective.unit() != Unit::Element
                && !has_scratch
                && whole.len() > 1,
            has_scratch,
            whole,
            stages: stages.map(stage).collect(),
        }
    }

    #[inline]
    pub fn steps_of(&self, stage: &Stage) -> &[Instruction] {
        &self.whole[stage.steps.clone()]
    }
}

impl Instruction {
    fn new(step: Step, reads_output: bool) -> Self {
        let senders: Vec<_> = step.senders().collect();
        let way = match (&step.operands[..], step.store, &step.send[..]) {
            (&[Operand::Peer(from)], Some(_), []) => Way::Take(from),
            ([Operand::Local(_)], Some(to), []) => Way::Copy(to),
            (&[Operand::Local(own), Operand::Peer(from)], Some(store), []) => {
                Way::Merge(Merge { from, own, is_own_first: true, store })
            }
            (&[Operand::Peer(from), Operand::Local(own)], Some(store), []) => {
                Way::Merge(Merge { from, own, is_own_first: false, store })
            }
            (_, _, []) => Way::Keep,
            ([Operand::Local(_)], None, _) => Way::Send,
            (_, _, &[peer]) if senders.contains(&peer) => Way::Reply(peer),
            _ => Way::Pass,
        };
        let is_final =
            !reads_output && step.store.is_some_and(|span| span.buffer == Buffer::Output);
        let mut pairings = Vec::new();
        flatten(&Node::root(step.operands.len()), 0, &mut pairings);
        Self { measure: step.measure(), step, senders, way, pairings, is_final }
    }
}

/// Partial results make a stack, of which `depth` are in use.
fn flatten(node: &Node, depth: u32, pairings: &mut Vec<Pairing>) -> Value {
    let Some([left, right]) = node.children() else {
        return Value::Operand(node.members().start as u32);
    };
    let (left, right) = (flatten(&left, depth, pairings), flatten(&right, depth + 1, pairings));
    pairings.push(Pairing { left, right, partial: depth as usize });
    Value::Partial(depth)
}
