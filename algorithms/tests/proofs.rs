//! The checker proves every registered algorithm.

use raben_algorithms::*;
use std::collections::BTreeSet;

const CAPACITY: Capacity =
    Capacity { message: 512 << 10, per_peer: 8, window: 2 << 20, at_once: 16 };
const MACHINE: Machine = Machine {
    network: Network::SHARED_MEMORY,
    link: Network::ETHERNET,
    core: Core::USUAL,
    capacity: CAPACITY,
    cache: 1 << 20,
    crowding: 1,
};

/// Every algorithm but those on a graph.
fn algorithms() -> impl Iterator<Item = &'static Algorithm> {
    ALGORITHMS.iter().filter(|algorithm| !algorithm.collective.has_neighbours())
}

/// The others get fewer of the cases that take long.
fn is_reduce_or_allreduce(algorithm: &Algorithm) -> bool {
    matches!(algorithm.collective, Collective::Allreduce | Collective::Reduce)
}

fn in_parallel(algorithms: impl Iterator<Item = &'static Algorithm>, test: fn(&Algorithm)) {
    std::thread::scope(|scope| algorithms.for_each(|one| drop(scope.spawn(move || test(one)))));
}

fn prove(algorithm: &Algorithm, shape: Shape) {
    let ranks = shape.placement.ranks();
    let schedules: Vec<_> = (0..ranks).map(|rank| algorithm.schedule(&shape, rank)).collect();
    for in_place in [false, true] {
        if let Err(flaw) = check(&schedules, &algorithm.goal(&shape), in_place) {
            panic!(
                "{} {}, {shape:?}, in place {in_place}: {flaw}",
                algorithm.name, algorithm.collective
            );
        }
    }
}

fn lengths(algorithm: &Algorithm, p: usize) -> BTreeSet<usize> {
    match algorithm.collective {
        Collective::Allreduce | Collective::Reduce => {
            [0, 1, 2, p - 1, p, p + 1, 2 * p - 1, 2 * p, 2 * p + 1].into()
        }
        Collective::Broadcast | Collective::Scan | Collective::Exscan => [0, 1, p, p + 1].into(),
        _ => [0].into(),
    }
}

fn roots(algorithm: &Algorithm, ranks: usize) -> std::ops::Range<usize> {
    if algorithm.collective.is_rooted() { 0..ranks } else { 0..1 }
}

fn uneven_placements() -> Vec<Placement> {
    let hosts = [
        "ab",
        "aabb",
        "aab",
        "abb",
        "abab",
        "aaabbbccc",
        "aaaaabccdddeeeeeee",
        "aabbaabbaa",
        "aaaaabbbbbbbbbbbb",
        "aaaaaaabbbbbbb",
    ];
    hosts.iter().map(|hosts| Placement::of_hosts(hosts.as_bytes())).collect()
}

#[test]
fn every_length_up_to_65_ranks() {
    in_parallel(algorithms(), |algorithm| {
        for ranks in 1..=65 {
            let placement = &Placement::one_host(ranks);
            for len in lengths(algorithm, ranks) {
                prove(algorithm, Shape { placement, len, root: len % ranks, neighbours: None });
            }
        }
    });
}

#[test]
fn every_root_up_to_65_ranks() {
    in_parallel(algorithms().filter(|algorithm| algorithm.collective.is_rooted()), |algorithm| {
        // The others number their ranks from the root.
        for ranks in 1..=if algorithm.collective == Collective::Reduce { 65 } else { 18 } {
            let placement = &Placement::one_host(ranks);
            (0..ranks).for_each(|root| {
                prove(algorithm, Shape { placement, len: ranks + 1, root, neighbours: None })
            });
        }
    });
}

