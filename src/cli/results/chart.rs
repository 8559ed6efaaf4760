//! Rows that belong side by side: some series, over sizes.

use super::{Results, Row};
use std::collections::{BTreeMap, BTreeSet};

/// A lead is taken for noise if it is smaller than this, or the ranges between quartiles overlap.
const MARGIN: f64 = 1.03;

pub struct Chart<'a> {
    pub title: String,
    pub series: Vec<Series<'a>>,
    pub sizes: Vec<usize>,
}

/// One algorithm or, where there is only one, a call form.
pub struct Series<'a> {
    pub name: &'a str,
    /// By size.
    pub rows: BTreeMap<usize, &'a Row>,
}

impl<'a> Chart<'a> {
    pub fn all(rows: &'a [Row]) -> Vec<Self> {
        let by_form = rows.iter().all(|row| row.algorithm == rows[0].algorithm)
            && rows.iter().any(|row| row.form != rows[0].form);
        Self::grouped(rows.iter(), by_form)
    }

    /// The rows of one size, by series.
    pub fn at(&self, size: usize) -> impl Iterator<Item = Option<&'a Row>> {
        self.series.iter().map(move |series| series.rows.get(&size).copied())
    }

    /// What `auto` chose at a size.
    pub fn chosen(&self, size: usize) -> Option<&'a str> {
        self.at(size).flatten().find_map(|row| row.chosen.as_deref())
    }

    /// The fastest series at a size. `auto` counts only if there is no other.
    pub fn winner(&self, size: usize) -> Option<(&'a str, &'a Row)> {
        let entries =
            self.series.iter().filter_map(|series| Some((series.name, *series.rows.get(&size)?)));
        entries.filter(|(_, row)| row.micros().is_some()).min_by(|a, b| {
            (a.0 == "auto").cmp(&(b.0 == "auto")).then(a.1.median_us.total_cmp(&b.1.median_us))
        })
    }

    /// Each series that leads for a while, with the size at which it crosses the one before.
    pub fn leaders(&self) -> Vec<(f64, &'a str)> {
        let row_of = |name, size| {
            let row = *self.series.iter().find(|one| one.name == name)?.rows.get(&size)?;
            row.micros().and(Some(row))
        };
        let mut leaders: Vec<(f64, &str)> = Vec::new();
        for (at, &size) in self.sizes.iter().enumerate() {
            let Some((name, row)) = self.winner(size) else { continue };
            let Some(&(_, leader)) = leaders.last() else {
                leaders.push((0.0, name));
                continue;
            };
            let is_beaten =
                |old: &Row| old.median_us > MARGIN * row.median_us && old.low_us > row.high_us;
            if row_of(leader, size).is_none_or(is_beaten) {
                // Where the two lines meet on logarithmic axes.
                let gap = |size| {
                    row_of(name, size)
                        .zip(row_of(leader, size))
                        .map_or(0.0, |(new, old)| (new.median_us / old.median_us).ln())
                };
                let (before, [was, is]) = (self.sizes[at - 1], [self.sizes[at - 1], size].map(gap));
                let share = if was > 0.0 { was / (was - is) } else { 0.5 };
                leaders.push((
                    (before.max(1) as f64).powf(1.0 - share) * (size as f64).powf(share),
                    name,
                ));
            }
        }
        leaders
    }

    fn grouped(rows: impl Iterator<Item = &'a Row>, by_form: bool) -> Vec<Self> {
        let mut charts: Vec<Self> = Vec::new();
        for row in rows {
            let (name, other) =
                if by_form { (&row.form, &row.algorithm) } else { (&row.algorithm, &row.form) };
            let is_usual = ["auto", "blocking"].contains(&other.as_str());
            let title = if is_usual {
                row.setting.to_string()
            } else {
                format!("{}, {other}", row.setting)
            };
            let chart = entry(
                &mut charts,
                |chart| chart.title == title,
                || Self { title: title.clone(), series: vec![], sizes: vec![] },
            );
            let series = entry(
                &mut chart.series,
                |series| series.name == name,
                || Series { name, rows: BTreeMap::new() },
            );
            series.rows.insert(row.bytes, row);
        }
        for chart in &mut charts {
            let sizes: BTreeSet<_> =
                chart.series.iter().flat_map(|series| series.rows.keys().copied()).collect();
            chart.sizes = sizes.into_iter().collect();
        }
        charts
    }
}

/// The cases that two runs share, as charts of the same shape.
pub fn pairs<'a>(first: &'a Results, second: &'a Results) -> Vec<(Chart<'a>, Chart<'a>)> {
    let key = |row: &'a Row| (row.setting.to_string(), &row.algorithm, &row.form, row.bytes);
    let later: BTreeMap<_, _> = second.rows.iter().map(|row| (key(row), row)).collect();
    let shared = first.rows.iter().filter_map(|row| Some((row, *later.get(&key(row))?)));
    let (before, after): (Vec<_>, Vec<_>) = shared.unzip();
    Chart::grouped(before.into_iter(), false)
        .into_iter()
        .zip(Chart::grouped(after.into_iter(), false))
        .collect()
}

fn entry<T>(items: &mut Vec<T>, is_it: impl Fn(&T) -> bool, make: impl FnOnce() -> T) -> &mut T {
    let at = items.iter().rposition(is_it).unwrap_or_else(|| {
        items.push(make());
        items.len() - 1
    });
    &mut items[at]
}
