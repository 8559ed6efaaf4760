//! MPI's datatypes and operators, in raben's terms. raben sees only packed elements.

use crate::abi::Handle;
use crate::layout::{self, Runs};
use crate::library::Library;
use crate::report::Reason;
use raben::op::{BuiltIn, Located, MaxLoc, MinLoc, Operator, Reduction, Type};
use raben::transport::copy;
use std::cell::Cell;
use std::ffi::c_int;
use std::ops::Range;
use std::slice;

/// What a predefined type holds. Its size is asked for, since Fortran's depend on the compiler.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Signed,
    Unsigned,
    Float,
    Complex,
    Bool,
    /// Only the library knows the bits of Fortran's `.true.`.
    Logical,
    FloatAndInt,
    SignedAndInt,
    TwoSigned,
    TwoFloats,
    Other,
}

#[derive(Clone)]
pub struct Datatype {
    handle: Handle,
    /// `None` for a derived type, and for the rarer predefined ones.
    pub class: Option<Class>,
    /// The bytes in a packed element.
    pub size: usize,
    extent: isize,
    /// Up to so many bytes of it lie in memory as they do when packed: none, one element, or any.
    pub plain_bytes: usize,
    runs: Runs,
}

impl Datatype {
    pub fn of(library: &Library, handle: Handle, comm: Handle) -> Result<Self, Reason> {
        let (mut size, mut start, mut extent) = (0, 0, 0);
        if handle == library.null_type
            || handle == 0
            || unsafe {
                (library.mpi.type_size)(handle, &mut size)
                    | (library.mpi.extent)(handle, &mut start, &mut extent)
            } != 0
        {
            return Err("the datatype is not valid");
        }
        let class = library.types.iter().find(|known| known.0 == handle).map(|known| known.1);
        let (size, extent) = (size as usize, extent as isize);
        let mut this = Self { handle, class, size, extent, plain_bytes: 0, runs: Runs::default() };
        this.runs = match class.is_some() && size as isize == extent {
            true => [(0, size)].into(),
            false => layout::runs(library, handle, size, |from, to| unsafe {
                this.pack(library, comm, from, to)
            }),
        };
        if *this.runs == [(0, size)] {
            this.plain_bytes = if size as isize == extent { usize::MAX } else { size };
        }
        Ok(this)
    }

    /// The same type, for buffers that only the MPI library may touch.
    pub fn opaque(&self) -> Self {
        Self { plain_bytes: 0, runs: Runs::default(), ..*self }
    }

    /// Otherwise a null buffer may be `MPI_BOTTOM`.
    pub fn starts_at_its_address(&self) -> bool {
        self.class.is_some() || !self.runs.is_empty()
    }

    pub fn element(&self, start: *mut u8, index: usize) -> *mut u8 {
        start.wrapping_offset(index as isize * self.extent)
    }

    /// The datatype and the operator must be the same on all ranks, so this is too.
    pub fn reduction(
        self,
        library: &'static Library,
        op: Handle,
        comm: Handle,
    ) -> Result<Reduction, Reason> {
        let is_logical = |operator| {
            self.class == Some(Class::Logical)
                && matches!(operator, Some(BuiltIn::And | BuiltIn::Or | BuiltIn::Xor))
        };
        match library.operators.iter().find(|known| known.0 == op && !is_logical(known.1)) {
            Some(&(_, operator)) => operator
                .and_then(|operator| self.built_in(operator))
                .ok_or("raben has no such operator on that type"),
            None if op == 0 || self.extent < 0 || self.size > c_int::MAX as usize => {
                Err("the operator or its datatype is not one that raben can use")
            }
            None => Ok(Reduction::from_fn(self.size, move |left, right| {
                self.combine(library, op, comm, left, right)
            })),
        }
    }

    /// Returns whether it could. `to` holds whole elements, and its length fits an `int`.
    pub unsafe fn pack(
        &self,
        library: &Library,
        comm: Handle,
        from: *const u8,
        to: &mut [u8],
    ) -> bool {
        if !self.runs.is_empty() {
            self.each_run(from.cast_mut(), to.len(), |run, packed| {
                copy(&mut to[packed.clone()], unsafe { slice::from_raw_parts(run, packed.len()) });
            });
            return true;
        }
        let (len, count, mut done) = (to.len() as c_int, (to.len() / self.size) as c_int, 0);
        let to = to.as_mut_ptr();
        unsafe {
            (library.mpi.pack)(from, count, self.handle, to, len, &mut done, comm) == 0
                && done == len
        }
    }

    /// The opposite of `pack`.
    pub unsafe fn unpack(&self, library: &Library, comm: Handle, from: &[u8], to: *mut u8) -> bool {
        if !self.runs.is_empty() {
            self.each_run(to, from.len(), |run, packed| {
                copy(unsafe { slice::from_raw_parts_mut(run, packed.len()) }, &from[packed]);
            });
            return true;
        }
        let (len, count) = (from.len() as c_int, (from.len() / self.size) as c_int);
        unsafe {
            (library.mpi.unpack)(from.as_ptr(), len, &mut 0, to, count, self.handle, comm) == 0
        }
    }

    /// Visits the runs that make up so many packed bytes, each with its place among those.
    #[inline(always)]
    fn each_run(
        &self,
        mut element: *mut u8,
        bytes: usize,
        mut visit: impl FnMut(*mut u8, Range<usize>),
    ) {
        if self.plain_bytes == usize::MAX {
            return visit(element, 0..bytes);
        }
        let mut at = 0;
        while at < bytes {
            for &(offset, len) in &*self.runs {
                visit(element.wrapping_add(offset), at..at + len);
                at += len;
            }
            element = self.element(element, 1);
        }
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
    fn combine(&self, library: &Library, op: Handle, comm: Handle, left: &[u8], right: &mut [u8]) {
        thread_local! {
            static ROOMS: Cell<[Vec<u128>; 2]> = const { Cell::new([Vec::new(), Vec::new()]) };
        }
        let (count, mut start, mut span) = (left.len() / self.size, 0, 0);
        let reduce = |left, right| unsafe { (library.mpi.reduce_local)(left, right, count as c_int, self.handle, op) } == 0;
        if self.plain_bytes == usize::MAX {
            return assert!(
                reduce(left.as_ptr(), right.as_mut_ptr()),
                "MPI_Reduce_local has failed"
            );
        }
        unsafe { (library.mpi.true_extent)(self.handle, &mut start, &mut span) };
        // An operator may copy whole structs, with padding before and after what the type lists.
        let margin = self.extent.unsigned_abs().next_multiple_of(16);
        let bytes = 2 * margin + 16 + count * self.extent as usize + span as usize;
        let mut rooms = ROOMS.try_with(Cell::take).unwrap_or_default();
        rooms.iter_mut().for_each(|room| room.resize(room.len().max(bytes.div_ceil(16)), 0));
        let [first, second] = rooms.each_mut().map(|room| {
            room.as_mut_ptr()
                .cast::<u8>()
                .wrapping_add(margin)
                .wrapping_offset(-(start as isize & !15))
        });
        let is_done = unsafe {
            self.unpack(library, comm, left, first)
                && self.unpack(library, comm, right, second)
                && reduce(first, second)
                && self.pack(library, comm, second, right)
        };
        assert!(is_done, "MPI_Reduce_local has failed");
        if bytes <= crate::making::KEPT {
            // In a handler at exit, it is gone.
            let _ = ROOMS.try_with(|kept| kept.set(rooms));
        }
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