#[test]
#[ignore = "slow"]
fn samples_up_to_1025_ranks() {
    in_parallel(algorithms(), |algorithm| {
        let samples = [(127, 255), (256, 257), (384, 100), (1024, 3), (1025, 5)];
        let count = if is_reduce_or_allreduce(algorithm) { samples.len() } else { 1 };
        for (ranks, len) in samples.into_iter().take(count) {
            let placement = Placement::one_host(ranks);
            prove(algorithm, Shape { root: ranks / 3, ..Shape::new(&placement, len) });
        }
    });
    let placement = &Placement::one_host(1025);
    for collective in [Collective::Allreduce, Collective::Reduce] {
        let rabenseifner = Algorithm::find(collective, "rabenseifner").unwrap();
        prove(rabenseifner, Shape { placement, len: 2051, root: 1, neighbours: None });
    }
}

#[test]
fn uneven_and_interleaved_hosts() {
    for algorithm in algorithms() {
        for placement in &uneven_placements() {
            for len in lengths(algorithm, placement.ranks()) {
                for root in roots(algorithm, placement.ranks()) {
                    prove(algorithm, Shape { placement, len, root, neighbours: None });
                }
            }
        }
    }
}

#[test]
fn pipelines_finish_within_the_transports_capacity() {
    in_parallel(algorithms(), |algorithm| {
        let one_host = (1..=20).chain([31, 32, 33, 65, 128]).map(Placement::one_host);
        for placement in one_host.chain(uneven_placements()) {
            let ranks = placement.ranks();
            let planner = Planner::new(placement, Machine { cache: 1 << 30, ..MACHINE });
            for (len, element_size) in [(0, 4), (100_001, 4), (700_001, 8), (1001, 3000)] {
                let counts_blocks = algorithm.collective.unit() != Unit::Element;
                let len = if counts_blocks { len / ranks } else { len };
                if ranks > 33 && !is_reduce_or_allreduce(algorithm) {
                    continue;
                }
                let call = Call {
                    collective: algorithm.collective,
                    len,
                    element_size,
                    root: len % ranks,
                    commutes: true,
                    is_exact: false,
                    algorithm: Some(algorithm.name),
                    neighbours: None,
                };
                // An algorithm that puts every block in one message may refuse large elements.
                let call = match planner.plan(&call, 0) {
                    Err(_) if counts_blocks && element_size > 8 => Call { algorithm: None, ..call },
                    _ => call,
                };
                let plans: Vec<_> =
                    (0..ranks).map(|rank| planner.plan(&call, rank).unwrap()).collect();
                if let Err(flaw) = check_buffering(&plans, element_size, CAPACITY) {
                    panic!("{call:?} on {ranks} ranks: {flaw}");
                }
            }
        }
    });
}

/// Plans are sized by a few ranks' schedules, which must not miss another's longest round.
#[test]
fn the_longest_segments_fit_on_many_and_large_hosts() {
    let machine = Machine { cache: 1 << 30, ..MACHINE };
    let mostly_three = Vec::from_iter((0..38).map(|host| 3 - usize::from(host % 16 == 15)));
    for runs in
        [&mostly_three[..], &[1; 37], &[8; 6], &[17, 33, 20], &[5, 1, 19, 2, 5], &[9, 2, 8, 8, 1]]
    {
        let hosts = runs.iter().enumerate().flat_map(|(host, &len)| vec![host; len]);
        let planner = Planner::new(Placement::of_hosts(&Vec::from_iter(hosts)), machine);
        let ranks = planner.placement().ranks();
        for algorithm in algorithms() {
            let mut call = Call {
                collective: algorithm.collective,
                len: 1 << 40,
                element_size: 4,
                root: ranks / 3,
                commutes: true,
                is_exact: false,
                algorithm: Some(algorithm.name),
                neighbours: None,
            };
            call.len = 8 * planner.plan(&call, 0).unwrap().longest;
            let plans = Vec::from_iter((0..ranks).map(|rank| planner.plan(&call, rank).unwrap()));
            assert_eq!(check_buffering(&plans, 4, CAPACITY), Ok(()), "{call:?} on {runs:?}");
        }
    }
}

