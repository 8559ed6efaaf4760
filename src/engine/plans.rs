//! The plans of recent calls, so that a repeated call builds and allocates nothing.

use crate::Error;
use crate::signature::Signature;
use foldhash::HashMap;
use raben_algorithms::{Plan, Planner};

/// The cache is emptied when its plans name this many operands and receivers: a megabyte or two.
const BUDGET: usize = 16 << 10;

/// A plan, and all else about a call that can be worked out ahead.
pub(super) struct Prepared {
    pub signature: Signature,
    pub plan: Plan,
    pub fingerprint: u64,
    pub element_size: usize,
    /// The number of ranks, if the operator has a last step that needs it.
    pub finish: Option<usize>,
}

pub(super) struct Plans {
    planner: Planner,
    rank: usize,
    prepared: Vec<Prepared>,
    indices: HashMap<Signature, usize>,
    latest: usize,
    weight: usize,
    /// Whether each rank is one that a plan has had this rank talk to.
    pub partners: Vec<bool>,
}

impl Plans {
    pub fn new(planner: Planner, rank: usize, size: usize) -> Self {
        let (indices, partners) = (HashMap::default(), vec![false; size]);
        Self { planner, rank, prepared: Vec::new(), indices, latest: 0, weight: 0, partners }
    }

    #[inline]
    pub fn get(&mut self, signature: &Signature) -> Result<&Prepared, Error> {
        if self.prepared.get(self.latest).is_none_or(|latest| latest.signature != *signature) {
            self.latest = match self.indices.get(signature) {
                Some(&index) => index,
                None => self.prepare(*signature)?,
            };
        }
        Ok(&self.prepared[self.latest])
    }

    #[cold]
    fn prepare(&mut self, signature: Signature) -> Result<usize, Error> {
        let plan = self.planner.plan(&signature.call(), self.rank);
        let plan = plan.map_err(|refusal| Error::Unsupported { reason: refusal.to_string() })?;
        if self.weight > BUDGET {
            self.prepared.clear();
            self.indices.clear();
            self.weight = 0;
        }
        self.weight += 1;
        for step in plan.schedule(0).steps() {
            step.senders()
                .chain(step.send.iter().copied())
                .for_each(|peer| self.partners[peer] = true);
            self.weight += step.operands.len() + step.send.len();
        }
        let reduction = signature.reduction.get();
        self.prepared.push(Prepared {
            signature,
            plan,
            fingerprint: signature.fingerprint(),
            element_size: reduction.element_size,
            finish: reduction.finishes.then_some(self.partners.len()),
        });
        self.indices.insert(signature, self.prepared.len() - 1);
        Ok(self.prepared.len() - 1)
    }
}
