//! What ranks put in, and what a reduction of that must be.
//!
//! Values are small and mostly neutral, so every order of combining gives one exact result, in any
//! type and at any rank count. It is worked out here in `f64`, and owes nothing to the kernels.

use raben::op::{BuiltIn, Type};
use raben::{bf16, f16};
use std::ops::Range;

/// Values repeat after this many elements. A prime keeps clear of all block and segment sizes.
const PERIOD: usize = 509;

/// Elements without end.
pub struct Pattern {
    /// A whole number of periods, and one more to start anywhere in.
    bytes: Vec<u8>,
    size: usize,
}

impl Pattern {
    /// For calls that only move elements.
    pub fn noise(size: usize) -> Self {
        Self::of(|index| (0..size).map(|byte| hash(index, byte) as u8).collect())
    }

    /// The result over some of so many ranks. For one rank that is its input, unless `finished`.
    pub fn reduced(
        element: Type,
        operator: BuiltIn,
        ranks: Range<usize>,
        of: usize,
        finished: bool,
    ) -> Self {
        Self::of(|index| {
            let inputs =
                ranks.clone().map(|rank| (input(element, operator, rank, index, of), rank));
            let (total, place) =
                inputs.reduce(|left, right| combine(operator, left, right)).unwrap_or_default();
            let mut bytes = encode(
                element,
                match operator {
                    BuiltIn::Mean if finished => total / ranks.len() as f64,
                    _ => total,
                },
            );
            if matches!(operator, BuiltIn::MinLoc | BuiltIn::MaxLoc) {
                bytes.extend((place as i32).to_ne_bytes());
            }
            bytes
        })
    }

    pub fn write(&self, start: usize, to: &mut [u8]) {
        let window = self.window(start);
        to.chunks_mut(window.len()).for_each(|chunk| chunk.copy_from_slice(&window[..chunk.len()]));
    }

    /// Reads all of `bytes`, even if they are wrong from the start.
    pub fn matches(&self, start: usize, bytes: &[u8]) -> bool {
        let window = self.window(start);
        let differences = |chunk: &[u8]| {
            let (words, tail) = chunk.as_chunks::<8>();
            let pairs = words.iter().zip(window.as_chunks::<8>().0);
            let bits = pairs
                .fold(0, |bits, (a, b)| bits | (u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b)));
            tail.iter()
                .zip(&window[8 * words.len()..])
                .fold(bits, |bits, (a, b)| bits | u64::from(a ^ b))
        };
        bytes.chunks(window.len()).map(differences).fold(0, |bits, more| bits | more) == 0
    }

    fn of(element: impl Fn(usize) -> Vec<u8>) -> Self {
        let period: Vec<_> = (0..PERIOD).flat_map(element).collect();
        Self {
            size: period.len() / PERIOD,
            bytes: period.repeat(1 + 4096_usize.div_ceil(period.len())),
        }
    }

    fn window(&self, start: usize) -> &[u8] {
        &self.bytes[start % PERIOD * self.size..][..self.bytes.len() - PERIOD * self.size]
    }
}

/// About eight of the ranks have something to add at each index.
fn input(element: Type, operator: BuiltIn, rank: usize, index: usize, ranks: usize) -> f64 {
    let (bits, is_truth) = (
        hash(rank, index),
        element == Type::Bool || matches!(operator, BuiltIn::And | BuiltIn::Or | BuiltIn::Xor),
    );
    let value = if (bits >> 8).is_multiple_of(ranks.div_ceil(8)) { bits % 8 } else { 0 };
    (match operator {
        BuiltIn::Product => 1 + value / 6,
        BuiltIn::And | BuiltIn::BitAnd | BuiltIn::Min if is_truth => 1 - value / 7,
        BuiltIn::BitAnd | BuiltIn::Min | BuiltIn::MinLoc => 7 - value,
        _ if is_truth => value / 7,
        _ => value,
    }) as f64
}

fn combine(operator: BuiltIn, left: (f64, usize), right: (f64, usize)) -> (f64, usize) {
    let (a, b) = (left.0 as u64, right.0 as u64);
    let value = match operator {
        BuiltIn::Min | BuiltIn::MinLoc => return if b < a { right } else { left },
        BuiltIn::Max | BuiltIn::MaxLoc => return if b > a { right } else { left },
        BuiltIn::Product => a * b,
        BuiltIn::And | BuiltIn::BitAnd => a & b,
        BuiltIn::Or | BuiltIn::BitOr => a | b,
        BuiltIn::Xor | BuiltIn::BitXor => a ^ b,
        _ => a + b,
    };
    (value as f64, 0)
}

fn encode(element: Type, value: f64) -> Vec<u8> {
    match element {
        Type::F16 => f16::from_f32(value as f32).to_ne_bytes().into(),
        Type::Bf16 => bf16::from_f32(value as f32).to_ne_bytes().into(),
        Type::F32 => (value as f32).to_ne_bytes().into(),
        Type::F64 => value.to_ne_bytes().into(),
        Type::ComplexF32 => bytemuck::bytes_of(&[value as f32, 0.0]).into(),
        Type::ComplexF64 => bytemuck::bytes_of(&[value, 0.0]).into(),
        Type::U16 | Type::I16 => (value as u64 as u16).to_ne_bytes().into(),
        Type::U32 | Type::I32 => (value as u64 as u32).to_ne_bytes().into(),
        Type::U64 | Type::I64 => (value as u64).to_ne_bytes().into(),
        _ => vec![value as u64 as u8],
    }
}

fn hash(first: usize, second: usize) -> usize {
    let mixed =
        ((first as u64) << 32 | second as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33) as usize
}
