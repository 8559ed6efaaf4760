//! Calls whose collective, type and operator are chosen at run time.

use crate::common::{errors, on_both};
use bytemuck::{cast_slice, cast_slice_mut};
use raben::algorithms::Collective::*;
use raben::call::Dynamic;
use raben::op::{BuiltIn, Mean, Reduction, Type};
use raben::{Counts, Strided};

#[test]
fn one_rank_may_make_the_typed_call_while_another_does_not() {
    on_both(3, |world| {
        let mut values = [world.rank() as f32; 1000];
        match world.rank() {
            0 => world.allreduce(&mut values, Mean).unwrap(),
            _ => {
                let (bytes, mean) = (
                    bytemuck::cast_slice_mut::<_, u8>(&mut values),
                    Reduction::new(Type::F32, BuiltIn::Mean),
                );
                world.run(Dynamic::new(Allreduce, bytes, mean.unwrap())).unwrap();
            }
        }
        assert_eq!(values, [1.0; 1000]);
    });
}

#[test]
fn a_call_that_only_moves_elements_ignores_its_operator() {
    on_both(2, |world| {
        let mean = Reduction::new(Type::F32, BuiltIn::Mean).unwrap();
        let own = (3.0 + world.rank() as f32).to_ne_bytes();
        let bytes = world.run(Dynamic::new(Broadcast, own, &mean)).unwrap();
        assert_eq!(f32::from_ne_bytes(bytes), 3.0);
    });
}

#[test]
fn a_function_on_elements_of_any_size_keeps_rank_order_in_any_layout() {
    on_both(3, |world| {
        // Of three bytes, the first is that of the lowest rank and the last that of the highest.
        let ends = Reduction::from_fn(3, |left, right| {
            left.chunks(3)
                .zip(right.chunks_mut(3))
                .for_each(|(left, right)| (right[0], right[1]) = (left[0], left[1] + right[1]));
        });
        let mut memory = vec![world.rank() as u8 + 1; 4 * 200_000];
        let view = Strided::new(&mut memory, 0, &[(200_000, 4), (3, 1)]);
        world.run(Dynamic::new(Allreduce, view, ends)).unwrap();
        assert!(memory.chunks(4).all(|bytes| bytes == [1, 6, 3, world.rank() as u8 + 1]));
    });
}

#[test]
fn a_function_gets_aligned_elements_from_any_buffer() {
    on_both(3, |world| {
        let digits = Reduction::from_fn(8, |left, right| {
            let (left, right): (&[u64], &mut [u64]) = (cast_slice(left), cast_slice_mut(right));
            left.iter().zip(right).for_each(|(left, right)| *right += 10 * left);
        });
        for (len, skipped) in [(3, 0), (3, 1), (90_000, 0), (90_000, 1)] {
            let own = vec![world.rank() as u64 + 1; len];
            let mut memory = [&[0][..skipped], cast_slice(&own)].concat();
            world.run(Dynamic::new(Scan, &mut memory[skipped..], &digits)).unwrap();
            let expected = vec![[1_u64, 12, 123][world.rank()]; len];
            assert!(memory[skipped..] == *cast_slice::<_, u8>(&expected));
        }
    });
}

#[test]
fn wide_elements_are_aligned_for_vector_registers() {
    on_both(3, |world| {
        let aligned = Reduction::from_fn(64, |left, right| {
            assert_eq!([left, right].map(|side| side.as_ptr().addr() % 64), [0, 0]);
        });
        for skipped in [0, 16, 32] {
            let mut memory = vec![0_u8; skipped + 64 * 100];
            world.run(Dynamic::new(Allreduce, &mut memory[skipped..], &aligned)).unwrap();
        }
    });
}

#[test]
fn counts_that_mean_the_same_agree_however_they_are_given() {
    on_both(2, |world| {
        let (rank, counts) = (world.rank(), (world.rank() == 0).then(|| [2, 2].into()));
        let call = Dynamic::new(Allgatherv, ([rank as u8; 2], [9; 4]), Reduction::opaque(1));
        assert_eq!(world.run(call.with_counts(None, counts)).unwrap().1, [0, 0, 1, 1]);

        let counts = [[2, 0], [0, 2]][rank];
        let displaced = Counts::with_displacements(&counts, &[0, counts[0]]);
        let call = Dynamic::new(Alltoallv, [7; 2], Reduction::opaque(1));
        world.run(call.with_counts(Some(counts.into()), Some(displaced))).unwrap();
    });
}

#[test]
fn equal_counts_that_differ_between_ranks_are_a_disagreement() {
    for (bits, is_listed) in (0..6).flat_map(|bits| [(bits, false), (bits, true)]) {
        let found = errors(2, |world| {
            let len = 1 << (bits + world.rank());
            let buffers = (vec![0; len], vec![0; 2 * len]);
            let call = Dynamic::new(Allgatherv, buffers, Reduction::moving(Type::U8));
            world.run(call.with_counts(None, is_listed.then(|| [len; 2].into()))).map(drop)
        });
        assert!(found.iter().all(|error| error.starts_with("ranks disagree")), "{found:?}");
    }
}

#[test]
fn what_does_not_fit_is_refused() {
    assert_eq!(
        Reduction::new(Type::F32, BuiltIn::BitOr).unwrap_err().to_string(),
        "`bit-or` is not an operator on f32"
    );
    let found =
        errors(1, |world| world.run(Dynamic::new(Scan, [0; 7], Reduction::opaque(2))).map(drop));
    assert_eq!(found[0], "7 bytes are not a number of 2-byte elements");
    let moving = |world: &mut raben::Communicator| {
        world.run(Dynamic::new(Scan, [0; 4], Reduction::moving(Type::F32))).map(drop)
    };
    assert_eq!(errors(2, moving), ["scan needs an operator"; 4]);
    let found = errors(1, |world| {
        world.run(Dynamic::new(NeighborAlltoall, ([0], [0]), Reduction::opaque(1))).map(drop)
    });
    assert!(found[0].ends_with("an output and a graph"));
    let found = errors(2, |world| {
        world.run(Dynamic::new(Allgather, [0; 24], Reduction::opaque(2 + world.rank()))).map(drop)
    });
    assert!(
        found[0].ends_with("rank 0: allgather([u8; 2] x 6)\n  rank 1: allgather([u8; 3] x 4)"),
        "{found:?}"
    );
}
