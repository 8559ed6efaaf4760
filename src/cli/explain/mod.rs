//! `raben explain`: which algorithm a call gets and why, what it does, and what that costs.

mod diagram;

use crate::bench::Subject;
use crate::model;
use crate::results::Host;
use crate::size::{self, figure};
use anyhow::{Result, ensure};
use raben::Settings;
use raben::algorithms::{
    Algorithm, Buffer, Call, Collective, Goal, Operand, Order, Plan, Planner, Reason,
};
use raben::algorithms::{Cut, Schedule, Shape, Span, Step, Unit, check, check_buffering, tree};
use raben::transport::rendezvous::variable;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

/// With more ranks, only one's steps are listed.
const LISTED: usize = 16;
/// The most symbols that the checker is given to move.
const SYMBOLS: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The collective, such as allreduce
    collective: String,
    /// The number of ranks, up to 1024
    #[arg(short = 'n', long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=1024))]
    ranks: u32,
    /// The elements in the vector, or in each block
    #[arg(long, default_value = "1000", value_parser = size::parse)]
    count: usize,
    /// Shows this algorithm, and not the one that would be selected [default: RABEN_ALGORITHM, or auto]
    #[arg(long, value_name = "NAME")]
    algorithm: Option<String>,
    /// The root, for the collectives that have one
    #[arg(long, default_value_t = 0)]
    root: usize,
    /// Lists only this rank's steps
    #[arg(long)]
    rank: Option<usize>,
    /// Draws the schedule in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    job: model::Job,
}

