//! Every built-in operator on every type, with zeros, infinities, NaNs, subnormals and ties.

use crate::buffers::{CONTIGUOUS, Watched};
use raben::algorithms::Collective::Allreduce;
use raben::call::Dynamic;
use raben::op::{BuiltIn, Reduction, Type};
use raben::{Communicator, Error, bf16, f16};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

const BYTES: usize = 3_150_000;

/// Without `has_kernels` they are staged, as when the driver cannot compile them.
pub fn check(world: &mut Communicator, device: usize, has_kernels: bool) -> Result<(), Error> {
    let values: Vec<_> = (0..BYTES).map(|index| byte(index, world.rank())).collect();
    for &element in Type::ALL {
        for &operator in BuiltIn::ALL {
            let Ok(reduction) = Reduction::new(element, operator) else { continue };
            let buffer = Watched::new(&values, CONTIGUOUS, Some(device), !has_kernels)?;
            let got = world.run(Dynamic::new(Allreduce, buffer, reduction.clone()))?.bytes()?;
            let expected = world.run(Dynamic::new(Allreduce, values.clone(), reduction))?;
            // These two pick a NaN, where the others make one.
            let is_exact = matches!(operator, BuiltIn::MinLoc | BuiltIn::MaxLoc);
            let is_right = if is_exact { got == expected } else { same(element, &got, &expected) };
            assert!(is_right, "{operator} of {element}");
        }
    }
    Ok(())
}

/// Stretches of any bytes, of special ones, of few, and of numbers that are close on all ranks.
fn byte(index: usize, rank: usize) -> u8 {
    let random = |rank| BuildHasherDefault::<DefaultHasher>::default().hash_one((index, rank));
    let among = |bytes: &[u8]| bytes[random(rank) as usize % bytes.len()];
    match index / 4800 % 4 {
        0 => random(rank) as u8,
        1 => among(&[0, 0, 0, 1, 0x3f, 0x7c, 0x7f, 0x80, 0x80, 0xf0, 0xff]),
        2 => among(&[0, 0, 0, 0, 0, 0, 0, 1, 0x80]),
        _ => random(if index % 2 == 1 { 0 } else { rank }) as u8,
    }
}

/// Whether they have the same bits, but for the payloads of NaNs.
fn same(element: Type, left: &[u8], right: &[u8]) -> bool {
    use bytemuck::pod_read_unaligned as read;
    let (size, is_nan): (_, fn(&[u8]) -> bool) = match element {
        Type::F16 => (2, |bytes| read::<f16>(bytes).is_nan()),
        Type::Bf16 => (2, |bytes| read::<bf16>(bytes).is_nan()),
        Type::F32 | Type::ComplexF32 => (4, |bytes| read::<f32>(bytes).is_nan()),
        Type::F64 | Type::ComplexF64 => (8, |bytes| read::<f64>(bytes).is_nan()),
        _ => return left == right,
    };
    let is_alike = |(a, b): (&[u8], &[u8])| a == b || is_nan(a) && is_nan(b);
    left == right || left.chunks(size).zip(right.chunks(size)).all(is_alike)
}
