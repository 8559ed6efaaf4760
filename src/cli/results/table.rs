//! Results as text: tables for people, and CSV.

use super::{Chart, Results, Row, Setting};
use crate::size::{bytes, figure};

/// The headings, and then a line for each size.
pub type Grid = Vec<Vec<String>>;

/// A heading, and the cell at each size.
type Column<'a> = (&'a str, &'a dyn Fn(usize) -> Option<String>);

pub fn text(results: &Results, charts: &[Chart]) -> String {
    let tables = charts.iter().map(|chart| {
        format!("{}\n{}\n", chart.title, aligned(&grid(chart, results.predicted.is_some())))
    });
    format!("{}{}\n", tables.collect::<String>(), printable(&caption(results)))
}

pub fn caption(results: &Results) -> String {
    match &results.predicted {
        Some(model) => format!("PREDICTED microseconds a call, not measured. {model}"),
        None => "Median microseconds a call, ± half the range between quartiles. Every result was checked.".into(),
    }
}

pub fn grid(chart: &Chart, is_predicted: bool) -> Grid {
    let spread = |row: &Row| format!(" ±{:.0}%", 50.0 * (row.high_us - row.low_us) / row.median_us);
    let cell = |row: &Row| match is_predicted {
        false if row.micros().is_none() => "lost in noise".into(),
        _ if row.low_us == row.high_us => figure(row.median_us),
        _ => figure(row.median_us) + &spread(row),
    };
    let extras: [Column; 4] = [
        ("winner", &|size| {
            chart.winner(size).filter(|_| chart.series.len() > 1).map(|(name, _)| name.into())
        }),
        ("bus GB/s", &|size| chart.winner(size).map(|(_, row)| figure(row.bus_gb_per_s))),
        ("auto chose", &|size| chart.chosen(size).map(String::from)),
        ("overlap", &|size| {
            chart
                .at(size)
                .flatten()
                .find_map(|row| row.overlap)
                .map(|share| format!("{:.0}%", 100.0 * share))
        }),
    ];
    let extras: Vec<_> = extras
        .iter()
        .filter(|(_, cell)| chart.sizes.iter().any(|&size| cell(size).is_some()))
        .collect();
    let names =
        chart.series.iter().map(|series| series.name).chain(extras.iter().map(|extra| extra.0));
    let line = |&size: &usize| {
        let cells = chart
            .at(size)
            .map(|row| row.map(cell))
            .chain(extras.iter().map(|(_, cell)| cell(size)));
        [size.to_string()].into_iter().chain(cells.map(|cell| cell.unwrap_or("-".into()))).collect()
    };
    [["bytes"].into_iter().chain(names).map(String::from).collect()]
        .into_iter()
        .chain(chart.sizes.iter().map(line))
        .collect()
}

pub fn compared(runs: &[(String, &Results); 2], pairs: &[(Chart, Chart)]) -> String {
    let tables = pairs.iter().map(|(before, after)| {
        format!("{}\n{}\n", before.title, aligned(&compared_grid(before, after)))
    });
    format!("{}{}\n", tables.collect::<String>(), printable(&compared_caption(runs)))
}

pub fn compared_caption(runs: &[(String, &Results); 2]) -> String {
    let [first, second] = runs.each_ref().map(|(name, run)| {
        format!("`{name}`{}", if run.predicted.is_some() { " (predicted)" } else { "" })
    });
    format!("Microseconds a call in {first} → in {second}, and the speed-up.")
}

pub fn compared_grid(before: &Chart, after: &Chart) -> Grid {
    let cell = |(old, new): (Option<&Row>, Option<&Row>)| match [old, new].map(|row| row?.micros())
    {
        [Some(old), Some(new)] => format!("{} → {} ({:.2}x)", figure(old), figure(new), old / new),
        _ => "-".into(),
    };
    let line = |&size: &usize| {
        [bytes(size as f64)]
            .into_iter()
            .chain(before.at(size).zip(after.at(size)).map(cell))
            .collect()
    };
    let names = ["size"].into_iter().chain(before.series.iter().map(|series| series.name));
    [names.map(String::from).collect()].into_iter().chain(before.sizes.iter().map(line)).collect()
}

/// No field needs quoting: each is a number, or a name that has been checked.
pub fn csv(results: &Results) -> String {
    let source = if results.predicted.is_some() { "predicted" } else { "measured" };
    let mut text =
        format!("{CASE},median_us,low_us,high_us,bus_gb_per_s,overlap,chosen,winner,source\n");
    for chart in Chart::all(&results.rows) {
        for (size, row) in chart
            .sizes
            .iter()
            .flat_map(|&size| chart.at(size).flatten().map(move |row| (size, row)))
        {
            let Row { median_us, low_us, high_us, bus_gb_per_s, .. } = row;
            let (overlap, chosen) =
                (row.overlap.map(|share| share.to_string()), row.chosen.as_deref());
            let (overlap, chosen, winner) = (
                overlap.unwrap_or_default(),
                chosen.unwrap_or_default(),
                chart.winner(size).map_or("", |best| best.0),
            );
            text += &format!(
                "{},{median_us},{low_us},{high_us},{bus_gb_per_s},{overlap},{chosen},{winner},{source}\n",
                case(row)
            );
        }
    }
    text
}

pub fn compared_csv(pairs: &[(Chart, Chart)]) -> String {
    let series = pairs.iter().flat_map(|(before, after)| before.series.iter().zip(&after.series));
    let line = |(old, new): (&&Row, &&Row)| {
        let speed_up = old.micros().zip(new.micros()).map(|(old, new)| format!("{:.4}", old / new));
        let speed_up = speed_up.unwrap_or_default();
        format!("{},{},{},{speed_up}\n", case(old), old.median_us, new.median_us)
    };
    let lines =
        series.flat_map(|(before, after)| before.rows.values().zip(after.rows.values())).map(line);
    format!("{CASE},first_us,second_us,speed_up\n{}", lines.collect::<String>())
}

const CASE: &str = "collective,ranks,hosts,transport,type,operator,memory,form,algorithm,bytes";

fn case(row: &Row) -> String {
    let Setting { collective, ranks, hosts, transport, element, operator, memory } = &row.setting;
    let memory = memory.as_deref().unwrap_or("host");
    let (operator, Row { form, algorithm, bytes, .. }) =
        (operator.as_deref().unwrap_or_default(), row);
    format!(
        "{collective},{ranks},{hosts},{transport},{element},{operator},{memory},{form},{algorithm},{bytes}"
    )
}

pub fn aligned(grid: &Grid) -> String {
    let width =
        |column: usize| grid.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..grid[0].len()).map(width).collect();
    let line = |cells: &Vec<String>| {
        cells
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("  {cell:>width$}"))
            .collect::<String>()
            + "\n"
    };
    grid.iter().map(line).collect()
}

/// Text from a file must not steer a terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