pub fn explain(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { algorithm, job, root, .. } = arguments;
    let (collective, ranks) = (model::collective(&arguments.collective)?, arguments.ranks as usize);
    ensure!(algorithm.as_deref() != Some("all"), "explain shows one algorithm at a time");
    Subject::check_algorithms(&[Subject::Collective(collective)], algorithm.as_slice())?;
    let algorithm = algorithm.clone().or(variable(Settings::ALGORITHM_VARIABLE));
    algorithm.as_deref().map(|name| Settings::default().algorithm(name)).transpose()?;
    let algorithm = &algorithm.unwrap_or_default();
    ensure!(*root < ranks && arguments.rank < Some(ranks), "the ranks are 0 to {}", ranks - 1);
    ensure!(
        arguments.svg.is_none() || ranks <= diagram::MAX_RANKS,
        "a diagram has up to {} ranks",
        diagram::MAX_RANKS
    );
    crate::files::check(&arguments.svg, job.tuning_file().as_slice())?;

    let planner = job.planner(ranks, Host::here().cores)?;
    let call = Call {
        root: *root,
        ..model::call(collective, arguments.count, job.element_size(), algorithm)
    };
    let plans = plans(&planner, &call)?;
    let title = format!(
        "{collective} of {} x {} on {ranks} ranks: {}",
        job.element, call.len, plans[0].algorithm.name
    );
    let listed = arguments.rank.or((ranks > LISTED).then_some(*root));
    let (verdict, holds) = verdict(&planner, &call, plans[0].algorithm)?;
    let (first, schedules) = (&plans[0], &schedules(&plans));
    let (listing, costs) = (listing(first, schedules, listed)?, costs(first, schedules, &call));
    let parts = [selection(&planner, &call)?, listing, costs, verdict];
    crate::print(&format!("{title}\n\n{}", parts.join("\n")))?;
    if let Some(path) = &arguments.svg {
        crate::files::write(path, &diagram::draw(&title, schedules, unit(first, &call)))?;
    }
    Ok(if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn plans(planner: &Planner, call: &Call) -> Result<Vec<Plan>> {
    Ok((0..planner.placement().ranks())
        .map(|rank| model::plan(planner, call, rank))
        .collect::<Result<_, _>>()?)
}

/// Those of the first segment.
fn schedules(plans: &[Plan]) -> Vec<Schedule> {
    plans.iter().map(|plan| plan.schedule(0)).collect()
}

fn selection(planner: &Planner, call: &Call) -> Result<String> {
    let ((chosen, reason), machine) = (planner.select(call), planner.machine());
    let why = match reason {
        Reason::Forced => "it was asked for",
        Reason::Tuned => "the tuning file names it",
        Reason::Cheapest => "the cost model expects it to be the fastest",
    };
    let (hosts, crowding, transport) = (
        planner.placement().runs(),
        machine.crowding,
        if machine.network.shares_memory { "shared memory" } else { "TCP" },
    );
    let mut text = format!(
        "Selected because {why}.\nHosts: {hosts}, with {transport} within each. Ranks on a core: {crowding}.\n"
    );
    for algorithm in Algorithm::of(call.collective) {
        let time = planner
            .estimate(call, algorithm.name)
            .map_or("refuses the call".into(), |nanos| format!("{} µs", figure(nanos / 1e3)));
        let mark = if algorithm.name == chosen.name { '*' } else { ' ' };
        let note = if algorithm.order == Order::Any {
            "  never selected: it changes the order of operands"
        } else {
            ""
        };
        writeln!(text, "  {mark} {:<20}{time:>12}{note}", algorithm.name)?;
    }
    Ok(text)
}

fn listing(plan: &Plan, schedules: &[Schedule], only: Option<usize>) -> Result<String> {
    let Plan { cut: Cut { segments, segment_len, .. }, depth, algorithm, .. } = plan;
    let spans = if algorithm.collective.unit() == Unit::Element { "elements" } else { "blocks" };
    let mut text = match segments {
        1 => format!("The schedule, where spans count {spans} and @ marks a rank's message:\n"),
        _ => format!(
            "The schedule of each of {segments} segments of {segment_len} elements, {depth} at a time, where spans count {spans} and @ marks a rank's message:\n"
        ),
    };
    for round in 0..plan.outline.rounds.len() {
        writeln!(text, "  round {round}")?;
        for (rank, schedule) in
            schedules.iter().enumerate().filter(|(rank, _)| only.is_none_or(|only| only == *rank))
        {
            for step in &schedule.rounds[round] {
                writeln!(text, "    rank {rank}: {}", describe(step))?;
            }
        }
    }
    Ok(text
        + if schedules.len() > 1 && only.is_some() { "  --rank shows another rank.\n" } else { "" })
}

/// Such as `(input[0..4] + @1) + @2 -> output[0..4], @1`.
fn describe(step: &Step) -> String {
    fn span(span: Span) -> String {
        let name = match span.buffer {
            Buffer::Input => "input",
            Buffer::Output => "output",
            Buffer::Scratch => "scratch",
        };
        format!("{name}[{:?}]", span.range())
    }
    fn value(node: &tree::Node, operands: &[Operand]) -> String {
        match (node.children(), operands[node.members().start]) {
            (Some([left, right]), _) if node.members().len() == operands.len() => {
                format!("{} + {}", value(&left, operands), value(&right, operands))
            }
            (Some([left, right]), _) => {
                format!("({} + {})", value(&left, operands), value(&right, operands))
            }
            (None, Operand::Local(own)) => span(own),
            (None, Operand::Peer(rank)) => format!("@{rank}"),
        }
    }
    let places: Vec<_> = step
        .store
        .map(span)
        .into_iter()
        .chain(step.send.iter().map(|rank| format!("@{rank}")))
        .collect();
    format!(
        "{} -> {}",
        value(&tree::Node::root(step.operands.len()), &step.operands),
        places.join(", ")
    )
}

/// The bytes in one unit of a span.
fn unit(plan: &Plan, call: &Call) -> f64 {
    call.element_size as f64
        * if call.collective.unit() == Unit::Element { 1.0 } else { plan.cut.segment_len as f64 }
}

fn costs(first: &Plan, schedules: &[Schedule], call: &Call) -> String {
    let ranks = schedules.len();
    let most = |of: &dyn Fn(&Step) -> usize| {
        schedules.iter().map(|schedule| schedule.steps().map(of).sum::<usize>()).max().unwrap_or(0)
    };
    let whole = unit(first, call) * call.len as f64 / first.cut.segment_len.max(1) as f64;
    let [sent, taken] =
        [most(&|step| step.len * step.send.len()), most(&|step| step.len * step.senders().count())]
            .map(|units| units as f64 * whole);
    let least = Subject::Collective(call.collective).least_traffic(ranks)
        * call.len as f64
        * call.element_size as f64;
    let scratch = schedules.iter().map(|one| one.scratch * first.depth).max().unwrap_or(0) as f64
        * unit(first, call);
    let fewest = if call.collective.has_neighbours() { 1 } else { tree::height(ranks) };
    let lines = [
        (
            "hops",
            (first.outline.rounds.len() - 1).to_string(),
            format!("{fewest} at one message a hop"),
        ),
        (
            "messages sent",
            (most(&|step| step.send.len()) as u128 * first.cut.segments as u128).to_string(),
            "-".into(),
        ),
        ("bytes sent or taken", size::bytes(sent.max(taken)), size::bytes(least)),
        ("scratch", size::bytes(scratch), "0 B".into()),
    ];
    let lines = lines.map(|(name, cost, bound)| format!("  {name:<20}{cost:>12}   {bound}\n"));
    format!("{:<22}{:>12}   lower bound\n{}", "The busiest rank has", "this", lines.concat())
}

/// Checks the call itself or, if that is too long, a shorter one.
fn verdict(
    planner: &Planner,
    call: &Call,
    algorithm: &'static Algorithm,
) -> Result<(String, bool)> {
    let (placement, mut call) =
        (planner.placement(), Call { algorithm: Some(algorithm.name), ..*call });
    let (plans, schedules) = loop {
        let plans = plans(planner, &call)?;
        let schedules = schedules(&plans);
        let steps = schedules.iter().flat_map(Schedule::steps);
        let symbols: usize =
            steps.map(|step| step.len * (step.operands.len() + step.send.len())).sum();
        if symbols.saturating_mul(plans[0].cut.segments) <= SYMBOLS && plans[0].cut.segments < 1000
            || call.len <= 1
        {
            break (plans, schedules);
        }
        call.len = (call.len / 4).clamp(1, SYMBOLS);
    };
    let (len, graph) = (
        plans[0].cut.segment_len,
        Vec::from_iter((0..plans.len()).map(|rank| model::ring(rank, plans.len()))),
    );
    let goal = Goal {
        graph: &graph,
        ..algorithm.goal(&Shape { root: call.root, ..Shape::new(placement, len) })
    };
    let in_place = !call.collective.has_neighbours();
    let proof = check(&schedules, &goal, false)
        .and_then(|()| check(&schedules, &goal, in_place))
        .and_then(|()| check_buffering(&plans, call.element_size, planner.machine().capacity));
    let outputs = match (call.collective, algorithm.order) {
        (Collective::Barrier, _) => "no rank leaves before all have entered",
        (_, Order::Any) => "each output has every operand once, but not in the tree's order",
        (collective, _) if collective.reduces() => "each output is exactly the reduction tree",
        _ => "each output is the right input",
    };
    let text = match &proof {
        Ok(()) => format!(
            "The checker proves, for {} elements, that {outputs},\nthat no input is lost too soon, and that no rank waits for ever.\n",
            call.len
        ),
        Err(flaw) => format!("The checker FAILS it: {flaw}\n"),
    };
    Ok((text, proof.is_ok()))
}
