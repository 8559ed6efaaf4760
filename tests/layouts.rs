//! Buffers that are not contiguous.

mod common;

use common::{Sealed, on_both};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use raben::call::Allreduce;
use raben::device::Device;
use raben::op::Sum;
use raben::{BufferMut, Strided};

#[test]
fn one_column_is_summed_and_the_others_are_untouched() {
    on_both(3, |world| {
        let mut matrix: Vec<u32> = (0..400_000).collect();
        world.allreduce(&mut Strided::new(&mut matrix, 2, &[(100_000, 4)]), Sum).unwrap();
        assert!(
            (0..).zip(matrix).all(|(at, value)| value == if at % 4 == 2 { 3 * at } else { at })
        );
    });
}

#[test]
fn a_planned_view_is_refilled_between_runs() {
    on_both(2, |world| {
        let column = Strided::new(vec![0; 4], 1, &[(2, 2)]);
        let mut plan = world.plan(Allreduce::in_place(column, Sum)).unwrap();
        for step in 1..4 {
            plan.buffers().unwrap().inner_mut().fill(step);
            plan.start().and_then(|()| plan.wait()).unwrap();
            assert_eq!(*plan.buffers().unwrap().inner_mut(), [step, 2 * step, step, 2 * step]);
        }
    });
}

#[test]
fn ranks_may_lay_out_the_same_elements_differently() {
    on_both(2, |world| {
        let mut values = [0, 1, 2, 3, 4, 5];
        match world.rank() {
            0 => world.broadcast(&mut Strided::new(&mut values, 0, &[(3, 1), (2, 3)]), 0).unwrap(),
            _ => world.broadcast(&mut values, 0).unwrap(),
        }
        assert_eq!(values, [[0, 1, 2, 3, 4, 5], [0, 3, 1, 4, 2, 5]][world.rank()]);
    });
}

/// Each element holds its own index in memory, and `order` is those that the buffer shows.
fn check_a_part(
    buffer: &mut impl BufferMut<Element = u32>,
    order: &[u32],
    ends: [usize; 2],
) -> Vec<u32> {
    let [a, b] = ends.map(|end| end % (order.len() + 1));
    let (part, mut packed) = (a.min(b)..a.max(b), vec![0_u32; a.abs_diff(b)]);
    assert_eq!((buffer.check(), buffer.element_count()), (Ok(()), order.len()));
    buffer.pack(part.start, bytemuck::cast_slice_mut(&mut packed)).unwrap();
    assert_eq!(packed, order[part.clone()]);
    buffer
        .unpack(part.start, bytemuck::cast_slice(&packed.iter().map(|at| !at).collect::<Vec<_>>()))
        .unwrap();
    buffer.settle().unwrap();
    packed
}

fn only_these_were_written(memory: &[u32], written: &[u32]) -> bool {
    (0..).zip(memory).all(|(at, &value)| value == if written.contains(&at) { !at } else { at })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_part_of_a_strided_view_is_packed_and_unpacked(
        axes in prop::collection::vec((0..5_usize, 1..3_usize), 0..5),
        turn: usize,
        ends: [usize; 2],
    ) {
        let (mut dimensions, mut extent) = (Vec::new(), 1);
        for (len, step) in axes {
            dimensions.insert(0, (len, extent * step));
            extent *= step * len.max(1);
        }
        let turn = turn % dimensions.len().max(1);
        dimensions.rotate_left(turn);
        let spread = |order: Vec<u32>, &(len, stride): &(usize, usize)| {
            order.into_iter().flat_map(|at| (0..len).map(move |n| at + (n * stride) as u32)).collect()
        };
        let (order, mut memory) = (dimensions.iter().fold(vec![3], spread), Vec::from_iter(0..extent as u32 + 3));
        let written = check_a_part(&mut Strided::new(&mut memory, 3, &dimensions), &order, ends);
        prop_assert!(only_these_were_written(&memory, &written));

        let sealed = Sealed::new(&Vec::from_iter(0..extent as u32 + 3));
        let mut device = Device::strided(sealed, 3, &dimensions);
        let written = check_a_part(&mut device, &order, ends);
        prop_assert!(only_these_were_written(&device.into_inner().elements(), &written));
    }

    #[test]
    #[cfg(feature = "ndarray")]
    fn any_part_of_an_ndarray_view_is_packed_and_unpacked(steps in [-2..3_isize, -2..3_isize, -2..3_isize], ends: [usize; 2]) {
        let mut array = ndarray::Array::from_iter(0..120).into_shape_with_order((4, 5, 6)).unwrap();
        let [a, b, c] = steps.map(|step| if step == 0 { 1 } else { step });
        let mut view = array.slice_mut(ndarray::s![..;a, 1..;b, ..;c]).permuted_axes([1, 0, 2]);
        let order: Vec<u32> = view.iter().copied().collect();
        let written = check_a_part(&mut view, &order, ends);
        prop_assert!(only_these_were_written(array.as_slice().unwrap(), &written));
    }
}

#[test]
#[cfg(feature = "ndarray")]
fn an_ndarray_column_is_reduced_into_a_row() {
    on_both(2, |world| {
        let (matrix, mut sums) = (ndarray::arr2(&[[1, 2], [3, 4]]), ndarray::Array2::zeros((2, 2)));
        world.allreduce_into(&matrix.column(1), &mut sums.row_mut(0), Sum).unwrap();
        assert_eq!(sums, ndarray::arr2(&[[4, 8], [0, 0]]));
    });
}

/// Writing to it makes a copy, which has another layout.
#[test]
#[cfg(feature = "ndarray")]
fn a_started_call_fills_an_ndarray_that_is_shared() {
    const LEN: usize = 1 << 20;
    on_both(2, |world| {
        let all = ndarray::ArcArray1::<u32>::zeros(4 * LEN);
        let output = all.clone().slice_move(ndarray::s![..;2]);
        let call = raben::call::Allgather::new(vec![1; LEN], output);
        assert_eq!((world.start(call).wait().unwrap().1.sum(), all.sum()), (2 * LEN as u32, 0));
    });
}
