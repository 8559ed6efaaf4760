//! A rank's side of the bench: goes through every case, and rank 0 reports each.

use super::form::Form;
use super::measure::{Timing, Variant};
use super::memory::Memory;
use super::subject::Subject;
use super::workload::Shape;
use crate::results::{Host, Row, Setting};
use anyhow::{Result, ensure};
use raben::algorithms::{Call, Collective, Planner};
use raben::op::{BuiltIn, Max, Reduction, Type};
use raben::transport::rendezvous;
use raben::{Communicator, Settings};
use serde::{Deserialize, Serialize};

/// Everything that is to be timed. The names have been checked.
#[derive(Serialize, Deserialize)]
pub struct Sweep {
    pub subjects: Vec<Subject>,
    /// If empty, all of the job's.
    pub ranks: Vec<usize>,
    /// If empty, that of the settings.
    pub transports: Vec<String>,
    pub types: Vec<String>,
    pub operators: Vec<String>,
    pub algorithms: Vec<String>,
    pub forms: Vec<Form>,
    pub memory: Memory,
    pub sizes: Vec<usize>,
    pub samples: usize,
}

#[derive(Serialize, Deserialize)]
pub enum News {
    Begun { host: Host, cases: usize },
    Timed(Vec<Row>),
}

impl Sweep {
    /// Every case on one communicator.
    pub fn cases(&self) -> Result<Vec<(Shape, Reduction)>> {
        let mut cases = Vec::new();
        for (&subject, element) in
            self.subjects.iter().flat_map(|one| self.types.iter().map(move |name| (one, name)))
        {
            let element: Type = element.parse()?;
            let mut operators = self
                .operators
                .iter()
                .map(|name| name.parse().map(Some))
                .collect::<Result<Vec<Option<BuiltIn>>, _>>()?;
            if !subject.reduces() {
                operators = vec![None];
            }
            for operator in operators {
                let reduction = operator
                    .map_or(Ok(Reduction::moving(element)), |one| Reduction::new(element, one))?;
                let element_size = reduction.element_size();
                let mut lengths: Vec<_> =
                    self.sizes.iter().map(|bytes| bytes.div_ceil(element_size)).collect();
                lengths.dedup();
                if subject.collective() == Some(Collective::Barrier) {
                    lengths = vec![0];
                }
                cases.extend(lengths.into_iter().map(|len| {
                    (Shape { subject, element, operator, element_size, len }, reduction.clone())
                }));
            }
        }
        Ok(cases)
    }

    /// For so many ranks in all, of which `here` are on this host.
    pub fn check_memory(&self, ranks: usize, here: usize) -> Result<()> {
        let blocks = self.subjects.iter().map(|subject| subject.blocks(ranks)).max().unwrap_or(0);
        let largest = self.sizes.last().copied().unwrap_or(0);
        let (needed, memory) =
            (largest as f64 * (blocks * here) as f64, Host::here().memory_bytes as f64);
        let [largest, needed_text, memory_text] =
            [largest as f64, needed, memory].map(crate::size::bytes);
        ensure!(
            needed <= 0.9 * memory,
            "{largest} on {here} ranks need {needed_text} of memory, and this host has {memory_text}"
        );
        Ok(())
    }

    /// Each rank count and transport gets a world of its own, formed from the first ranks of `all`.
    pub fn run(
        &self,
        mut all: Communicator,
        settings: &Settings,
        mut tell: impl FnMut(News) -> Result<()>,
    ) -> Result<()> {
        let (counts, cases) = (
            if self.ranks.is_empty() { vec![all.size()] } else { self.ranks.clone() },
            self.cases()?,
        );
        // Ranks that sit out a smaller count wait for long.
        all.set_timeout(None);
        let most = counts.iter().copied().max().unwrap_or(0);
        ensure!(
            most <= all.size(),
            "-n asks for {most} ranks, and the launcher started {}",
            all.size()
        );
        let mut here = [all.split_by_host()?.size()];
        all.allreduce(&mut here, Max)?;
        self.check_memory(most, here[0].min(most))?;

        let chosen =
            self.transports.iter().map(|name| Ok(settings.clone().transport(name.parse()?)));
        let mut ways = chosen.collect::<Result<Vec<_>>>()?;
        ways.extend(ways.is_empty().then(|| settings.clone()));
        let (rank, total) = (all.rank(), counts.len() * ways.len() * cases.len());
        let mut tell = |news| if rank == 0 { tell(news) } else { Ok(()) };
        tell(News::Begun { host: Host::here(), cases: total })?;

        for ranks in counts {
            let mut group = all.split(usize::from(rank >= ranks), 0)?;
            for settings in ways.iter().filter(|_| rank < ranks) {
                let exchange = |own: &[u8], all: &mut [u8]| group.allgather_into(own, all);
                let mut world =
                    settings.join(&mut rendezvous::equal_allgather(rank, ranks, exchange))?;
                let (planner, time) = (world.planner(), self.memory.timer()?);
                for (shape, reduction) in &cases {
                    let variants = self.variants(shape.subject);
                    let timings = time(&mut world, *shape, reduction, &variants, self.samples)?;
                    tell(News::Timed(
                        variants
                            .iter()
                            .zip(timings)
                            .map(|(variant, timing)| {
                                row(&planner, shape, self.memory, variant, &timing)
                            })
                            .collect(),
                    ))?;
                }
                world.close()?;
            }
            all.barrier()?;
        }
        Ok(all.close()?)
    }

    fn variants(&self, subject: Subject) -> Vec<Variant> {
        let with_forms =
            |algorithm| self.forms.iter().map(move |&form| Variant { algorithm, form });
        let mut algorithms = subject.algorithms(&self.algorithms);
        algorithms.extend(algorithms.is_empty().then_some("auto"));
        algorithms.into_iter().flat_map(with_forms).collect()
    }
}

fn row(
    planner: &Planner,
    shape: &Shape,
    memory: Memory,
    variant: &Variant,
    timing: &Timing,
) -> Row {
    let chosen = |collective: Collective| {
        let call = crate::model::call(collective, shape.len, shape.element_size, "auto");
        let reduction = shape.operator.and_then(|it| Reduction::new(shape.element, it).ok());
        let is_exact = reduction.is_some_and(|reduction| reduction.is_exact());
        planner.select(&Call { is_exact, ..call }).0.name.into()
    };
    let memory = (memory != Memory::Host).then(|| super::name_of(&memory));
    let setting =
        Setting { memory, ..Setting::new(planner, shape.subject, shape.element, shape.operator) };
    let quantile = |quarters: usize| timing.samples[timing.samples.len() * quarters / 4] * 1e6;
    let row = Row::new(
        setting,
        shape.subject,
        shape.len * shape.element_size,
        variant.algorithm,
        quantile(2),
    );
    Row {
        form: super::name_of(&variant.form),
        chosen: shape.subject.collective().filter(|_| variant.algorithm == "auto").map(chosen),
        low_us: crate::results::rounded(quantile(1)),
        high_us: crate::results::rounded(quantile(3)),
        overlap: timing.overlap.map(crate::results::rounded),
        ..row
    }
}
