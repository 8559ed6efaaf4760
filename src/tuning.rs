//! The file that `raben tune` writes.

use crate::Error;
use raben_algorithms::Rule;
use serde::Deserialize;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

/// Measured choices of algorithm, which [selection](crate::Settings::tuning) then follows. They
/// never change a result.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    rules: Arc<[Rule]>,
}

#[derive(Deserialize)]
struct Heading {
    version: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    rule: Vec<toml::Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    collective: String,
    ranks: usize,
    hosts: usize,
    transport: Transport,
    choices: Vec<Choice>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Transport {
    Shm,
    Tcp,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Choice {
    from: usize,
    algorithm: String,
}

impl Tuning {
    /// The version of the format that this release writes.
    pub const VERSION: u32 = 1;

    /// The most bytes in a file.
    pub const MAX_BYTES: u64 = 120 << 10;

    /// Reads a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::text_of(path.as_ref()).map(|(_, tuning)| tuning)
    }

    /// Reads a file, and gives its text too.
    pub fn text_of(path: &Path) -> Result<(String, Self), Error> {
        let read = || {
            let text = crate::read_text(path, Self::MAX_BYTES >> 10)?;
            parse(&text).map(|tuning| (text, tuning))
        };
        read().map_err(|cause| {
            Error::argument(format!("cannot read the tuning file `{}`: {cause}", path.display()))
        })
    }

    /// What it says, for a [planner](crate::algorithms::Planner::tuned).
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Equal for files that say the same.
    pub(crate) fn digest(&self) -> u64 {
        crate::signature::fingerprint(
            self.rules.iter().flat_map(|rule| rule.to_string().into_bytes()).map(u64::from),
        )
    }
}

impl FromStr for Tuning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text).map_err(|cause| Error::argument(format!("cannot read the tuning: {cause}")))
    }
}

fn parse(text: &str) -> Result<Tuning, Box<dyn std::error::Error>> {
    let Heading { version } = toml::from_str(text)?;
    if version != Tuning::VERSION {
        return Err(format!(
            "it has version {version}, and this raben reads version {}",
            Tuning::VERSION
        )
        .into());
    }
    let rule = |entry: &toml::Spanned<Entry>| {
        let (line, entry) = (1 + text[..entry.span().start].matches('\n').count(), entry.get_ref());
        let shape = (entry.ranks, entry.hosts, entry.transport == Transport::Shm);
        let choices = entry.choices.iter().map(|choice| (choice.from, choice.algorithm.as_str()));
        Rule::new(&entry.collective, shape, choices)
            .map_err(|cause| format!("the rule at line {line}: {cause}"))
    };
    Ok(Tuning {
        rules: toml::from_str::<File>(text)?.rule.iter().map(rule).collect::<Result<_, _>>()?,
    })
}
