//! Several communicators, and several threads.

use crate::common::{Deadline, Form, TRANSPORTS, on, on_both};
use raben::call::Allreduce;
use raben::op::Sum;
use raben::transport::rendezvous::Seat;
use raben::{Departure, Error, Grid, Settings, wait_all};
use std::sync::Barrier;

#[test]
fn eight_threads_each_use_a_communicator_at_once() {
    on_both(2, |world| {
        let own: Vec<_> = (0..8).map(|_| world.duplicate().unwrap()).collect();
        std::thread::scope(|scope| {
            for (thread, mut own) in own.into_iter().enumerate() {
                scope.spawn(move || {
                    for (round, form) in (0..100).zip(Form::ALL.into_iter().cycle()) {
                        let call =
                            || Allreduce::in_place(vec![thread + round; 1 + round * round], Sum);
                        let started = own.start(call());
                        let sums = [form.run(&mut own, call()).unwrap(), started.wait().unwrap()];
                        assert!(sums.iter().flatten().all(|&sum| sum == 2 * (thread + round)));
                        if round % 10 == 0 {
                            own = own.duplicate().unwrap();
                        }
                    }
                });
            }
        });
    });
}

#[test]
fn threads_can_wait_for_one_communicators_requests() {
    on_both(2, |world| {
        std::thread::scope(|scope| {
            for n in 0..50 {
                let request = world.start(Allreduce::in_place(vec![n; 100_000], Sum));
                scope.spawn(move || assert_eq!(request.wait().unwrap()[99_999], 2 * n));
                world.barrier().unwrap();
            }
        });
    });
}

#[test]
fn waiting_on_one_communicator_advances_the_others() {
    for transport in TRANSPORTS {
        let (_deadline, settings) = (Deadline::start(), Settings::default().transport(transport));
        let sums = settings.progress_thread(false).threads(2, |mut world| {
            let mut both = [world.duplicate()?, world];
            let (rank, call) = (both[0].rank(), |n| Allreduce::in_place(vec![n; 1 << 20], Sum));
            let started = both[rank].start(call(rank + 1));
            let blocking = both[1 - rank].run(call(2 - rank))?;
            Ok([started.wait()?[0], blocking[0]])
        });
        assert_eq!(sums, Ok(vec![[2, 4], [4, 2]]));
    }
}

#[test]
fn wait_all_advances_requests_of_different_worlds() {
    let _deadline = Deadline::start();
    std::thread::scope(|scope| {
        for (rank, seats) in Seat::table(2).into_iter().zip(Seat::table(2)).enumerate() {
            scope.spawn(move || {
                let join = |mut seat| Settings::default().progress_thread(false).join(&mut seat);
                let mut worlds = [seats.0, seats.1].map(|seat| join(seat).unwrap());
                worlds.rotate_left(rank);
                let start = |world: &mut raben::Communicator| {
                    world.start(Allreduce::in_place(vec![1; 1 << 20], Sum))
                };
                assert!(
                    wait_all(worlds.iter_mut().map(start)).unwrap().concat() == vec![2; 2 << 20]
                );
            });
        }
    });
}

#[test]
fn a_disagreement_names_its_communicator_and_spares_the_others() {
    on_both(2, |world| {
        let (_, mut second) = (world.duplicate(), world.duplicate().unwrap());
        let error = second.allreduce(&mut vec![0; world.rank()], Sum).unwrap_err().to_string();
        assert!(error.starts_with("ranks disagree about collective 1 on `world.2`:"), "{error}");
        assert_eq!(world.run(Allreduce::in_place([1], Sum)), Ok([2]));
    });
}

#[test]
fn a_rank_that_drops_communicators_and_stays_away_is_named_on_each() {
    for transport in TRANSPORTS {
        let told = Barrier::new(3);
        let outcome = on(transport, 3, |mut world| {
            // More goodbyes than the control lane has room for.
            let mut many = (0..40).map(|_| world.duplicate()).collect::<Result<Vec<_>, _>>()?;
            if world.rank() == 1 {
                many.clear();
            }
            told.wait();
            for one in many.iter_mut().rev() {
                let left = Error::RankLost { rank: 1, how: Departure::Left { calls: 0 } };
                assert_eq!(one.barrier(), Err(left));
            }
            told.wait();
            world.close()
        });
        assert_eq!(outcome.err(), None);
    }
}

