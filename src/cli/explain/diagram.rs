//! A schedule as SVG: a line for each rank, a dot for each round of its work, an arrow for each message.

use crate::size::bytes;
use maud::html;
use raben::algorithms::{Schedule, Step};

pub const MAX_RANKS: usize = 64;

const LEFT: f64 = 110.0;
const TOP: f64 = 96.0;
const HOP: f64 = 170.0;
const RANK: f64 = 44.0;
const DOT: f64 = 8.0;

const COMBINING: &str = "#d55e00";
const MOVING: &str = "#0072b2";

/// `unit` is the bytes in one unit of a span.
pub fn draw(title: &str, schedules: &[Schedule], unit: f64) -> String {
    let (rounds, steps) =
        (schedules[0].rounds.len(), |rank: usize, round: usize| &schedules[rank].rounds[round]);
    let (x, y) = (|round: usize| LEFT + HOP * round as f64, |rank: usize| TOP + RANK * rank as f64);
    let (width, height) = ((x(rounds - 1) + 60.0).max(640.0), y(schedules.len()) + 20.0);
    let sends = |round| {
        (0..schedules.len()).flat_map(move |rank| {
            steps(rank, round)
                .iter()
                .flat_map(move |step| step.send.iter().map(move |&to| (rank, to, step.len)))
        })
    };
    let longest = (0..rounds).flat_map(sends).map(|(.., len)| len).max().unwrap_or(0).max(1) as f64;
    let colour = |steps: &[Step]| {
        if steps.iter().any(|step| step.operands.len() > 1) { COMBINING } else { MOVING }
    };

    let diagram = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) font-family="system-ui, sans-serif" font-size="12" fill="#444" {
            marker id="head" viewBox="0 0 8 8" refX=(8.0 + DOT) refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse" orient="auto" {
                path d="M0 1 8 4 0 7z" {}
            }
            rect width=(width) height=(height) fill="#fff" {}
            text x="20" y="28" font-size="15" font-weight="600" fill="#111" { (title) }
            @for rank in 0..schedules.len() {
                text x="20" y=(y(rank) + 4.0) { "rank " (rank) }
                line x1=(LEFT - 30.0) x2=(x(rounds - 1) + 30.0) y1=(y(rank)) y2=(y(rank)) stroke="#ddd" {}
            }
            @for round in 0..rounds {
                text x=(x(round)) y=(TOP - 38.0) text-anchor="middle" font-weight="600" { "round " (round) }
                @if let Some(most) = sends(round).map(|(.., len)| len).max() {
                    text x=(x(round) + HOP / 2.0) y=(TOP - 22.0) text-anchor="middle" { "up to " (bytes(most as f64 * unit)) }
                }
                @for (from, to, len) in sends(round) {
                    line x1=(x(round)) y1=(y(from)) x2=(x(round + 1)) y2=(y(to)) stroke="#555" stroke-opacity="0.55"
                        stroke-width=(format!("{:.1}", 0.8 + 2.0 * len as f64 / longest)) marker-end="url(#head)" {
                        title { "rank " (from) " to rank " (to) ": " (bytes(len as f64 * unit)) }
                    }
                }
            }
            @for (rank, round) in (0..schedules.len()).flat_map(|rank| (0..rounds).map(move |round| (rank, round))) {
                @if !steps(rank, round).is_empty() {
                    circle cx=(x(round)) cy=(y(rank)) r=(DOT) fill=(colour(steps(rank, round))) {
                        title { @for step in steps(rank, round) { (super::describe(step)) "\n" } }
                    }
                }
            }
            @for (left, colour, meaning) in [(26.0, COMBINING, "combines"), (126.0, MOVING, "only sends, takes or copies")] {
                circle cx=(left) cy=(height - 22.0) r="6" fill=(colour) {}
                text x=(left + 12.0) y=(height - 18.0) { (meaning) }
            }
        }
    };
    diagram.into_string() + "\n"
}
