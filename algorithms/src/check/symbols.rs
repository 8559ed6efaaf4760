//! Expression trees, interned so that equal trees have equal numbers.

use crate::placement::Placement;
use std::collections::HashMap;

/// One element's value: an expression over the ranks' inputs at one index.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Symbol {
    pub expression: u32,
    pub index: usize,
}

impl Symbol {
    pub fn input(rank: usize, index: usize) -> Self {
        Self { expression: rank as u32, index }
    }
}

/// The numbers below `ranks` are the ranks' inputs, and the rest index `nodes`.
pub(super) struct Expressions {
    ranks: usize,
    nodes: Vec<[u32; 2]>,
    numbers: HashMap<[u32; 2], u32>,
    uses_each_once: HashMap<u32, bool>,
}

impl Expressions {
    pub fn new(ranks: usize) -> Self {
        Self { ranks, nodes: Vec::new(), numbers: HashMap::new(), uses_each_once: HashMap::new() }
    }

    /// Combines vectors of one length, element by element.
    pub fn combine(&mut self, operands: &[Vec<Symbol>]) -> Result<Vec<Symbol>, String> {
        let mut result: Vec<Symbol> = Vec::with_capacity(operands[0].len());
        for (at, first) in operands[0].iter().enumerate() {
            if operands.iter().any(|operand| operand[at].index != first.index) {
                return Err("combines inputs of different indices".into());
            }
            let same_as_before = |o: &Vec<Symbol>| o[at].expression == o[at - 1].expression;
            let expression = match result.last() {
                Some(previous) if operands.iter().all(same_as_before) => previous.expression,
                _ => self.tree(operands.iter().map(|operand| operand[at].expression).collect()),
            };
            result.push(Symbol { expression, index: first.index });
        }
        Ok(result)
    }

    pub fn reduction_tree(&mut self, placement: &Placement) -> u32 {
        let within = |run| self.tree(placement.run(run).map(|rank| rank as u32).collect());
        let runs = (0..placement.runs()).map(within).collect();
        self.tree(runs)
    }

    /// The perfect binary tree over the first so many ranks, with absent leaves removed.
    pub fn scan_tree(&mut self, ranks: usize) -> u32 {
        let mut values: Vec<_> = (0..ranks as u32).collect();
        while values.len() > 1 {
            values = values.chunks(2).map(|pair| self.tree(pair.into())).collect();
        }
        values[0]
    }

    pub fn uses_each_rank_once(&mut self, expression: u32) -> bool {
        if let Some(&known) = self.uses_each_once.get(&expression) {
            return known;
        }
        let (mut leaves, mut pending) = (Vec::new(), vec![expression]);
        while let Some(next) = pending.pop().filter(|_| leaves.len() <= self.ranks) {
            match self.children(next) {
                Some(children) => pending.extend(children),
                None => leaves.push(next as usize),
            }
        }
        leaves.sort_unstable();
        let verdict = leaves.into_iter().eq(0..self.ranks);
        self.uses_each_once.insert(expression, verdict);
        verdict
    }

    pub fn written(&self, expression: u32) -> String {
        match self.children(expression) {
            Some([left, right]) => format!("({}+{})", self.written(left), self.written(right)),
            None => expression.to_string(),
        }
    }

    /// Built from the leaves up, and not with [`crate::tree`], so that it checks that module too.
    fn tree(&mut self, mut values: Vec<u32>) -> u32 {
        while values.len() > 1 {
            let pairs = values.len() - values.len().next_power_of_two() / 2;
            let unpaired = values.split_off(2 * pairs);
            values = values.chunks(2).map(|pair| self.node([pair[0], pair[1]])).collect();
            values.extend(unpaired);
        }
        values[0]
    }

    fn node(&mut self, children: [u32; 2]) -> u32 {
        *self.numbers.entry(children).or_insert_with(|| {
            self.nodes.push(children);
            (self.ranks + self.nodes.len() - 1) as u32
        })
    }

    fn children(&self, expression: u32) -> Option<[u32; 2]> {
        (expression as usize).checked_sub(self.ranks).map(|node| self.nodes[node])
    }
}
