//! Results as one HTML page, which needs no other file and no script.

use super::plot::{Measure, plot};
use super::table::{self, Grid};
use super::{Chart, Results};
use crate::size::bytes;
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub fn report(results: &Results, charts: &[Chart]) -> String {
    let is_predicted = results.predicted.is_some();
    let section = |chart: &Chart| {
        let (leaders, grid) = (chart.leaders(), table::grid(chart, is_predicted));
        let is_best = |line: usize, column: usize| {
            chart.series.len() > 1
                && chart.winner(chart.sizes[line]).is_some_and(|best| best.0 == grid[0][column])
        };
        html! {
            @if chart.series.len() > 1 {
                p.leaders {
                    "Fastest: "
                    @for (at, (from, name)) in leaders.iter().enumerate() {
                        @if at > 0 { ", then " }
                        strong { (name) }
                        @if at > 0 { " from " (bytes(from.round())) } @else if leaders.len() == 1 { " at every size" }
                    }
                    "."
                }
            }
            (plots(chart, None))
            (cells(&grid, is_best))
        }
    };
    let sections = charts.iter().map(|chart| (chart.title.as_str(), section(chart))).collect();
    let title = if is_predicted { "raben: predicted times" } else { "raben: measured times" };
    page(title, &table::caption(results), machine(None, results), sections)
}

pub fn comparison(runs: &[(String, &Results); 2], pairs: &[(Chart, Chart)]) -> String {
    let section = |(before, after): &(Chart, Chart)| html! { (plots(before, Some(after))) (cells(&table::compared_grid(before, after), |_, _| false)) };
    let sections = pairs.iter().map(|pair| (pair.0.title.as_str(), section(pair))).collect();
    let caption = table::compared_caption(runs) + " The first is dotted.";
    page(
        "raben: two runs",
        &caption,
        html! { @for (name, run) in runs { (machine(Some(name), run)) } },
        sections,
    )
}

/// It stands alone, so its title has to say what a page's caption would.
pub fn first_plot(chart: &Chart, later: Option<&Chart>, is_predicted: bool) -> String {
    let notes = [(is_predicted, ", predicted"), (later.is_some(), ", first run dotted")];
    let notes = notes.iter().filter(|note| note.0).map(|note| note.1);
    let title = String::from_iter([chart.title.as_str()].into_iter().chain(notes));
    plot(chart, later, Measure::Time, &title).into_string() + "\n"
}

fn page(title: &str, caption: &str, machines: Markup, sections: Vec<(&str, Markup)>) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                p { (caption) }
                .machines { (machines) }
                @if sections.len() > 2 {
                    nav { @for (at, (title, _)) in sections.iter().enumerate() { a href={ "#case-" (at) } { (title) } } }
                }
                @for (at, (title, content)) in sections.iter().enumerate() {
                    section id={ "case-" (at) } { h2 { (title) } (content) }
                }
            }
        }
    };
    page.into_string()
}

fn machine(file: Option<&str>, results: &Results) -> Markup {
    html! {
        dl {
            @if let Some(file) = file { div { dt { "File" } dd { (file) } } }
            @for (name, value) in results.machine.facts().into_iter().filter(|_| results.predicted.is_none()) { div { dt { (name) } dd { (value) } } }
            div { dt { "raben" } dd { (results.raben) } }
        }
    }
}

fn plots(chart: &Chart, later: Option<&Chart>) -> Markup {
    let has_traffic = chart
        .series
        .iter()
        .flat_map(|series| series.rows.values())
        .any(|row| row.bus_gb_per_s > 0.0);
    html! {
        .plots {
            (plot(chart, later, Measure::Time, "Time for one call"))
            @if has_traffic { (plot(chart, later, Measure::Bandwidth, "Bus bandwidth")) }
        }
    }
}

fn cells(grid: &Grid, is_best: impl Fn(usize, usize) -> bool) -> Markup {
    html! {
        .scroll { table {
            thead { tr { @for name in &grid[0] { th scope="col" { (name) } } } }
            tbody { @for (line, cells) in grid[1..].iter().enumerate() {
                tr { @for (column, cell) in cells.iter().enumerate() {
                    @let (value, spread) = cell.split_once('±').unwrap_or((cell, ""));
                    td.best[is_best(line, column)] { (value) @if !spread.is_empty() { small { "±" (spread) } } }
                } }
            } }
        } }
    }
}
