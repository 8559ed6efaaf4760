//! MPI's datatypes and operators, in raben's terms. raben sees only packed elements.

use crate::abi::Handle;
use crate::host::Host;
use crate::report::Reason;
use raben::op::{BuiltIn, Located, MaxLoc, MinLoc, Operator, Reduction, Type};
use std::ffi::c_int;

/// The most bytes that are packed at a time, since the counts of those calls are `int`s.
const PIECE: usize = 1 << 30;

/// What a predefined type holds. Its size is asked for, since Fortran's depend on the compiler.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Signed,
    Unsigned,
    Float,
    Complex,
    Bool,
    FloatAndInt,
    SignedAndInt,
    TwoSigned,
    TwoFloats,
    Other,
}

#[derive(Clone, Copy)]
pub struct Datatype {
    handle: Handle,
    /// `None` for a derived type, and for the rarer predefined ones.
    pub class: Option<Class>,
    /// The bytes in a packed element.
    pub size: usize,
    extent: isize,
    /// A derived type with no gaps may still list its parts in another order, so it never is.
    pub is_packed: bool,
}

impl Datatype {
    pub fn of(host: &Host, handle: Handle) -> Result<Self, Reason> {
        let (mut size, mut start, mut extent) = (0, 0, 0);
        if handle == host.null_type
            || handle == 0
            || unsafe {
                (host.mpi.type_size)(handle, &mut size)
                    | (host.mpi.extent)(handle, &mut start, &mut extent)
            } != 0
        {
            return Err("the datatype is not valid");
        }
        let class = host.types.iter().find(|known| known.0 == handle).map(|known| known.1);
        let is_packed = class.is_some() && size == extent;
        Ok(Self { handle, class, size: size as usize, extent: extent as isize, is_packed })
    }

    /// The datatype and the operator must be the same on all ranks, so this is too.
    pub fn reduction(
        self,
        host: &'static Host,
        op: Handle,
        comm: Handle,
    ) -> Result<Reduction, Reason> {
        match host.operators.iter().find(|known| known.0 == op) {
            Some(&(_, operator)) => operator
                .and_then(|operator| self.built_in(operator))
                .ok_or("raben has no such operator on that type"),
            None if op == 0 || self.extent < 0 || self.size > PIECE => {
                Err("the operator or its datatype is not one that raben can use")
            }
            None => Ok(Reduction::from_fn(self.size, move |left, right| {
                self.combine(host, op, comm, left, right)
            })),
        }
    }

    /// Returns whether it could.
    pub unsafe fn pack(&self, host: &Host, comm: Handle, from: *const u8, to: &mut [u8]) -> bool {
        self.size <= c_int::MAX as usize
            && to.chunks_mut(self.piece()).enumerate().all(|(at, piece)| {
                let (len, mut done) = (piece.len() as c_int, 0);
                let code = unsafe {
                    (host.mpi.pack)(
                        from.wrapping_offset(self.offset(at)),
                        len / self.size as c_int,
                        self.handle,
                        piece.as_mut_ptr(),
                        len,
                        &mut done,
                        comm,
                    )
                };
                code == 0 && done == len
            })
    }

    /// Returns whether it could.
    pub unsafe fn unpack(&self, host: &Host, comm: Handle, from: &[u8], to: *mut u8) -> bool {
        self.size <= c_int::MAX as usize
            && from.chunks(self.piece()).enumerate().all(|(at, piece)| {
                let len = piece.len() as c_int;
                unsafe {
                    (host.mpi.unpack)(
                        piece.as_ptr(),
                        len,
                        &mut 0,
                        to.wrapping_offset(self.offset(at)),
                        len / self.size as c_int,
                        self.handle,
                        comm,
                    ) == 0
                }
            })
    }

    fn piece(&self) -> usize {
        (PIECE / self.size.max(1)).max(1) * self.size.max(1)
    }

    fn offset(&self, piece: usize) -> isize {
        (piece * self.piece() / self.size) as isize * self.extent
    }

    fn built_in(&self, operator: BuiltIn) -> Option<Reduction> {
        let locates = matches!(operator, BuiltIn::MinLoc | BuiltIn::MaxLoc);
        let element = match (self.class?, self.size, locates) {
            (Class::Signed, 1, false) => Type::I8,
            (Class::Signed, 2, false) | (Class::SignedAndInt, 6, true) => Type::I16,
            (Class::Signed, 4, false) | (Class::TwoSigned, 8, true) => Type::I32,
            (Class::Signed, 8, false) | (Class::SignedAndInt, 12, true) => Type::I64,
            (Class::Unsigned, 1, false) => Type::U8,
            (Class::Unsigned, 2, false) => Type::U16,
            (Class::Unsigned, 4, false) => Type::U32,
            (Class::Unsigned, 8, false) => Type::U64,
            (Class::Float, 4, false) | (Class::FloatAndInt, 8, true) => Type::F32,
            (Class::Float, 8, false) | (Class::FloatAndInt, 12, true) => Type::F64,
            (Class::Complex, 8, false) => Type::ComplexF32,
            (Class::Complex, 16, false) => Type::ComplexF64,
            (Class::Bool, 1, false) => Type::Bool,
            (Class::TwoSigned, 16, true) => return Some(locating::<Located<i64, i64>>(operator)),
            (Class::TwoFloats, 8, true) => return Some(locating::<Located<f32, f32>>(operator)),
            (Class::TwoFloats, 16, true) => return Some(locating::<Located<f64, f64>>(operator)),
            _ => return None,
        };
        Reduction::new(element, operator).ok()
    }

    /// A user's operator expects elements as they lie in the program. A panic here fails the call.
    fn combine(&self, host: &Host, op: Handle, comm: Handle, left: &[u8], right: &mut [u8]) {
        let (count, mut start, mut span) = (left.len() / self.size, 0, 0);
        let reduce = |left, right| unsafe { (host.mpi.reduce_local)(left, right, count as c_int, self.handle, op) } == 0;
        if self.is_packed {
            return assert!(
                reduce(left.as_ptr(), right.as_mut_ptr()),
                "MPI_Reduce_local has failed"
            );
        }
        unsafe { (host.mpi.true_extent)(self.handle, &mut start, &mut span) };
        // An operator may copy whole structs, with padding before and after what the type lists.
        let margin = self.extent.unsigned_abs().next_multiple_of(16);
        let bytes = 2 * margin + 16 + count * self.extent as usize + span as usize;
        let mut rooms = [(); 2].map(|()| vec![0_u128; bytes.div_ceil(16)]);
        let [first, second] = rooms.each_mut().map(|room| {
            room.as_mut_ptr()
                .cast::<u8>()
                .wrapping_add(margin)
                .wrapping_offset(-(start as isize & !15))
        });
        let is_done = unsafe {
            self.unpack(host, comm, left, first)
                && self.unpack(host, comm, right, second)
                && reduce(first, second)
                && self.pack(host, comm, second, right)
        };
        assert!(is_done, "MPI_Reduce_local has failed");
    }
}

fn locating<T: raben::Element>(operator: BuiltIn) -> Reduction
where
    MinLoc: Operator<T>,
    MaxLoc: Operator<T>,
{
    if operator == BuiltIn::MinLoc {
        Reduction::of::<T, MinLoc>()
    } else {
        Reduction::of::<T, MaxLoc>()
    }
}
