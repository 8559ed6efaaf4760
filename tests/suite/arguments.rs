//! Counts, views and graphs that do not fit, on one rank or between ranks.

use crate::common::{TRANSPORTS, errors, on, on_both};
use raben::op::Sum;
use raben::{Communicator, Counts, Error, Grid, Strided};

type Call = fn(&mut Communicator) -> Result<(), Error>;

fn view(offset: usize, dimensions: &[(usize, usize)]) -> Strided<[i32; 12]> {
    Strided::new([0; 12], offset, dimensions)
}

const REFUSED: [(Call, &str); 16] = [
    (|w| w.allgather(&mut [0; 5]), "the buffer has 5 elements, which is not 2 equal blocks"),
    (
        |w| w.allgather_into(&[0; 3], &mut [0; 4]),
        "this rank's own block has 3 elements in the input and 2 in the output",
    ),
    (|w| w.allgatherv(&mut [0; 4], [1, 1, 1]), "the buffer has 2 blocks, and there are 3 counts"),
    (
        |w| w.reduce_scatter_into(&[0; 4], &mut [0; 3], [3, 3], Sum),
        "the counts need 6 elements, and the input has 4",
    ),
    (|w| w.alltoallv(&mut [0; 4], [usize::MAX, 2]), "the counts add up to a size that overflows"),
    (
        |w| w.alltoallv_vec(&[0; 4], [3, 2]).map(drop),
        "the counts need 5 elements, and the input has 4",
    ),
    (
        |w| w.allgatherv(&mut [0; 4], Counts::with_displacements(&[2, 2], &[1, 0])),
        "the displacements make blocks 1 and 0 overlap",
    ),
    (
        |w| w.allgatherv(&mut [0; 4], Counts::with_displacements(&[2, 2], &[0])),
        "there are 2 counts and 1 displacements",
    ),
    (
        |w| w.allgatherv(&mut [0; 4], Counts::with_displacements(&[2, 2], &[0, usize::MAX])),
        "a count and its displacement add up to a size that overflows",
    ),
    (|w| w.broadcast(&mut [0], 2), "root 2 is out of range: the ranks are 0 to 1"),
    (|w| w.scan(&mut view(0, &[(3, 2), (3, 1)]), Sum), "the strided view has strides that overlap"),
    (
        |w| w.scan(&mut view(4, &[(3, 4)]), Sum),
        "the strided view needs 13 elements, and its buffer has 12",
    ),
    (
        |w| w.scan(&mut view(0, &[(3, usize::MAX)]), Sum),
        "the strided view has a size that overflows",
    ),
    (|w| w.scan(&mut view(0, &[(1, 1); 9]), Sum), "the strided view has more than 8 dimensions"),
    (|w| w.graph(&[2], &[]).map(drop), "neighbour 2 is out of range: the ranks are 0 to 1"),
    (|w| w.cartesian(&Grid::new(&[(3, true)])).map(drop), "a grid of [3] does not have 2 ranks"),
];

#[test]
fn what_does_not_fit_is_refused_and_the_communicator_goes_on() {
    on_both(2, |world| {
        for (call, message) in REFUSED {
            assert_eq!(call(world).unwrap_err().to_string(), message);
        }
    });
}

#[test]
fn the_other_ranks_get_an_error_even_if_the_refused_one_stays_away() {
    for (call, _) in REFUSED {
        let told = std::sync::Barrier::new(2);
        let outcomes = on(TRANSPORTS[0], 2, |mut world| {
            let outcome = if world.rank() == 0 { call(&mut world) } else { world.barrier() };
            told.wait();
            Ok(outcome.unwrap_err().to_string())
        });
        assert!(outcomes.unwrap()[1].contains("rank 0: a call with bad arguments"));
    }
}

#[test]
fn a_graph_needs_both_ends_of_each_edge_and_its_own_communicator() {
    on_both(3, |world| {
        let lopsided = world.graph(&[], &[2][..usize::from(world.rank() == 1)]).unwrap_err();
        assert!(
            lopsided.to_string().starts_with("rank 1 and rank 2 list different numbers of edges")
        );
        let foreign = world.duplicate().unwrap().graph(&[], &[]).unwrap();
        let error = world.neighbor_allgather_into(&[0], &mut [], &foreign).unwrap_err();
        assert_eq!(error.to_string(), "the graph belongs to another communicator");
    });
}

#[test]
fn one_odd_rank_gives_every_rank_the_same_error() {
    let calls: [(Call, &str); 9] = [
        (
            |w| w.gather_into(&vec![0; 2 + w.rank() / 2], &mut [0; 6], 0),
            "ranks 0-1: gather(i32 x 2, root 0)\n  rank 2:    gather(i32 x 3, root 0)",
        ),
        (
            |w| w.scatter_into(&[0; 6], &mut vec![0; 2 + w.rank() / 2], 0),
            "ranks 0-1: scatter(i32 x 2, root 0)\n  rank 2:    scatter(i32 x 3, root 0)",
        ),
        (
            |w| {
                if w.rank() < 2 {
                    w.gather_into(&[0], &mut [0; 3], 0)
                } else {
                    w.gather(&mut [0.0_f32], 0)
                }
            },
            "rank 2:    gather(f32 x 1, root 0)",
        ),
        (
            |w| {
                if w.rank() < 2 {
                    w.scatterv_into(&[0; 3], &mut [0], [1; 3], 0)
                } else {
                    w.scatterv(&mut [0_u32], [], 0)
                }
            },
            "rank 2:    scatterv(u32, root 0)",
        ),
        (
            |w| w.gatherv_into(&vec![0; 2 + w.rank() / 2], &mut [0; 6], [2; 3], 0),
            "gatherv(i32, root 0) expecting 2 from rank 2, which sent 3",
        ),
        (
            |w| w.gatherv_into(&vec![0; w.rank() / 2 * 900_000], &mut [0; 0], [0; 3], 0),
            "expecting 0 from rank 2, which sent 900000",
        ),
        (
            |w| w.scatterv_into(&[0; 6], &mut vec![0; 2 - w.rank() / 2], [2; 3], 0),
            "scatterv(i32, root 0) expecting 1 from rank 0, which sent 2",
        ),
        (
            |w| w.allgatherv(&mut [0; 9], if w.rank() < 2 { [3, 2, 4] } else { [2, 3, 4] }),
            "allgatherv(i32 x up to 4) with counts [2, 3, 4]",
        ),
        (
            |w| w.alltoallv(&mut [0; 9], [1 + w.rank() / 2, 1, 1]),
            "expecting 1 from rank 2, which sent 2",
        ),
    ];
    for (call, part) in calls {
        for found in errors(3, call).chunks(3) {
            assert!(
                found[0].contains(part) && found.iter().all(|error| *error == found[0]),
                "{found:#?}"
            );
        }
    }
}

#[test]
fn a_sender_that_comes_late_to_the_dispute_gets_the_same_error_too() {
    let judged = std::sync::Barrier::new(2);
    let found = errors(2, |world| {
        let outcome = world.gather_into(&vec![0; 1 + world.rank()], &mut [0; 2], 0);
        judged.wait();
        outcome
    });
    assert!(found.iter().all(|error| *error == found[0]), "{found:#?}");
}
