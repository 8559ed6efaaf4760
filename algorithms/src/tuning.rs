//! Measured choices, which take the place of the cost model's.

use crate::collective::Collective;
use crate::registry::{Algorithm, Order};
use std::fmt;
use std::ops::RangeInclusive;

/// The algorithms that were fastest for one collective on one shape of communicator. All of them
/// keep the reduction tree, so a rule cannot change a result.
#[derive(Clone, Debug)]
pub struct Rule {
    /// The ranks, the runs of them that share a host, and whether they share memory.
    pub(crate) shape: (usize, usize, bool),
    pub(crate) collective: Collective,
    /// Each with the bytes that it starts at, ascending.
    choices: Vec<(usize, &'static Algorithm)>,
}

/// A name that a rule cannot have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not {kind}: expected {}", expected.join(", "))]
pub struct BadName {
    name: String,
    kind: String,
    expected: Vec<String>,
}

impl Rule {
    /// For `ranks` ranks on so many `hosts`. Each choice holds from its bytes up to the next one's,
    /// in the vector or the longest block.
    pub fn new<'a>(
        collective: &str,
        (ranks, hosts, shares_memory): (usize, usize, bool),
        choices: impl IntoIterator<Item = (usize, &'a str)>,
    ) -> Result<Self, BadName> {
        let bad = |name: &str, kind, expected| BadName { name: name.into(), kind, expected };
        let all = || Collective::all().map(|one| one.to_string()).collect();
        let collective = Collective::named(collective)
            .ok_or_else(|| bad(collective, "a collective".into(), all()))?;

        let allowed =
            || Algorithm::of(collective).filter(|algorithm| algorithm.order == Order::Tree);
        let choice = |(from, name): (usize, &str)| {
            let kind = || format!("an algorithm of {collective} that keeps the reduction tree");
            let found = allowed().find(|algorithm| algorithm.name == name);
            Ok((
                from,
                found.ok_or_else(|| {
                    bad(name, kind(), allowed().map(|one| one.name.into()).collect())
                })?,
            ))
        };
        let mut choices = choices.into_iter().map(choice).collect::<Result<Vec<_>, _>>()?;
        choices.sort_by_key(|choice| choice.0);
        Ok(Self { shape: (ranks, hosts, shares_memory), collective, choices })
    }

    /// Whether both are for one collective on one shape of communicator.
    pub fn is_for_the_calls_of(&self, other: &Self) -> bool {
        (self.shape, self.collective) == (other.shape, other.collective)
    }

    /// Those of `lengths` that get the same choice as `len`.
    pub(crate) fn alike(
        &self,
        len: usize,
        element_size: usize,
        lengths: RangeInclusive<usize>,
    ) -> RangeInclusive<usize> {
        let starts = self.choices.iter().map(|(from, _)| from.div_ceil(element_size.max(1)));
        let first = starts.clone().filter(|&start| start <= len).fold(*lengths.start(), usize::max);
        let ends = starts.filter(|&start| start > len).map(|start| start - 1);
        first..=ends.fold(*lengths.end(), usize::min)
    }

    pub(crate) fn choice(&self, bytes: usize) -> Option<&'static str> {
        self.choices.iter().rfind(|(from, _)| *from <= bytes).map(|(_, algorithm)| algorithm.name)
    }
}

/// The rule as a table of a tuning file.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (ranks, hosts, shares_memory) = self.shape;
        writeln!(
            f,
            "[[rule]]\ncollective = \"{}\"\nranks = {ranks}\nhosts = {hosts}",
            self.collective
        )?;
        writeln!(f, "transport = \"{}\"\nchoices = [", if shares_memory { "shm" } else { "tcp" })?;
        for (from, algorithm) in &self.choices {
            writeln!(f, "    {{ from = {from}, algorithm = \"{}\" }},", algorithm.name)?;
        }
        writeln!(f, "]")
    }
}
