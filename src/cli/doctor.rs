//! `raben doctor`: what raben finds here, and whether it works.

use crate::bench::{Jobs, Subject, Sweep};
use crate::results::Host;
use crate::size::{bytes, figure};
use anyhow::Result;
use raben::TransportChoice;
use raben::algorithms::Collective;
use raben::transport::rendezvous::launcher_name;
use rustix::process::{Resource, getrlimit};
use std::process::ExitCode;

pub fn doctor() -> Result<ExitCode> {
    let nodes = (0..).map_while(|node| {
        std::fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist")).ok()
    });
    let nodes: Vec<_> = nodes
        .enumerate()
        .map(|(node, cores)| format!("node {node} has cores {}", cores.trim()))
        .collect();
    let offered = raben::transport::interfaces(None)?.into_iter();
    let mut interfaces: Vec<_> =
        offered.map(|(name, address)| format!("{name} {address}")).collect();
    interfaces.push("loopback".into());
    let variables = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let variables: Vec<_> = variables.filter(|name| name.starts_with("RABEN_")).collect();
    let or_none =
        |items: Vec<String>| if items.is_empty() { "none".into() } else { items.join(", ") };

    let more = [
        ("NUMA", or_none(nodes)),
        ("Interfaces", interfaces.join(", ")),
        (
            "Descriptors",
            getrlimit(Resource::Nofile)
                .current
                .map_or("no limit".into(), |most| format!("up to {most}")),
        ),
        ("Launcher", launcher_name().unwrap_or("none: a program would be a world of one").into()),
        ("Variables", or_none(variables)),
    ];
    let facts = [("raben", env!("CARGO_PKG_VERSION").into())]
        .into_iter()
        .chain(Host::here().facts())
        .chain(more);
    crate::print(&facts.map(|(name, value)| format!("{name:<12} {value}\n")).collect::<String>())?;

    // Real processes on both transports, with every result checked.
    let jobs = Jobs::here(2, vec![TransportChoice::Shm, TransportChoice::Tcp]);
    let sweep = Sweep {
        algorithms: vec!["auto".into()],
        samples: 3,
        ..jobs.sweep(vec![Subject::Collective(Collective::Allreduce)], vec![8, 1 << 20])
    };
    let (status, results) = jobs.measure(&sweep, || Ok(()))?;
    for row in results.iter().flat_map(|results| &results.rows) {
        crate::print(&format!(
            "{:<12} {}, {}: right{}\n",
            "Self-test",
            row.setting,
            bytes(row.bytes as f64),
            row.micros().map(|time| format!(", in {} µs", figure(time))).unwrap_or_default()
        ))?;
    }
    crate::print(if status == ExitCode::SUCCESS {
        "The self-test has passed.\n"
    } else {
        "The self-test has FAILED.\n"
    })?;
    Ok(status)
}
