//! Fits the model's prices to a measured run.

use super::{FEW_RANKS, rehearse};
use crate::model;
use crate::results::{Results, Row, Setting};
use anyhow::{Result, ensure};
use raben::algorithms::Machine;
use raben::op::Reduction;

/// Scales each price in turn, for the least squared error in the logarithms. Says how well it fits.
pub fn fit(machine: &mut Machine, run: &Results) -> Result<String> {
    ensure!(run.predicted.is_none(), "a model cannot be fitted to predictions");
    let transport = if machine.network.shares_memory { "shm" } else { "tcp" };
    let case = |row: &Row| {
        let Setting { collective, ranks, hosts, element, .. } = &row.setting;
        let planner = model::planner(
            *machine,
            Some(*ranks).filter(|ranks| (2..=FEW_RANKS).contains(ranks))?,
            ranks.div_ceil(*hosts),
            run.machine.cores,
        );
        let size = Reduction::moving(element.parse().ok()?).element_size();
        let call = model::call(
            model::collective(collective).ok()?,
            row.bytes / size,
            size,
            row.chosen.as_ref().unwrap_or(&row.algorithm),
        );
        let (plan, crowding) = (model::plan(&planner, &call, 0).ok()?, planner.machine().crowding);
        let (rehearsal, measured) = (rehearse(&planner, &plan)?, row.micros()? * 1e3);
        Some(move |machine| {
            rehearsal.time(&Machine { crowding, ..machine }, &plan, size) / measured
        })
    };
    let cases: Vec<_> = run
        .rows
        .iter()
        .filter(|row| row.setting.transport == transport && row.form == "blocking")
        .filter(|row| row.setting.memory.is_none())
        .filter_map(case)
        .collect();
    ensure!(
        cases.len() >= 4,
        "the run has too few blocking calls on {transport} to fit a model to"
    );

    let errors = |machine: Machine| cases.iter().map(move |ratio| ratio(machine).ln());
    let loss = |machine: Machine| errors(machine).map(|error| error * error).sum::<f64>();
    let prices: [fn(&mut Machine) -> &mut f64; 9] = [
        |machine| &mut machine.network.latency,
        |machine| &mut machine.network.per_message,
        |machine| &mut machine.network.per_byte_sent,
        |machine| &mut machine.network.per_byte_taken,
        |machine| &mut machine.core.per_byte,
        |machine| &mut machine.core.per_byte_uncached,
        |machine| &mut machine.core.switch,
        |machine| &mut machine.link.latency,
        |machine| &mut machine.link.per_byte_sent,
    ];
    let mut least = loss(*machine);
    for stride in (0..24).map(|round| 1.0 + 0.85_f64.powi(round)) {
        for (price, factor) in
            prices.iter().flat_map(|price| [(price, stride), (price, 1.0 / stride)])
        {
            let mut tried = *machine;
            *price(&mut tried) *= factor;
            if loss(tried) < least {
                (*machine, least) = (tried, loss(tried));
            }
        }
    }
    let mut errors: Vec<_> = errors(*machine).map(|error| 100.0 * error.abs().exp_m1()).collect();
    errors.sort_by(f64::total_cmp);
    let (count, median, worst) = (errors.len(), errors[errors.len() / 2], errors[errors.len() - 1]);
    Ok(format!(
        "It is fitted to {count} measured cases, which it misses by {median:.0}% in the median and {worst:.0}% at worst."
    ))
}
