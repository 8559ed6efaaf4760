//! Types and operators as numbers.

use crate::status::{Problem, Status, argument, given, guard};
use raben::op::{BuiltIn, Reduction, Type};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

/// One of the types after it, or what raben_type_of_size gives. None is a likely sizeof.
pub type TypeCode = c_int;

pub const RABEN_U8: TypeCode = 201;
pub const RABEN_U16: TypeCode = 202;
pub const RABEN_U32: TypeCode = 203;
pub const RABEN_U64: TypeCode = 204;
pub const RABEN_I8: TypeCode = 205;
pub const RABEN_I16: TypeCode = 206;
pub const RABEN_I32: TypeCode = 207;
pub const RABEN_I64: TypeCode = 208;
pub const RABEN_F16: TypeCode = 209;
pub const RABEN_BF16: TypeCode = 210;
pub const RABEN_F32: TypeCode = 211;
pub const RABEN_F64: TypeCode = 212;
pub const RABEN_COMPLEX_F32: TypeCode = 213;
pub const RABEN_COMPLEX_F64: TypeCode = 214;
pub const RABEN_BOOL: TypeCode = 215;

/// One of the operators after it, or what raben_op_create gives. For the two that locate, each value
/// is followed by an int32_t index, with no padding.
pub type OpCode = c_int;

pub const RABEN_SUM: OpCode = 101;
pub const RABEN_PRODUCT: OpCode = 102;
pub const RABEN_MIN: OpCode = 103;
pub const RABEN_MAX: OpCode = 104;
pub const RABEN_MEAN: OpCode = 105;
pub const RABEN_MIN_LOC: OpCode = 106;
pub const RABEN_MAX_LOC: OpCode = 107;
pub const RABEN_BIT_AND: OpCode = 108;
pub const RABEN_BIT_OR: OpCode = 109;
pub const RABEN_BIT_XOR: OpCode = 110;
pub const RABEN_AND: OpCode = 111;
pub const RABEN_OR: OpCode = 112;
pub const RABEN_XOR: OpCode = 113;

/// Sets `right[i]` to `left[i]` combined with `right[i]`. The left comes from the lower ranks. For
/// a call that was started, it may run on another thread. Both are aligned to the greatest power
/// of two that divides the size of an element, up to 64.
pub type CombineFn = Option<
    unsafe extern "C" fn(left: *const c_void, right: *mut c_void, count: i64, context: *mut c_void),
>;

const FIRST_OWN: OpCode = 1000;

static OWN: RwLock<BTreeMap<OpCode, (CombineFn, usize)>> = RwLock::new(BTreeMap::new());

/// A type of your own, such as a struct. Only operators of your own can reduce it.
#[unsafe(no_mangle)]
pub extern "C" fn raben_type_of_size(bytes: usize) -> TypeCode {
    -TypeCode::try_from(bytes).unwrap_or(0)
}

/// An operator of your own. It should be associative, and need not commute.
/// Like any callback, it must return: an exception or a longjmp may not leave it.
#[unsafe(no_mangle)]
pub extern "C" fn raben_op_create(
    combine: CombineFn,
    context: *mut c_void,
    op: Option<&mut OpCode>,
) -> Status {
    static NEXT: AtomicI32 = AtomicI32::new(FIRST_OWN);
    guard(|| {
        let (combine, op) = (given(combine, "combine")?, given(op, "op")?);
        *op = NEXT.fetch_add(1, Relaxed);
        OWN.write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(*op, (Some(combine), context.expose_provenance()));
        Ok(())
    })
}

/// Calls that have been started go on using the function and its context.
#[unsafe(no_mangle)]
pub extern "C" fn raben_op_free(op: OpCode) {
    OWN.write().unwrap_or_else(PoisonError::into_inner).remove(&op);
}

/// With no operator, for a call that only moves elements.
#[inline(always)]
pub fn reduction(element: TypeCode, op: Option<OpCode>) -> Result<Reduction, Problem> {
    let known = match element {
        RABEN_U8 => Type::U8,
        RABEN_U16 => Type::U16,
        RABEN_U32 => Type::U32,
        RABEN_U64 => Type::U64,
        RABEN_I8 => Type::I8,
        RABEN_I16 => Type::I16,
        RABEN_I32 => Type::I32,
        RABEN_I64 => Type::I64,
        RABEN_F16 => Type::F16,
        RABEN_BF16 => Type::Bf16,
        RABEN_F32 => Type::F32,
        RABEN_F64 => Type::F64,
        RABEN_COMPLEX_F32 => Type::ComplexF32,
        RABEN_COMPLEX_F64 => Type::ComplexF64,
        RABEN_BOOL => Type::Bool,

        code if code < 0 => return own(element.unsigned_abs() as usize, op),
        _ => return Err(argument(format!("{} is not a type", { element }))),
    };
    let operator = match op {
        None => return Ok(Reduction::moving(known)),
        Some(RABEN_SUM) => BuiltIn::Sum,
        Some(RABEN_PRODUCT) => BuiltIn::Product,
        Some(RABEN_MIN) => BuiltIn::Min,
        Some(RABEN_MAX) => BuiltIn::Max,
        Some(RABEN_MEAN) => BuiltIn::Mean,
        Some(RABEN_MIN_LOC) => BuiltIn::MinLoc,
        Some(RABEN_MAX_LOC) => BuiltIn::MaxLoc,
        Some(RABEN_BIT_AND) => BuiltIn::BitAnd,
        Some(RABEN_BIT_OR) => BuiltIn::BitOr,
        Some(RABEN_BIT_XOR) => BuiltIn::BitXor,
        Some(RABEN_AND) => BuiltIn::And,
        Some(RABEN_OR) => BuiltIn::Or,
        Some(RABEN_XOR) => BuiltIn::Xor,

        op => return own(Reduction::moving(known).element_size(), op),
    };
    Ok(Reduction::new(known, operator)?)
}

#[inline(never)]
fn own(size: usize, op: Option<OpCode>) -> Result<Reduction, Problem> {
    let Some(op) = op else { return Ok(Reduction::opaque(size)) };
    let Some(&(Some(combine), context)) =
        OWN.read().unwrap_or_else(PoisonError::into_inner).get(&op)
    else {
        return Err(argument(format_args!("{op} is not an operator on this type")));
    };
    Ok(Reduction::from_fn(size, move |left, right| {
        let (count, context) =
            ((left.len() / size) as i64, std::ptr::with_exposed_provenance_mut(context));
        unsafe { combine(left.as_ptr().cast(), right.as_mut_ptr().cast(), count, context) }
    }))
}
