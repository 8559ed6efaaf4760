//! Timings, measured or predicted: their file format. The modules show them.

mod chart;
mod host;
mod output;
mod page;
mod plot;
mod report;
mod table;

pub use chart::Chart;
pub use host::Host;
pub use output::Output;
pub use report::{Arguments, report};

use crate::bench::Subject;
use anyhow::{Context, Result, ensure};
use raben::algorithms::Planner;
use raben::op::{BuiltIn, Type};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::Path;

const FORMAT: &str = "raben-bench";
const VERSION: u32 = 1;
const MOST_KIBIBYTES: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct Results {
    format: String,
    version: u32,
    /// The release that made them.
    pub raben: String,
    /// The model, if nothing was measured.
    pub predicted: Option<String>,
    pub machine: Host,
    pub rows: Vec<Row>,
}

/// All but the size and the way of calling.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub collective: String,
    pub ranks: usize,
    pub hosts: usize,
    /// Within a host.
    pub transport: String,
    #[serde(rename = "type")]
    pub element: String,
    pub operator: Option<String>,
    /// Where the buffers are, if not on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub setting: Setting,
    pub bytes: usize,
    pub algorithm: String,
    /// What `auto` stood for.
    pub chosen: Option<String>,
    pub form: String,
    pub median_us: f64,
    /// The quartiles.
    pub low_us: f64,
    pub high_us: f64,
    pub bus_gb_per_s: f64,
    pub overlap: Option<f64>,
}

impl Results {
    pub fn new(machine: Host) -> Self {
        let raben = env!("CARGO_PKG_VERSION").into();
        Self {
            format: FORMAT.into(),
            version: VERSION,
            raben,
            predicted: None,
            machine,
            rows: Vec::new(),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&raben::read_text(path, MOST_KIBIBYTES)?);
        read().with_context(|| format!("cannot read the results in `{}`", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Heading {
            format: String,
            version: u32,
        }
        let Heading { format, version } =
            serde_json::from_str(text).context("expected the JSON of `raben bench --save`")?;
        ensure!(format == FORMAT, "its format is {format:?}, and not {FORMAT:?}");
        ensure!(
            version == VERSION,
            "it has version {version}, and this raben reads version {VERSION}"
        );
        let results: Self = serde_json::from_str(text)?;
        ensure!(!results.rows.is_empty(), "it has no rows");
        for (row, number) in results.rows.iter().zip(1..) {
            row.check().with_context(|| format!("row {number}"))?;
        }
        Ok(results)
    }
}

impl Setting {
    pub fn new(
        planner: &Planner,
        subject: Subject,
        element: Type,
        operator: Option<BuiltIn>,
    ) -> Self {
        Self {
            collective: subject.to_string(),
            ranks: planner.placement().ranks(),
            hosts: planner.placement().runs(),
            transport: if planner.machine().network.shares_memory { "shm" } else { "tcp" }.into(),
            element: element.to_string(),
            operator: operator.map(|operator| operator.to_string()),
            memory: None,
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { collective, ranks, hosts, transport, element, operator, memory } = self;
        let operator = operator.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        write!(
            f,
            "{collective}, {element}{operator}, {ranks} rank{}",
            if *ranks == 1 { "" } else { "s" }
        )?;
        memory.iter().try_for_each(|memory| write!(f, ", in {memory} memory"))?;
        match hosts {
            1 => write!(f, ", {transport}"),
            _ => write!(f, " on {hosts} hosts, {transport} within each"),
        }
    }
}

impl Row {
    /// The time of a call that took no longer than the loop without it.
    pub const LOST_US: f64 = 0.001;

    /// The median, unless it is lost in that loop's noise.
    pub fn micros(&self) -> Option<f64> {
        (self.median_us > Self::LOST_US).then_some(self.median_us)
    }

    /// A blocking call with no spread.
    pub fn new(
        setting: Setting,
        subject: Subject,
        bytes: usize,
        algorithm: &str,
        micros: f64,
    ) -> Self {
        let (median_us, traffic) =
            (rounded(micros), subject.least_traffic(setting.ranks) * bytes as f64);
        Self {
            setting,
            bytes,
            algorithm: algorithm.into(),
            chosen: None,
            form: "blocking".into(),
            median_us,
            low_us: median_us,
            high_us: median_us,
            bus_gb_per_s: rounded(traffic / micros / 1e3),
            overlap: None,
        }
    }

    /// Names are plain words, so that none can pass for a formula, a field or markup.
    fn check(&self) -> Result<()> {
        let Setting { collective, transport, element, operator, ranks, hosts, memory } =
            &self.setting;
        for name in [collective, transport, element, &self.algorithm, &self.form]
            .into_iter()
            .chain(operator)
            .chain(memory)
            .chain(&self.chosen)
        {
            let is_word =
                name.starts_with(|first: char| first.is_ascii_lowercase()) && name.len() <= 40;
            ensure!(
                is_word && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
                "{name:?} is not a name"
            );
        }
        ensure!((1..=*ranks).contains(hosts), "it has {ranks} ranks on {hosts} hosts");
        let times = [1e-6, self.low_us, self.median_us, self.high_us, 1e18];
        ensure!(
            times.is_sorted() && (0.0..1e18).contains(&self.bus_gb_per_s),
            "its times are out of order or out of range"
        );
        Ok(())
    }
}

/// To five significant digits.
pub fn rounded(number: f64) -> f64 {
    format!("{number:.4e}").parse().unwrap_or(number)
}
