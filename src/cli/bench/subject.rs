//! What the bench can time.

use anyhow::{Result, bail};
use raben::algorithms::{Algorithm, Collective, Unit};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Subject {
    Collective(Collective),
    Sendrecv,
}

impl Subject {
    pub fn all() -> Vec<Self> {
        Collective::all().map(Self::Collective).chain([Self::Sendrecv]).collect()
    }

    /// Those that `names` stand for, where `all` is one.
    pub fn named(names: &[String]) -> Result<Vec<Self>> {
        if names == ["all"] {
            Ok(Self::all())
        } else {
            names.iter().map(|name| name.parse()).collect()
        }
    }

    pub fn collective(self) -> Option<Collective> {
        match self {
            Self::Collective(collective) => Some(collective),
            Self::Sendrecv => None,
        }
    }

    pub fn reduces(self) -> bool {
        self.collective().is_some_and(Collective::reduces)
    }

    /// Those of its algorithms that `names` stand for, where `auto` and `all` are two.
    pub fn algorithms(self, names: &[String]) -> Vec<&'static str> {
        let own =
            self.collective().into_iter().flat_map(Algorithm::of).map(|algorithm| algorithm.name);
        ["auto"]
            .into_iter()
            .chain(own)
            .filter(|own| names.iter().any(|name| name == own || name == "all"))
            .collect()
    }

    /// Refuses a name that none of `subjects` has an algorithm of.
    pub fn check_algorithms(subjects: &[Self], names: &[String]) -> Result<()> {
        let mut known: Vec<_> =
            subjects.iter().flat_map(|one| one.algorithms(&["all".into()])).collect();
        known.sort_unstable();
        known.dedup();
        if let Some(name) =
            names.iter().find(|name| *name != "all" && !known.contains(&name.as_str()))
        {
            let of: Vec<_> = subjects.iter().map(Self::to_string).collect();
            bail!(
                "`{name}` is not an algorithm of {}: expected all, {}",
                of.join(", "),
                known.join(", ")
            );
        }
        Ok(())
    }

    /// The most blocks in one rank's input and output together.
    pub fn blocks(self, ranks: usize) -> usize {
        match self.collective() {
            Some(one) if one.has_neighbours() => 4,
            Some(one) => one.blocks(1, ranks, 1).iter().sum(),
            None => 2,
        }
    }

    /// The vectors or blocks that some rank must send or take, whatever the algorithm. It is also
    /// what bus bandwidth counts.
    pub fn least_traffic(self, ranks: usize) -> f64 {
        let others = ranks as f64 - 1.0;
        match self.collective() {
            Some(Collective::Allreduce) => 2.0 * others / ranks as f64,
            Some(Collective::NeighborAllgather | Collective::NeighborAlltoall) => {
                2.0 * others.min(1.0)
            }
            Some(one) if one.unit() != Unit::Element => others,
            _ => others.min(1.0),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Collective(collective) => collective.fmt(f),
            Self::Sendrecv => f.write_str("sendrecv"),
        }
    }
}

impl FromStr for Subject {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let plain = |name: &str| name.trim().to_lowercase().replace('_', "-");
        let names: Vec<_> = Self::all().iter().map(Self::to_string).collect();
        match names.iter().position(|known| *known == plain(name)) {
            Some(at) => Ok(Self::all()[at]),
            None => bail!("`{name}` is not a collective: expected {}", names.join(", ")),
        }
    }
}

impl From<Subject> for String {
    fn from(subject: Subject) -> Self {
        subject.to_string()
    }
}

impl TryFrom<String> for Subject {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}
