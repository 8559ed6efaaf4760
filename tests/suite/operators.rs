//! Compound elements, users' reducers, and reductions across teams of threads.

use crate::common::{TRANSPORTS, on, on_both};
use bytemuck::{Pod, Zeroable};
use raben::op::{
    self, BitOr, Fused2, Fused3, Located, Max, MaxLoc, Mean, MinLoc, Product, Reducer, Sum,
};
use raben::{Complex, Departure, Error};
use std::assert_matches;

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Page([u64; 512]);

/// Writes the right operand's digits after the left's, which no built-in operator does.
struct Append;

fn append(left: u64, right: u64) -> u64 {
    left * 10_u64.pow(right.ilog10() + 1) + right
}

impl Reducer for Append {
    type Element = Page;

    fn reduce(&self, left: &mut Page, right: &Page) {
        left.0.iter_mut().zip(right.0).for_each(|(left, right)| *left = append(*left, right));
    }
}

#[test]
fn the_largest_elements_fit_on_a_ranks_stack() {
    const WORDS: usize = 64 << 10;
    let firsts = raben::threads(2, |mut world| {
        let mut own = vec![world.rank() as u64 + 1; 2 * WORDS];
        let add = |mut left: [u64; WORDS], right: [u64; WORDS]| {
            left.iter_mut().zip(right).for_each(|(left, right)| *left += right);
            left
        };
        world.allreduce(own.as_chunks_mut().0, op::from_fn(add))?;
        Ok(own[WORDS])
    });
    assert_eq!(firsts, Ok(vec![3; 2]));
}

#[test]
fn ties_and_nans_go_to_the_lower_index() {
    on_both(4, |world| {
        let (rank, nan) = (world.rank(), f64::NAN);
        let columns = [[3.0, 1.0, 1.0, 3.0], [0.0, -0.0, 0.0, -0.0], [1.0, nan, nan, 0.0]];
        let own = columns.map(|column| Located::new(column[rank], 9 - rank as i32)).repeat(11);
        let (mut least, mut most) = (own.clone(), own);
        world
            .allreduce(&mut least, MinLoc)
            .and_then(|()| world.allreduce(&mut most, MaxLoc))
            .unwrap();
        let show = |found: &[Located<f64, i32>]| {
            format!("{:?}", found.iter().map(|one| (one.value(), one.index())).collect::<Vec<_>>())
        };
        for at in [0, 30] {
            assert_eq!(show(&least[at..at + 3]), "[(1.0, 7), (-0.0, 6), (NaN, 7)]");
            assert_eq!(show(&most[at..at + 3]), "[(3.0, 6), (0.0, 7), (NaN, 7)]");
        }
    });
}

#[test]
fn complex_numbers_add_and_multiply() {
    on_both(3, |world| {
        let own = Complex::new(world.rank() as f32, 1.0);
        let (mut sums, mut products) = ([own; 19], [own; 19]);
        world
            .allreduce(&mut sums, Sum)
            .and_then(|()| world.allreduce(&mut products, Product))
            .unwrap();
        assert_eq!((sums, products), ([Complex::new(3.0, 3.0); 19], [Complex::new(-3.0, 1.0); 19]));
    });
}

#[test]
fn fused_operators_each_take_their_own_part() {
    on_both(4, |world| {
        let rank = world.rank();
        let mut values = [Fused3::new(
            rank as f32,
            Located::new(rank as u8 % 2, rank as u16),
            Fused2::new(1_u8 << rank, rank as u64 + 1),
        ); 50];
        world.allreduce(&mut values, (Mean, MaxLoc, (BitOr, op::from_fn(append)))).unwrap();
        assert_eq!(values, [Fused3::new(1.5, Located::new(1, 1), Fused2::new(15, 1234)); 50]);
    });
}

#[test]
fn a_mean_divides_by_the_ranks_that_it_takes_in() {
    on_both(3, |world| {
        let own = 2.0 * world.rank() as f64 + 2.0;
        let (mut scanned, mut before, mut blocks) = ([own], [own], [own; 3]);
        world.scan(&mut scanned, Mean).and_then(|()| world.exscan(&mut before, Mean)).unwrap();
        world.reduce_scatter_block(&mut blocks, Mean).unwrap();
        assert_eq!([scanned[0], before[0]], [[2.0, 2.0], [3.0, 2.0], [4.0, 3.0]][world.rank()]);
        assert_eq!(
            blocks,
            std::array::from_fn(|block| if block == world.rank() { 4.0 } else { own })
        );
    });
}