#[test]
fn lengths_that_are_alike_get_one_plan_and_a_rule_holds_to_the_byte() {
    let choices = [(0, "rabenseifner"), (1001, "direct"), (1020, "recursive-doubling")];
    let rule = Rule::new("allreduce", (4, 1, true), choices).unwrap();
    let planner = Planner::new(Placement::one_host(4), MACHINE).tuned(&[rule]);
    for collective in [Collective::Allreduce, Collective::Scan, Collective::Allgatherv] {
        let alike = |len| planner.alike(collective, len, 4);
        let plan = |len| {
            let call = Call {
                collective,
                len,
                element_size: 4,
                root: 0,
                commutes: true,
                is_exact: false,
                algorithm: None,
                neighbours: None,
            };
            planner.plan(&call, 1).map(|plan| (plan.algorithm.name, plan.longest)).unwrap()
        };
        for len in (0..3000).chain((12..64).map(|bits| (1 << bits) + 1)).chain([usize::MAX]) {
            let (first, last) = alike(len).into_inner();
            assert!((first..=last).contains(&len) && last / 2 <= first);
            assert_eq!([alike(first), alike(last)], [first..=last, first..=last]);
            assert_eq!(plan(len), plan(last));
        }
        if collective == Collective::Allreduce {
            let names = [250, 251, 254, 255].map(|len| plan(len).0);
            assert_eq!(names, ["rabenseifner", "direct", "direct", "recursive-doubling"]);
        }
    }
}

#[test]
fn rabenseifner_takes_logarithmic_rounds_at_any_length() {
    let rabenseifner = Algorithm::find(Collective::Allreduce, "rabenseifner").unwrap();
    for (ranks, hops) in [(2, 2), (4, 4), (5, 6), (9, 8), (1024, 20), (1025, 22)] {
        let placement = &Placement::one_host(ranks);
        for len in [0, 1, 2, ranks, 1 << 33] {
            let schedule = rabenseifner.schedule(&Shape::new(placement, len), 0);
            assert_eq!(schedule.rounds.len(), hops + 1);
        }
    }
}

#[test]
fn no_rank_of_the_pipelined_tree_moves_more_than_two_vectors_each_way() {
    let tree = Algorithm::find(Collective::Reduce, "pipelined-tree").unwrap();
    let placement = &Placement::one_host(100);
    for (root, rank) in (0..100).flat_map(|root| (0..100).map(move |rank| (root, rank))) {
        let schedule = tree.schedule(&Shape { placement, len: 1, root, neighbours: None }, rank);
        assert!(schedule.steps().flat_map(Step::senders).count() <= 2);
        assert!(schedule.steps().flat_map(|step| &step.send).count() <= 2);
    }
}

/// With loops, parallel edges and places that have no edge.
fn tangled_graph(ranks: usize, mirrored: bool, copies: usize) -> Vec<Neighbours> {
    let hops = [Some(1), None, Some(0), Some(1), Some(3), Some(0)].repeat(copies);
    let rank = |rank: usize| Neighbours {
        sources: hops
            .iter()
            .rev()
            .map(|hop| hop.map(|hop| (rank + 3 * ranks - hop) % ranks))
            .collect(),
        destinations: hops.iter().map(|hop| hop.map(|hop| (rank + hop) % ranks)).collect(),
        mirrored,
        degree: hops.len(),
        parallel: 3 * copies,
    };
    (0..ranks).map(rank).collect()
}

#[test]
fn graphs_with_every_kind_of_edge() {
    let machine = Machine { network: Network::TCP, cache: 1 << 30, ..MACHINE };
    for algorithm in ALGORITHMS.iter().filter(|algorithm| algorithm.collective.has_neighbours()) {
        let kinds =
            |ranks| [(ranks, false, 1), (ranks, true, 1), (ranks, false, 2), (ranks, true, 9)];
        for (ranks, mirrored, copies) in (1..=9).flat_map(kinds) {
            let (graph, placement) =
                (tangled_graph(ranks, mirrored, copies), Placement::one_host(ranks));
            let planner = Planner::new(placement.clone(), machine);
            let plan = |(rank, edges)| {
                let (collective, neighbours) = (algorithm.collective, Some(edges));
                let call = Call {
                    collective,
                    len: 1 << 20,
                    element_size: 4,
                    root: 0,
                    commutes: false,
                    is_exact: false,
                    algorithm: None,
                    neighbours,
                };
                planner.plan(&call, rank).unwrap()
            };
            let plans: Vec<_> = graph.iter().enumerate().map(plan).collect();
            let schedules: Vec<_> = plans.iter().map(|plan| plan.schedule(0)).collect();
            let goal = Goal { graph: &graph, ..algorithm.goal(&Shape::new(&placement, 0)) };
            assert_eq!(
                (check(&schedules, &goal, false), check_buffering(&plans, 4, CAPACITY)),
                (Ok(()), Ok(()))
            );
        }
    }
}

