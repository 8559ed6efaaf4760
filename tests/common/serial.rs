//! Expected values, which owe nothing to the code under test.

use raben::Element;

pub fn bytes<T: Element>(elements: &[T]) -> &[u8] {
    bytemuck::cast_slice(elements)
}

/// The reduction tree, straight from its definition.
pub fn reference<T: Copy>(operands: &[T], combine: impl Fn(T, T) -> T) -> T {
    let surplus = operands.len() - (1 << operands.len().ilog2());
    let pairs =
        |values: &[T]| values.chunks(2).map(|pair| combine(pair[0], pair[1])).collect::<Vec<_>>();
    let mut level = [&pairs(&operands[..2 * surplus]), &operands[2 * surplus..]].concat();
    while level.len() > 1 {
        level = pairs(&level);
    }
    level[0]
}

/// The reference for whole vectors, one from each rank.
pub fn reference_of<T: Copy>(inputs: &[Vec<T>], combine: impl Fn(T, T) -> T) -> Vec<T> {
    let column = |index: usize| inputs.iter().map(|input| input[index]).collect::<Vec<_>>();
    (0..inputs[0].len()).map(|index| reference(&column(index), &combine)).collect()
}

/// Well-mixed bits.
pub fn scramble(seed: u64) -> u64 {
    let mixed = (seed ^ seed >> 31).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 7
}