#[test]
fn a_lone_rank_finishes_every_segment_of_its_block() {
    on_both(1, |world| {
        let (input, mut output) = (vec![7_i32; 1 << 20], vec![0; 1 << 20]);
        world.reduce_scatter_block_into(&input, &mut output, op::And).unwrap();
        assert!(output.iter().all(|&truth| truth == 1));
    });
}

#[test]
fn the_users_operator_is_used_in_teams_and_across_them() {
    on_both(3, |world| {
        // Teams of 1, 2 and 3 threads, whose digits run from 1 to 6.
        let (rank, first) = (world.rank(), [1, 2, 4][world.rank()]);
        let in_team = [1, 23, 456][rank];
        let outcome = world.team(rank + 1, |member| {
            let digit = first + member.rank() as u64;
            let (mut pages, mut numbers, mut mean) =
                (vec![Page([digit; 512]); 70], [digit; 33], [digit as f32]);
            let mut own_pages = pages.clone();
            member.allreduce(&mut own_pages, Append)?;
            member.allreduce_across(&mut pages, Append)?;
            member.allreduce_across(&mut numbers, op::from_fn(append))?;
            member.allreduce_across(&mut mean, Mean)?;
            assert!(own_pages == [Page([in_team; 512]); 70] && pages == [Page([123_456; 512]); 70]);
            assert_eq!((numbers, mean), ([123_456; 33], [3.5]));

            let mut chosen = [digit];
            member.broadcast_across(&mut chosen, 2).map(|()| chosen[0])
        });
        assert_eq!(outcome, Ok(vec![4; rank + 1]));
    });
}

#[test]
fn a_failure_in_one_team_reaches_every_thread_of_the_others() {
    for transport in TRANSPORTS {
        let outcomes = on(transport, 2, |mut world| {
            let rank = world.rank();
            Ok(world.team(3, |member| match (rank, member.rank()) {
                (1, 2) => member.force_algorithm("none").map(|()| None),
                (1, _) => member.allreduce_across(&mut [1], Max).map(|()| None),
                _ => Ok(member.allreduce_across(&mut [1], Max).err()),
            }))
        });
        let [others, own] = &outcomes.unwrap()[..] else { panic!("there are two ranks") };
        let how = Departure::Failed { cause: own.clone().unwrap_err().to_string() };
        assert_matches!(own, Err(Error::InvalidSetting { .. }));
        assert_eq!(*others, Ok(vec![Some(Error::RankLost { rank: 1, how }); 3]));
    }
}

#[test]
fn a_call_across_teams_pairs_with_no_other_and_its_threads_must_agree() {
    let errors = |mistake: fn(&mut raben::Member, usize) -> Result<(), Error>| {
        let outcomes = raben::threads(2, |mut world| {
            let rank = world.rank();
            let outcome = world.team(2, |member| mistake(member, rank));
            Ok(outcome.and_then(|_| world.allreduce(&mut [1], Max)).unwrap_err().to_string())
        });
        outcomes.unwrap().concat()
    };
    let skipped = errors(|member, rank| match rank {
        0 => member.allreduce_across(&mut [1], Max),
        _ => Ok(()),
    });
    assert_eq!(skipped.matches("rank 0: a call across teams, by allreduce").count(), 2);

    let roots = errors(|member, _| {
        let root = member.rank();
        member.broadcast_across(&mut [1], root)
    });
    assert!(roots.contains("threads give roots from 0 to 1"), "{roots}");

    let retried = errors(|member, rank| {
        let root = rank * member.rank();
        member.broadcast_across(&mut [1], root).or_else(|_| member.broadcast_across(&mut [2], 0))
    });
    assert!(retried.contains("rank 1: a call with bad arguments"), "{retried}");

    let refused = errors(|member, _| {
        let start = 5 * member.rank();
        member.allreduce_across(&mut raben::Strided::new([1], start, &[(1, 1)]), Max)
    });
    assert!(!refused.contains("disagree"), "{refused}");
}

#[test]
fn a_thread_that_is_lost_is_not_taken_for_a_rank() {
    let outcomes = raben::threads(2, |mut world| {
        let rank = world.rank();
        let outcome = world.team(3, |member| match (rank, member.rank()) {
            (1, 2) => Ok(()),
            _ => member.allreduce_across(&mut [1], Max),
        });
        Ok(outcome.unwrap_err().culprit())
    });
    assert_eq!(outcomes, Ok(vec![Some(1); 2]));
}
