//! A plan in the form that the interpreter runs, with all that can be read off a step ahead of time.

use raben_algorithms::tree::Node;
use raben_algorithms::{Buffer, Operand, Plan, Span, Step, Unit};

pub(crate) struct Program {
    pub segments: usize,
    pub segment_len: usize,
    pub depth: usize,
    pub scratch: usize,
    /// As in a [`Schedule`](raben_algorithms::Schedule).
    pub cells: Vec<usize>,
    pub has_scratch: bool,
    /// Whether it is a root's, and takes or sends each block in one step.
    pub is_star: bool,
    /// Every step of the last segment, in order. A call of one segment needs no more.
    pub whole: Vec<Instruction>,
    /// One pass of the pipeline, if there can be several segments.
    pub stages: Vec<Stage>,
}

/// The rounds that follow each other on one segment.
pub(crate) struct Stage {
    pub lag: usize,
    /// For the segments before the last, if theirs are others.
    body: Option<Vec<Instruction>>,
    last: Vec<Instruction>,
}

pub(crate) struct Instruction {
    /// Where the schedule's spans count elements, these count bytes.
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
    pub fn new(plan: &Plan, element_size: usize) -> Self {
        let counts_elements = plan.algorithm.collective.unit() == Unit::Element;
        let last = plan.segments - 1;
        let reads_output = plan
            .schedule(0)
            .steps()
            .flat_map(Step::reads)
            .any(|span| span.buffer == Buffer::Output);
        let scale = if counts_elements { element_size } else { 1 };
        let instruction = |step| Instruction::new(scaled(step, scale), reads_output);
        let stage = |rounds: &[raben_algorithms::Stage]| {
            let of = |segment| {
                let steps = rounds.iter().flat_map(|one| &plan.schedule(segment).rounds[one.round]);
                steps.map(instruction).collect()
            };
            Stage { lag: rounds[0].lag, body: counts_elements.then(|| of(0)), last: of(last) }
        };
        let stages = plan.stages.chunk_by(|a, b| a.lag == b.lag).filter(|_| last > 0);
        let has_scratch = plan.scratch > 0 || !plan.schedule(0).cells.is_empty();
        let whole: Vec<_> = plan.schedule(last).steps().map(instruction).collect();
        let Plan { segments, segment_len, depth, scratch, .. } = *plan;
        Self {
            segments,
            segment_len,
            depth,
            scratch,
            cells: plan.schedule(0).cells.clone(),
            is_star: plan.algorithm.collective.is_rooted()
                && !counts_elements
                && !has_scratch
                && whole.len() > 1,
            has_scratch,
            whole,
            stages: stages.map(stage).collect(),
        }
    }
}

impl Stage {
    #[inline]
    pub fn instructions(&self, is_last: bool) -> &[Instruction] {
        self.body.as_ref().filter(|_| !is_last).unwrap_or(&self.last)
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
        // Only where spans count elements can a step have none.
        let measure = step.reads().next().or(step.store);
        let measure = measure.unwrap_or(Span::whole(Buffer::Scratch, step.len));
        let is_final =
            !reads_output && step.store.is_some_and(|span| span.buffer == Buffer::Output);
        let mut pairings = Vec::new();
        flatten(&Node::root(step.operands.len()), 0, &mut pairings);
        Self { step, senders, measure, way, pairings, is_final }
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

fn scaled(step: &Step, scale: usize) -> Step {
    let span = |span: Span| Span { start: span.start * scale, len: span.len * scale, ..span };
    let operands = step.operands.iter().map(|&operand| match operand {
        Operand::Local(local) => Operand::Local(span(local)),
        peer => peer,
    });
    let (store, send) = (step.store.map(span), step.send.clone());
    Step { len: step.len * scale, operands: operands.collect(), store, send }
}
