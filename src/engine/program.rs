//! A plan in the form that the interpreter runs, with all that can be read off a step ahead of time.

use raben_algorithms::{Buffer, Operand, Plan, Span, Step, Unit};

pub(crate) struct Program {
    pub segments: usize,
    pub segment_len: usize,
    pub depth: usize,
    pub scratch: usize,
    /// As in a [`Schedule`](raben_algorithms::Schedule).
    pub cells: Vec<usize>,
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
    pub step: Step,
    pub senders: Vec<usize>,
    /// A span that is as long as each operand.
    pub measure: Span,
    pub way: Way,
}

/// How a step's result leaves.
#[derive(Clone, Copy)]
pub(crate) enum Way {
    Stays,
    /// It is this span, and the transport takes it from there.
    Lying(Span),
    /// It goes back in the message that came from this rank.
    Reply(usize),
    Fresh,
}

impl Program {
    pub fn new(plan: &Plan) -> Self {
        let counts_elements = plan.algorithm.collective.unit() == Unit::Element;
        let stage = |rounds: &[raben_algorithms::Stage]| {
            let of = |segment| {
                let steps = rounds.iter().flat_map(|one| &plan.schedule(segment).rounds[one.round]);
                steps.map(|step| Instruction::new(step, counts_elements)).collect()
            };
            let body = (counts_elements && plan.segments > 1).then(|| of(0));
            Stage { lag: rounds[0].lag, body, last: of(plan.segments - 1) }
        };
        let stages = plan.stages.chunk_by(|a, b| a.lag == b.lag).map(stage).collect();
        let Plan { segments, segment_len, depth, scratch, .. } = *plan;
        Self {
            segments,
            segment_len,
            depth,
            scratch,
            cells: plan.schedule(0).cells.clone(),
            stages,
        }
    }

    /// Those of the last segment, which has the same peers and blocks as any.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.stages.iter().flat_map(|stage| &stage.last)
    }
}

impl Stage {
    #[inline]
    pub fn instructions(&self, is_last: bool) -> &[Instruction] {
        self.body.as_ref().filter(|_| !is_last).unwrap_or(&self.last)
    }
}

impl Instruction {
    fn new(step: &Step, counts_elements: bool) -> Self {
        let senders: Vec<_> = step.senders().collect();
        let way = match (&step.operands[..], step.store, &step.send[..]) {
            (_, _, []) => Way::Stays,
            (&[Operand::Local(span)], None, _) => Way::Lying(span),
            (_, _, &[peer]) if senders.contains(&peer) => Way::Reply(peer),
            _ => Way::Fresh,
        };
        let measure = match step.reads().next().or(step.store) {
            Some(span) if !counts_elements => span,
            _ => Span::whole(Buffer::Scratch, step.len),
        };
        Self { step: step.clone(), senders, measure, way }
    }
}
