//! A chart as SVG, with both axes logarithmic.

use super::{Chart, Row};
use crate::size::{bytes, figure};
use maud::{Markup, html};

const WIDTH: f64 = 600.0;
const LEFT: f64 = 74.0;
const RIGHT: f64 = WIDTH - 26.0;
const TOP: f64 = 34.0;
const BOTTOM: f64 = 340.0;

/// Okabe and Ito's, which stay apart for the colour-blind.
const COLOURS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"];

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Time,
    Bandwidth,
}

/// Maps the logarithms of values to a stretch of the picture.
struct Axis {
    least: f64,
    most: f64,
    ends: [f64; 2],
}

impl Axis {
    fn new(values: impl Iterator<Item = f64> + Clone, margin: f64, ends: [f64; 2]) -> Self {
        let (least, most) =
            (values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN_POSITIVE, f64::max));
        let margin = if most < 4.0 * least { 2.0 } else { margin };
        Self { least: least.min(most) / margin, most: most * margin, ends }
    }

    fn place(&self, value: f64) -> f64 {
        let share = (value / self.least).ln() / (self.most / self.least).ln();
        (10.0 * (self.ends[0] + share * (self.ends[1] - self.ends[0]))).round() / 10.0
    }

    /// Up to nine powers of `base`.
    fn ticks(&self, base: f64) -> Vec<f64> {
        let (first, last) =
            (self.least.log(base).ceil() as i32, self.most.log(base).floor() as i32);
        (first..=last)
            .step_by((last - first).max(0) as usize / 9 + 1)
            .map(|power| base.powi(power))
            .collect()
    }
}

impl Measure {
    /// Zero, which is not drawn, if there is none.
    fn of(self, row: &Row) -> f64 {
        row.micros().map_or(0.0, |time| if self == Self::Time { time } else { row.bus_gb_per_s })
    }

    fn label(self, value: f64) -> String {
        let (number, unit) = match self {
            Self::Bandwidth if value < 1.0 => (value * 1e3, "MB/s"),
            Self::Bandwidth => (value, "GB/s"),
            Self::Time if value < 1e3 => (value, "µs"),
            Self::Time if value < 1e6 => (value / 1e3, "ms"),
            Self::Time => (value / 1e6, "s"),
        };
        format!("{} {unit}", figure(number).parse().unwrap_or(number))
    }
}

/// With a `later` run, that is drawn solid and the first dotted.
pub fn plot(chart: &Chart, later: Option<&Chart>, measure: Measure, title: &str) -> Markup {
    let runs: Vec<_> = [chart].into_iter().chain(later).collect();
    let rows = runs.iter().flat_map(|run| &run.series).flat_map(|series| series.rows.values());
    let size = |bytes: usize| bytes.max(1) as f64;
    let across = Axis::new(chart.sizes.iter().map(|&bytes| size(bytes)), 1.15, [LEFT, RIGHT]);
    let up =
        Axis::new(rows.map(|row| measure.of(row)).filter(|&value| value > 0.0), 1.5, [BOTTOM, TOP]);
    let mut levels = up.ticks(10.0);
    if levels.len() < 3 {
        let between = (-9..12).flat_map(|power| [2.0, 5.0].map(|digit| digit * 10_f64.powi(power)));
        levels.extend(between.filter(|level| (up.least..up.most).contains(level)));
    }
    let crossings = chart.leaders().into_iter().skip(1).filter(|_| later.is_none());
    let named: Vec<_> = chart.series.iter().filter(|series| series.name != "auto").collect();
    let colour = |name: &str| {
        named
            .iter()
            .position(|series| series.name == name)
            .map_or("#222", |at| COLOURS[at % COLOURS.len()])
    };
    let dashes = |name: &str, is_old: bool| {
        if is_old {
            "2 4"
        } else if name == "auto" && !named.is_empty() {
            "7 5"
        } else {
            "none"
        }
    };
    // A letter is about 0.6 times as wide as it is high.
    let title_size = ((WIDTH - LEFT) / 0.6 / title.len() as f64).min(14.0).floor();
    let is_zero = |tick| tick == 1.0 && chart.sizes[0] == 0 && !chart.sizes.contains(&1);
    let height = BOTTOM + 40.0 + 20.0 * chart.series.len().div_ceil(3) as f64;

    html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label=(title)
            font-family="system-ui, sans-serif" font-size="12" fill="#444" {
            rect width=(WIDTH) height=(height) rx="6" fill="#fff" {}
            text x=(LEFT) y="20" font-size=(title_size) font-weight="600" fill="#111" { (title) }
            @for level in levels {
                line x1=(LEFT) x2=(RIGHT) y1=(up.place(level)) y2=(up.place(level)) stroke="#e4e4e4" {}
                text x=(LEFT - 6.0) y=(up.place(level) + 4.0) text-anchor="end" { (measure.label(level)) }
            }
            @for tick in across.ticks(2.0).into_iter().filter(|&tick| tick >= 1.0) {
                line x1=(across.place(tick)) x2=(across.place(tick)) y1=(TOP) y2=(BOTTOM) stroke="#eee" {}
                text x=(across.place(tick)) y=(BOTTOM + 17.0) text-anchor="middle" { (bytes(if is_zero(tick) { 0.0 } else { tick })) }
            }
            rect x=(LEFT) y=(TOP) width=(RIGHT - LEFT) height=(BOTTOM - TOP) fill="none" stroke="#bbb" {}
            @for (number, run) in runs.iter().enumerate() {
                @for series in run.series.iter().rev() {
                    @let shown = series.rows.values().filter(|row| measure.of(row) > 0.0);
                    @let points: Vec<_> = shown.map(|row| (across.place(size(row.bytes)), up.place(measure.of(row)), row)).collect();
                    polyline fill="none" stroke=(colour(series.name)) stroke-width="1.8" stroke-linejoin="round"
                        stroke-dasharray=(dashes(series.name, number + 1 < runs.len()))
                        points={ @for (x, y, _) in &points { (x) "," (y) " " } } {}
                    @for (x, y, row) in points {
                        circle cx=(x) cy=(y) r="2.6" fill=(colour(series.name)) {
                            title { (series.name) ", " (bytes(row.bytes as f64)) ": " (measure.label(measure.of(row))) }
                        }
                    }
                }
            }
            @for (from, name) in crossings {
                line x1=(across.place(from)) x2=(across.place(from)) y1=(TOP) y2=(BOTTOM) stroke=(colour(name)) stroke-dasharray="3 3" {}
                @if measure == Measure::Time {
                    text transform={ "translate(" (across.place(from) - 4.0) " " (TOP + 6.0) ") rotate(-90)" }
                        text-anchor="end" font-size="10" fill=(colour(name)) stroke="#fff" stroke-width="3" paint-order="stroke"
                        { (name) " from " (bytes(from.round())) }
                }
            }
            @for (at, series) in chart.series.iter().enumerate() {
                @let (x, y) = (LEFT + 175.0 * (at % 3) as f64, BOTTOM + 40.0 + 20.0 * (at / 3) as f64);
                line x1=(x) x2=(x + 22.0) y1=(y) y2=(y) stroke=(colour(series.name)) stroke-width="2.5" stroke-dasharray=(dashes(series.name, false)) {}
                text x=(x + 28.0) y=(y + 4.0) { (series.name) }
            }
        }
    }
}
