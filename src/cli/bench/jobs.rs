//! Starts the ranks of a sweep, and gathers what they find.

use super::memory::Memory;
use super::sweep::News;
use super::{Form, Subject, Sweep};
use crate::results::Results;
use crate::run;
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use raben::transport::rendezvous::{launcher_name, variable};
use raben::{Settings, TransportChoice, Tuning};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

const SAMPLES: u16 = 9;

/// The ranks that a sweep runs on.
#[derive(clap::Args)]
pub struct Jobs {
    /// The numbers of ranks, such as 4 or 2,4,8 [default: one for each slot, or else for each core]
    #[arg(short = 'n', long, value_delimiter = ',', value_parser = run::rank_count)]
    ranks: Vec<u32>,
    /// What carries the messages: auto, shm, tcp, or several
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    transport: Vec<TransportChoice>,
    /// The times that each case is timed, for about 5 ms each. Slow cases get fewer
    #[arg(long, default_value_t = SAMPLES, value_parser = clap::value_parser!(u16).range(1..))]
    samples: u16,
    #[command(flatten)]
    job: run::Job,
}

/// One of the ranks that `measure` has started.
pub fn as_rank(sweep: &str) -> Result<ExitCode> {
    let (sweep, settings): (Sweep, _) = (serde_json::from_str(sweep)?, settings(None)?);
    sweep.run(settings.world()?, &settings, |news| {
        crate::print(&(serde_json::to_string(&news)? + "\n"))
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Jobs {
    /// So many ranks on this host.
    pub fn here(ranks: u32, transport: Vec<TransportChoice>) -> Self {
        Self { ranks: vec![ranks], transport, samples: SAMPLES, job: run::Job::default() }
    }

    /// Those that it reads.
    pub fn files(&self) -> Vec<PathBuf> {
        let exported = variable(Settings::TUNING_VARIABLE).map(PathBuf::from);
        [self.job.hostfile.clone(), self.job.tuning.clone(), exported]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Blocking sums of `f32`, by every algorithm.
    pub fn sweep(&self, subjects: Vec<Subject>, sizes: Vec<usize>) -> Sweep {
        Sweep {
            subjects,
            ranks: self.ranks.iter().map(|&ranks| ranks as usize).collect(),
            transports: self.transport.iter().map(ToString::to_string).collect(),
            types: vec!["f32".into()],
            operators: vec!["sum".into()],
            algorithms: vec!["all".into()],
            forms: vec![Form::Blocking],
            memory: Memory::Host,
            sizes,
            samples: self.samples.into(),
        }
    }

    /// Starts the ranks, unless a launcher has started this process as one. Then only rank 0 gets
    /// the results. Only the process that will get them has to `prepare`.
    pub fn measure(
        &self,
        sweep: &Sweep,
        prepare: impl FnOnce() -> Result<()>,
    ) -> Result<(ExitCode, Option<Results>)> {
        sweep.cases()?;
        let (bar, (sender, all_news)) = (ProgressBar::no_length(), mpsc::channel());
        let tell = follow(bar.clone(), sender);
        let settings = settings(self.job.tuning.as_ref().map(Tuning::read).transpose()?)?;
        let world = launcher_name().map(|_| settings.world()).transpose()?;
        if world.as_ref().is_none_or(|world| world.rank() == 0) {
            prepare()?;
        }
        let status = match world.filter(|world| world.size() > 1) {
            Some(world) => sweep
                .run(world, &settings, |news| {
                    tell(news);
                    Ok(())
                })
                .map(|()| ExitCode::SUCCESS),
            None => self.launch(sweep, tell),
        };
        bar.finish_and_clear();

        let mut results = None;
        for news in all_news.try_iter() {
            match news {
                News::Begun { host, .. } => results = Some(Results::new(host)),
                News::Timed(rows) => {
                    results.iter_mut().for_each(|results| results.rows.extend(rows.clone()))
                }
            }
        }
        let status = match status {
            Err(error) if results.is_some() => crate::failure(&error),
            status => status?,
        };
        Ok((status, results))
    }

    fn launch(&self, sweep: &Sweep, tell: impl Fn(News) + Send + 'static) -> Result<ExitCode> {
        let placement = self.job.placement(sweep.ranks.iter().copied().max())?;
        let shares = placement.iter().map(|(host, ranks)| (ranks.len(), host.is_empty()));
        let (ranks, here) = shares.fold((0, 0), |(all, here), (share, is_here)| {
            (all + share, here + share * usize::from(is_here))
        });
        sweep.check_memory(ranks, here)?;
        let arguments = run::Arguments {
            ranks: Some(ranks as u32),
            transport: None,
            job: self.job.clone(),
            algorithm: None,
            keep_going: false,
            timeout: None,
            tag_output: false,
            grace: 1,
            command: vec![
                crate::own_path()?.into(),
                "sweep".into(),
                serde_json::to_string(sweep)?.into(),
            ],
        };
        let read = move |lines: &[u8]| {
            serde_json::Deserializer::from_slice(lines)
                .into_iter()
                .map_while(Result::ok)
                .for_each(&tell)
        };
        run::run(arguments, Some(Box::new(read)))
    }
}

/// The bar shows only on a terminal.
fn follow(bar: ProgressBar, sender: mpsc::Sender<News>) -> impl Fn(News) + Send {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}");
    bar.set_style(style.expect("the template is sound"));
    move |news| {
        match &news {
            News::Begun { cases, .. } => bar.set_length(*cases as u64),
            News::Timed(rows) => {
                bar.set_message(
                    rows.first().map(|row| row.setting.to_string()).unwrap_or_default(),
                );
                bar.inc(1);
            }
        }
        let _ = sender.send(news);
    }
}

/// Ranks that sit out a smaller count wait for long, and rightly.
fn settings(tuning: Option<Tuning>) -> Result<Settings> {
    let settings = Settings::from_env()?.algorithm("auto")?.warn_after(Duration::MAX);
    Ok(tuning.into_iter().fold(settings, Settings::tuning))
}
