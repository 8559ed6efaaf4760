//! Prints and saves results.

use super::{Chart, Results, chart, page, table};
use crate::files;
use anyhow::{Result, ensure};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Output {
    /// How to print the results. JSON is what `raben report` reads
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// Also writes them as JSON
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Also writes a page with plots
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Also writes the page's first plot, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

impl Output {
    pub fn check(&self, inputs: &[PathBuf]) -> Result<()> {
        files::check([&self.save, &self.report, &self.plot].into_iter().flatten(), inputs)
    }

    /// For the part of a run that was timed, which is no reason to lose a whole one.
    pub fn sparing_files(&self) -> Self {
        let new = |path: &Option<PathBuf>| path.clone().filter(|path| !path.exists());
        Self { save: new(&self.save), report: new(&self.report), plot: new(&self.plot), ..*self }
    }

    pub fn write(&self, results: &Results) -> Result<()> {
        let (charts, json) =
            (Chart::all(&results.rows), serde_json::to_string_pretty(results)? + "\n");
        let printed = crate::print(&match self.format {
            Format::Table => table::text(results, &charts),
            Format::Csv => table::csv(results),
            Format::Json => json.clone(),
        });
        let saved = self.write_file(&self.save, || json);
        let reported = self.write_file(&self.report, || page::report(results, &charts));
        let plot = || page::first_plot(&charts[0], None, results.predicted.is_some());
        saved.and(reported).and(self.write_file(&self.plot, plot)).and(printed)
    }

    /// Each run has its name.
    pub fn compare(&self, runs: &[(String, &Results); 2]) -> Result<()> {
        ensure!(
            self.format != Format::Json && self.save.is_none(),
            "a comparison can be a table, CSV or a page, but not JSON"
        );
        let pairs = chart::pairs(runs[0].1, runs[1].1);
        ensure!(!pairs.is_empty(), "the two runs have no case in common");
        self.write_file(&self.report, || page::comparison(runs, &pairs))?;
        let is_predicted = runs.iter().any(|(_, run)| run.predicted.is_some());
        self.write_file(&self.plot, || {
            page::first_plot(&pairs[0].0, Some(&pairs[0].1), is_predicted)
        })?;
        crate::print(&match self.format {
            Format::Csv => table::compared_csv(&pairs),
            _ => table::compared(runs, &pairs),
        })
    }

    fn write_file(&self, path: &Option<PathBuf>, text: impl FnOnce() -> String) -> Result<()> {
        path.as_ref().map_or(Ok(()), |path| files::write(path, &text()))
    }
}