#[test]
fn a_split_orders_each_colour_by_key_and_then_by_rank() {
    on_both(7, |world| {
        let rank = world.rank();
        let mut part = world.split(rank % 2, [5, 0, -1, 0, 5, -3, 0][rank]).unwrap();
        let members = [vec![2, 6, 0, 4], vec![5, 1, 3]][rank % 2].clone();
        assert_eq!(part.allgatherv_vec(&[rank]).unwrap().0, members);

        let mut pair = part.split(part.rank() / 2, 0).unwrap();
        let sums = pair.run(Allreduce::in_place(vec![rank; 100_000], Sum)).unwrap();
        assert_eq!(sums[99_999], [4, 6, 8, 3, 4, 6, 8][rank]);
        let host = world.split_by_host().unwrap();
        assert_eq!((host.rank(), host.size()), (rank, 7));
    });
}

#[test]
fn what_goes_down_a_grid_arrives_as_from_above() {
    on_both(6, |world| {
        // Where a dimension of 2 or 1 wraps, both neighbours are the same rank.
        let grid = Grid::new(&[(3, false), (2, true), (1, true)]);
        let (rank, graph) = (world.rank(), world.cartesian(&grid).unwrap());
        let (sent, mut taken) = (std::array::from_fn::<_, 6, _>(|edge| rank * 10 + edge), [99; 6]);
        world.neighbor_alltoall_into(&sent, &mut taken, &graph).unwrap();
        let [below, above] =
            [(rank >= 2).then(|| (rank - 2) * 10 + 1), (rank < 4).then(|| (rank + 2) * 10)];
        let (mate, own) = ((rank ^ 1) * 10, rank * 10);
        assert_eq!(
            taken,
            [below.unwrap_or(99), above.unwrap_or(99), mate + 3, mate + 2, own + 5, own + 4]
        );
    });
    on_both(2, |world| {
        let graph = world.cartesian(&Grid::balanced(2, &[true; 3])).unwrap();
        let mut taken = [9; 6];
        world.neighbor_alltoall_into(&[0, 1, 2, 3, 4, 5], &mut taken, &graph).unwrap();
        assert_eq!(taken, [1, 0, 3, 2, 5, 4]);
    });
    let lengths = |ranks, dimensions| Grid::balanced(ranks, &vec![false; dimensions]).lengths();
    assert_eq!(
        [lengths(12, 2), lengths(7, 2), lengths(72, 3), lengths(1, 1)],
        [&[4, 3][..], &[7, 1], &[6, 4, 3], &[1]]
    );
}

#[test]
fn a_communicator_has_nothing_of_one_that_was_dropped() {
    on_both(3, |world| {
        let rank = world.rank();
        for round in 0..60_usize {
            let (mut copy, len) = (world.duplicate().unwrap(), [1, 100, 50_000][round % 3]);
            let [to, from] = [1 + round % 2, 2 - round % 2].map(|step| (rank + step) % 3);
            let (own, mut taken) = (vec![round + rank; len], vec![0; len]);
            if round % 5 < 2 {
                let ring = copy.graph(&[from], &[to]).unwrap();
                copy.neighbor_alltoall_into(&own, &mut taken, &ring).unwrap();
            } else {
                copy.sendrecv(&own, to, &mut taken, from, 0).unwrap();
            }
            assert_eq!(taken, vec![round + from; len]);
            copy.allreduce_into(&own, &mut taken, Sum).unwrap();
            assert_eq!(taken, vec![3 * round + 3; len]);
            match round % 7 {
                0 => copy.send(&[0_usize], to, 0).unwrap(),
                1 if rank == 0 => copy.broadcast(&mut [0], 0).unwrap(),
                2..5 => copy.close().unwrap(),
                _ => {}
            }
            world.barrier().unwrap();
        }
    });
}
