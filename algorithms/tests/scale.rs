//! Selection, held against a rehearsal of every rank, on machines too large to try.

use raben_algorithms::Collective::*;
use raben_algorithms::{Algorithm, Call, Capacity, Collective, Core, Machine, Network, Order};
use raben_algorithms::{Placement, Planner, Rehearsal, Unit};

const MACHINE: Machine = Machine {
    network: Network::SHARED_MEMORY,
    link: Network::ETHERNET,
    core: Core::USUAL,
    capacity: Capacity { message: 512 << 10, per_peer: 8, window: 2 << 20, at_once: 16 },
    cache: 1 << 20,
    crowding: 1,
};

fn planner(hosts: usize, each: usize) -> Planner {
    Planner::new(
        Placement::of_hosts(&Vec::from_iter((0..hosts * each).map(|rank| rank / each))),
        MACHINE,
    )
}

fn call(collective: Collective, bytes: usize, algorithm: Option<&str>) -> Call<'_> {
    Call {
        collective,
        len: bytes,
        element_size: 1,
        root: 0,
        commutes: true,
        is_exact: false,
        algorithm,
        neighbours: None,
    }
}

fn rehearse(planner: &Planner, call: &Call) -> f64 {
    let plan = planner.plan(call, 0).unwrap();
    Rehearsal::new(plan.algorithm, planner.placement(), |_| None).time(&MACHINE, &plan, 1)
}

/// The cases in which selection's choice takes over twice as long as the best.
fn misses(hosts: usize, each: usize, collectives: &[Collective]) -> Vec<String> {
    let (planner, mut misses) = (planner(hosts, each), Vec::new());
    for &collective in collectives {
        let sizes = if collective.unit() == Unit::Element {
            [8, 2 << 10, 64 << 10, 16 << 20]
        } else {
            [8, 256, 8 << 10, 256 << 10]
        };
        for bytes in sizes {
            let chosen = planner.select(&call(collective, bytes, None)).0.name;
            let is_rival = |one: &&Algorithm| {
                let joins_all_hosts = one.name.starts_with("direct")
                    || (collective, one.name) == (Allreduce, "by-host");
                one.order == Order::Tree && (hosts <= 256 || !joins_all_hosts)
            };
            let time = |name| rehearse(&planner, &call(collective, bytes, Some(name)));
            let best = Algorithm::of(collective)
                .filter(is_rival)
                .map(|one| time(one.name))
                .fold(f64::MAX, f64::min);
            let ratio = time(chosen) / best;
            misses.extend((ratio > 2.0).then(|| {
                format!("{collective} of {bytes} on {hosts} x {each}: {chosen} takes {ratio:.1}x")
            }));
        }
    }
    misses
}

#[test]
fn selection_is_sensible_at_128_ranks_a_host() {
    let all = [
        Allreduce,
        Reduce,
        Broadcast,
        Scan,
        Gather,
        Scatter,
        Allgather,
        Alltoall,
        ReduceScatterBlock,
    ];
    assert_eq!(
        [
            misses(1, 128, &all),
            misses(2, 128, &all),
            misses(8, 128, &all[..3]),
            misses(16, 8, &all)
        ]
        .concat(),
        [""; 0]
    );
}

#[test]
fn selection_is_sensible_at_thousands_of_hosts() {
    assert_eq!(
        [1, 4].map(|each| misses(2048, each, &[Allreduce, Reduce, Broadcast, Gather])).concat(),
        [""; 0]
    );
}

#[test]
fn an_alltoallv_begins_in_one_hop_and_goes_on_in_long_messages() {
    let any_length = call(Alltoallv, isize::MAX as usize, None);
    for planner in [planner(1, 128), planner(16, 8)] {
        let (first, len) = planner.changeover(&any_length).unwrap();
        assert_eq!([first.name, planner.select(&any_length).0.name], ["direct", "pairwise"]);
        assert!((4 << 10..=1 << 20).contains(&len), "{len}");
    }
    assert!(planner(16, 8).changeover(&Call { algorithm: Some("direct"), ..any_length }).is_none());
}

#[test]
fn a_long_allreduce_takes_what_its_bytes_need_on_the_link() {
    let (bytes, hosts) = (256 << 20, 16);
    let on_link = 2.0 * (hosts - 1) as f64 / hosts as f64 * bytes as f64 / 1.25;
    let time = rehearse(&planner(hosts, 32), &call(Allreduce, bytes, None));
    assert!((1.0..1.05).contains(&(time / on_link)), "{time} against {on_link}");
}

#[test]
fn other_long_calls_take_what_their_bytes_need_on_the_link() {
    let (hosts, each, block) = (16, 8, 256 << 10);
    let far_blocks = (hosts - 1) * each * block;
    for (collective, bytes, on_link) in [
        (Broadcast, 256 << 20, 256 << 20),
        (Scan, 256 << 20, 4 * (256 << 20)),
        (Allgather, block, far_blocks),
        (Allgather, block / 64, far_blocks / 64),
        (ReduceScatterBlock, block, far_blocks),
    ] {
        let time = rehearse(&planner(hosts, each), &call(collective, bytes, None));
        let ratio = time / (on_link as f64 / 1.25);
        assert!((1.0..1.5).contains(&ratio), "{collective} of {bytes}: {ratio}");
    }
}
