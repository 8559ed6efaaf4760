//! The plans of recent calls, so that a repeated call builds and allocates nothing.

use crate::Error;
use crate::signature::{Signature, fingerprint};
use foldhash::HashMap;
use raben_algorithms::{Buffer, Collective, Neighbours, Plan, Planner, Unit};
use raben_transport::logbook::Label;
use std::sync::{Arc, Weak};

/// The cache is emptied when its plans name this many operands and receivers: a megabyte or two.
const BUDGET: usize = 16 << 10;

/// A plan, and all else about a call that can be worked out ahead.
pub(crate) struct Prepared {
    pub signature: Signature,
    pub plan: Plan,
    pub fingerprint: u64,
    pub label: Label,
    /// Whether it takes no message, and so may never wait.
    pub only_sends: bool,
    pub element_size: usize,
    pub unit: Unit,
    /// The ranks that the result takes in, if the operator has a last step that needs it.
    pub finish: Option<usize>,
    /// The blocks of the output that it writes, where spans count blocks.
    pub written: Vec<usize>,
}

pub(super) struct Plans {
    planner: Planner,
    rank: usize,
    plans: Vec<Arc<Prepared>>,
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
    pub fn new(planner: Planner, rank: usize, size: usize) -> Self {
        let (cache, partners) = (HashMap::default(), vec![false; size]);
        Self {
            planner,
            rank,
            plans: Vec::new(),
            cache,
            selected: 0,
            weight: 0,
            graphs: HashMap::default(),
            partners,
        }
    }

    pub fn add_graph(&mut self, number: usize, edges: &Arc<Neighbours>) {
        self.graphs.retain(|_, graph| graph.strong_count() > 0);
        self.graphs.insert(number, Arc::downgrade(edges));
    }

    #[inline]
    pub fn has_selected(&self, signature: &Signature) -> bool {
        self.selected().is_some_and(|selected| selected.signature == *signature)
    }

    /// Finds the plan of the call that is beginning, which may have brought one.
    pub fn select(
        &mut self,
        signature: &Signature,
        brought: Option<&Arc<Prepared>>,
    ) -> Result<(), Error> {
        self.selected = self.place_of(signature, brought)?;
        Ok(())
    }

    #[inline]
    pub fn selected(&self) -> Option<&Prepared> {
        self.plans.get(self.selected).map(Arc::as_ref)
    }

    pub fn find(&mut self, signature: &Signature) -> Result<Arc<Prepared>, Error> {
        self.place_of(signature, None).map(|place| Arc::clone(&self.plans[place]))
    }

    #[inline]
    fn place_of(
        &mut self,
        signature: &Signature,
        brought: Option<&Arc<Prepared>>,
    ) -> Result<usize, Error> {
        self.cache.get(signature).copied().map_or_else(|| self.add(signature, brought), Ok)
    }

    #[cold]
    fn add(
        &mut self,
        signature: &Signature,
        brought: Option<&Arc<Prepared>>,
    ) -> Result<usize, Error> {
        let brought = brought.filter(|brought| brought.signature == *signature).cloned();
        let prepared = brought.map_or_else(|| self.prepare(*signature).map(Arc::new), Ok)?;
        if self.weight > BUDGET {
            // The selected plan may be running.
            self.plans = vec![self.plans.swap_remove(self.selected)];
            (self.selected, self.weight) = (0, 0);
            self.cache.clear();
        }
        self.weight += 1;
        for step in prepared.plan.schedule(0).steps() {
            step.senders()
                .chain(step.send.iter().copied())
                .for_each(|peer| self.partners[peer] = true);
            self.weight += step.operands.len() + step.send.len();
        }
        self.cache.insert(*signature, self.plans.len());
        self.plans.push(prepared);
        Ok(self.plans.len() - 1)
    }

    fn prepare(&self, signature: Signature) -> Result<Prepared, Error> {
        let collective = signature.collective;
        let graph = self.graphs.get(&signature.root).filter(|_| collective.has_neighbours());
        let plan =
            self.planner.plan(&signature.call(graph.and_then(Weak::upgrade).as_deref()), self.rank);
        let plan = plan.map_err(|refusal| Error::Unsupported { reason: refusal.to_string() })?;
        let (reduction, unit) = (signature.reduction.get(), collective.unit());
        let stores = plan.schedule(0).steps().filter_map(|step| step.store);
        let written =
            stores.filter(|span| span.buffer == Buffer::Output).map(|span| span.start).collect();
        let operands = match collective {
            Collective::Scan => self.rank + 1,
            Collective::Exscan => self.rank,
            _ => self.partners.len(),
        };
        let only_sends = plan.schedule(0).steps().all(|step| step.senders().next().is_none());
        let text = signature.to_string();
        Ok(Prepared {
            signature,
            only_sends,
            plan,
            fingerprint: fingerprint(text.bytes().map(u64::from)),
            label: Label::new(&text),
            element_size: signature.element_size(),
            unit,
            finish: reduction.finishes.then_some(operands),
            written,
        })
    }
}
