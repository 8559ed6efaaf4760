//! The plans of recent calls, so that a repeated call builds and allocates nothing.

use super::World;
use super::detour::Detour;
use super::program::Program;
use crate::Error;
use crate::signature::{Description, Signature};
use foldhash::HashMap;
use raben_algorithms::{Buffer, Call, Collective, Neighbours, Planner, Span, Unit};
use std::sync::{Arc, Weak};

/// The cache is emptied when its plans name this many operands and receivers: a megabyte or two.
const BUDGET: usize = 16 << 10;

/// A plan, and all else about a call that can be worked out ahead. It serves a class of lengths.
pub(crate) struct Prepared {
    /// That of the longest.
    pub signature: Signature,
    shortest: usize,
    pub description: Description,
    pub program: Program,
    /// Whether it takes no message, or only its own block of a scatter. It may then end well and
    /// without a wait although ranks disagree, and a look for that is worth a few nanoseconds.
    pub may_miss_news: bool,
    /// The bytes of scratch that a segment of a vector may need.
    pub scratch: usize,
    /// Whether it needs no staging of its own, on plain buffers.
    pub may_be_unstaged: bool,
    pub element_size: usize,
    pub unit: Unit,
    /// The ranks that the result takes in, if the operator has a last step that needs it.
    pub finish: Option<usize>,
    /// The blocks of the output that it writes, where spans count blocks.
    pub written: Vec<usize>,
    /// The allgather that ends each leg, if it may take the [`Detour`].
    pub meeting: Option<Arc<Prepared>>,
    /// The elements of each block that come before its first segment.
    pub start: usize,
    /// The plan for the rest of any block that is long, where ranks cannot tell if one is.
    pub tail: Option<Box<Prepared>>,
}

impl Prepared {
    #[inline(always)]
    fn serves(&self, call: &Signature) -> bool {
        let longest = self.signature.len;
        (self.shortest..=longest).contains(&call.len)
            && self.signature == Signature { len: longest, ..*call }
    }
}

struct Entry {
    prepared: Arc<Prepared>,
    /// The other plan that came after it last. Programs repeat themselves, so it spares a hash.
    next: usize,
}

pub(super) struct Plans {
    planner: Planner,
    rank: usize,
    plans: Vec<Entry>,
    /// Places in `plans`, so that calls which take turns touch no reference count.
    cache: HashMap<Signature, usize>,
    selected: usize,
    weight: usize,
    /// By number. A call on a graph keeps it alive.
    graphs: HashMap<usize, Weak<Neighbours>>,
    /// Whether each rank is one that a plan has had this rank talk to.
    pub partners: Vec<bool>,
}

impl Plans {
    pub fn new(world: &World, members: &[usize]) -> Self {
        let (cache, partners) = (HashMap::default(), vec![false; members.len()]);
        Self {
            planner: world.planner(members),
            rank: world.rank_among(members),
            plans: Vec::new(),
            cache,
            selected: 0,
            weight: 0,
            graphs: HashMap::default(),
            partners,
        }
    }

    /// What can serve another communicator of the same ranks, whose graphs will be others.
    pub fn bequeath(&mut self, world: &World, members: &[usize]) -> Self {
        let blank = Self::new(world, members);
        if self.graphs.is_empty() { std::mem::replace(self, blank) } else { blank }
    }

    pub fn add_graph(&mut self, number: usize, edges: &Arc<Neighbours>) {
        self.graphs.retain(|_, graph| graph.strong_count() > 0);
        self.graphs.insert(number, Arc::downgrade(edges));
    }

    /// Selects the call's plan if that is the same as before, or the one that followed last time.
    #[inline(always)]
    pub fn select_usual(&mut self, signature: &Signature) -> bool {
        let is_at =
            |place| self.plans.get(place).is_some_and(|one: &Entry| one.prepared.serves(signature));
        if is_at(self.selected) {
            return true;
        }
        let next = self.plans.get(self.selected).map(|one| one.next).filter(|&next| is_at(next));
        next.inspect(|&next| self.selected = next).is_some()
    }

    /// Finds the plan of the call that is beginning, which may have brought one.
    pub fn select(
        &mut self,
        signature: &Signature,
        brought: Option<&Arc<Prepared>>,
    ) -> Result<(), Error> {
        let place = self.place_of(signature, brought)?;
        self.plans[std::mem::replace(&mut self.selected, place)].next = place;
        Ok(())
    }

    #[inline]
    pub fn selected(&self) -> Option<&Prepared> {
        self.plans.get(self.selected).map(|one| &*one.prepared)
    }