#[test]
fn a_hosts_link_carries_what_one_ranks_would() {
    for (hosts, each, crowding) in
        [(2, 2, 1), (3, 1, 2), (3, 2, 1), (3, 2, 3), (5, 7, 1), (4, 128, 1), (16, 32, 1)]
    {
        let machine = Machine { crowding, ..MACHINE };
        let planner = Planner::new(
            Placement::of_hosts(&Vec::from_iter((0..hosts * each).map(|rank| rank / each))),
            machine,
        );
        let call = Call {
            collective: Collective::Allreduce,
            len: 8 << 20,
            element_size: 4,
            root: 0,
            commutes: true,
            is_exact: false,
            algorithm: None,
            neighbours: None,
        };
        let sent = |rank| {
            let plan = planner.plan(&call, rank).unwrap();
            let far =
                |step: &Step| step.len * step.send.iter().filter(|&&peer| peer >= each).count();
            plan.schedule(0).steps().map(far).sum::<usize>() as f64 / plan.cut.segment_len as f64
        };
        let shares: Vec<_> = (0..each).map(sent).collect();
        let ratio = shares.iter().sum::<f64>() * hosts as f64 / (2 * (hosts - 1)) as f64;
        assert!((0.99..1.01).contains(&ratio), "{hosts} hosts of {each}: {ratio}");
        assert_eq!(shares.iter().filter(|&&share| share > 0.0).count(), each.min(16));
    }
}

/// Every rank's schedule for a call that is too short to cut.
fn planned(planner: &Planner, algorithm: &Algorithm, root: usize) -> Vec<Schedule> {
    let call = Call {
        collective: algorithm.collective,
        len: 24,
        element_size: 1,
        root,
        commutes: true,
        is_exact: true,
        algorithm: Some(algorithm.name),
        neighbours: None,
    };
    let ranks = 0..planner.placement().ranks();
    ranks.map(|rank| planner.plan(&call, rank).unwrap().schedule(0)).collect()
}

#[test]
fn hosts_that_take_turns_send_each_other_no_more_than_others_do() {
    for hosts in ["aba", "ababab", "abcabcabcabc", "aabbcaab", "abccbaccd"].map(str::as_bytes) {
        let mut sorted = hosts.to_vec();
        sorted.sort_unstable();
        let [planner, of_sorted] =
            [hosts, &sorted].map(|hosts| Planner::new(Placement::of_hosts(hosts), MACHINE));
        for algorithm in algorithms() {
            let is_scan = matches!(algorithm.collective, Collective::Scan | Collective::Exscan);
            for root in roots(algorithm, hosts.len()) {
                let goal = algorithm.goal(&Shape { root, ..Shape::new(planner.placement(), 24) });
                let goal = if is_scan { goal } else { Goal { order: Order::Any, ..goal } };
                let schedules = planned(&planner, algorithm, root);
                let verdicts = [false, true].map(|in_place| check(&schedules, &goal, in_place));
                assert_eq!(verdicts, [Ok(()), Ok(())], "{algorithm:?} on {hosts:?}");
            }
            let on_links = |planner, hosts: &[u8]| -> usize {
                let schedules = planned(planner, algorithm, 0);
                let far = |host: u8, step: &Step| {
                    step.len * step.send.iter().filter(|&&peer| hosts[peer] != host).count()
                };
                let sent = schedules.iter().zip(hosts);
                sent.flat_map(|(own, &host)| own.steps().map(move |step| far(host, step))).sum()
            };
            assert!(is_scan || on_links(&planner, hosts) == on_links(&of_sorted, &sorted));
        }
    }
}