    pub fn find(&mut self, signature: &Signature) -> Result<Arc<Prepared>, Error> {
        self.place_of(signature, None).map(|place| Arc::clone(&self.plans[place].prepared))
    }

    #[inline]
    fn place_of(
        &mut self,
        signature: &Signature,
        brought: Option<&Arc<Prepared>>,
    ) -> Result<usize, Error> {
        let lengths =
            self.planner.alike(signature.collective, signature.len, signature.element_size());
        let longest = &Signature { len: *lengths.end(), ..*signature };
        let known = self.cache.get(longest).copied();
        known.map_or_else(|| self.add(longest, *lengths.start(), brought), Ok)
    }

    #[cold]
    fn add(
        &mut self,
        signature: &Signature,
        shortest: usize,
        brought: Option<&Arc<Prepared>>,
    ) -> Result<usize, Error> {
        let brought = brought.filter(|brought| brought.serves(signature)).cloned();
        let prepare = || self.prepare(*signature, shortest).map(Arc::new);
        let prepared = brought.map_or_else(prepare, Ok)?;
        if self.weight > BUDGET {
            // The selected plan may be running.
            self.plans = vec![self.plans.swap_remove(self.selected)];
            (self.selected, self.weight) = (0, 0);
            self.cache.clear();
        }
        self.weight += 1;
        for step in prepared.program.whole.iter().map(|one| &one.step) {
            step.senders()
                .chain(step.send.iter().copied())
                .for_each(|peer| self.partners[peer] = true);
            self.weight += step.operands.len() + step.send.len();
        }
        self.cache.insert(*signature, self.plans.len());
        self.plans.push(Entry { prepared, next: 0 });
        Ok(self.plans.len() - 1)
    }

    fn prepare(&mut self, signature: Signature, shortest: usize) -> Result<Prepared, Error> {
        let collective = signature.collective;
        if signature.lacks_operator() {
            return Err(Error::argument(format_args!("{collective} needs an operator")));
        }
        let graph = self.graphs.get(&signature.root).filter(|_| collective.has_neighbours());
        let graph = graph.and_then(Weak::upgrade);
        let call = signature.call(graph.as_deref());
        let whole = self.prepare_as(&call, signature, shortest)?;
        let is_private = collective.unit() == Unit::PrivateBlock;
        let Some(Some((first, len))) = is_private.then(|| self.planner.changeover(&call)) else {
            return Ok(whole);
        };
        let call = Call { algorithm: Some(first.name), ..call };
        let head = self.prepare_as(&call, signature, shortest)?;
        // A call of one segment moves whole blocks.
        let start = len.div_ceil(head.program.longest).max(2).saturating_mul(head.program.longest);
        Ok(Prepared { tail: Some(Box::new(Prepared { start, ..whole })), ..head })
    }

    fn prepare_as(
        &mut self,
        call: &Call,
        signature: Signature,
        shortest: usize,
    ) -> Result<Prepared, Error> {
        let (collective, plan) = (signature.collective, self.planner.plan(call, self.rank));
        let plan = plan.map_err(|refusal| Error::Unsupported { reason: refusal.to_string() })?;
        let (reduction, unit) = (signature.reduction.get(), collective.unit());
        let stores = plan.outline.steps().filter_map(|step| step.store);
        let written =
            stores.filter(|span| span.buffer == Buffer::Output).map(|span| span.start).collect();
        let operands = match collective {
            Collective::Scan => self.rank + 1,
            Collective::Exscan => self.rank,
            _ => self.partners.len(),
        };
        let only_sends = plan.outline.steps().all(|step| step.senders().next().is_none());
        let meeting = Detour::meeting(&signature, self.planner.placement());
        let meeting = meeting.map(|meeting| self.find(&meeting)).transpose()?;
        let scratch = Span::whole(Buffer::Scratch, plan.outline.scratch);
        let scratch = scratch.scaled(signature.len.min(plan.longest)).len;
        let program = Program::new(plan);
        let finishes = reduction.finishes && collective.reduces();
        let is_staged = finishes || program.has_scratch && unit != Unit::Element;
        Ok(Prepared {
            signature,
            shortest,
            meeting: meeting.filter(|meeting| meeting.signature.len <= meeting.program.longest),
            description: Description::of(&signature),
            may_miss_news: only_sends
                || matches!(collective, Collective::Scatter | Collective::Scatterv),
            scratch: scratch * signature.element_size(),
            may_be_unstaged: !is_staged,
            program,
            element_size: signature.element_size(),
            unit,
            finish: finishes.then_some(operands),
            written,
            start: 0,
            tail: None,
        })
    }
}
