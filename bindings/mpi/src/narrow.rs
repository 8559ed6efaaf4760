//! Large-count calls under a library that has none. A program that looks for them finds ours, so
//! what we pass through goes to the library's `int` form.

use crate::Data;
use crate::abi::{Fault, Handle};
use crate::library::Library;
use crate::{loaded, report};
use std::ffi::c_int;

pub struct Narrowing {
    comm: Handle,
    counts: Vec<c_int>,
    overflows: bool,
}

impl Narrowing {
    pub fn on(comm: Handle) -> Self {
        Self { comm, counts: Vec::new(), overflows: false }
    }

    /// The error code, if a count did not fit.
    pub unsafe fn refusal(&self) -> Option<c_int> {
        self.overflows.then(|| {
            report::say(format_args!("a count is more than this MPI library can take"));
            let Some(library) = Library::get() else { std::process::abort() };
            unsafe { (library.mpi.raise)(self.comm, library.abi.code(Fault::Count)) };
            library.abi.code(Fault::Count)
        })
    }
}

/// An argument. It keeps its type, since an `int` is read from the low half of the same slot.
pub trait Narrow: Sized {
    unsafe fn narrow(self, _: &mut Narrowing) -> Self {
        self
    }
}

impl Narrow for Data {}
impl Narrow for Handle {}
impl Narrow for c_int {}
impl Narrow for *const c_int {}

impl Narrow for i64 {
    unsafe fn narrow(self, call: &mut Narrowing) -> Self {
        call.overflows |= c_int::try_from(self).is_err();
        self
    }
}

impl Narrow for *const i64 {
    unsafe fn narrow(self, call: &mut Narrowing) -> Self {
        if self.is_null() {
            return self;
        }
        type Size = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
        let mut ranks = 0;
        unsafe {
            std::mem::transmute::<usize, Size>(loaded::next("PMPI_Comm_size"))(
                call.comm, &mut ranks,
            );
            call.counts =
                (0..ranks as usize).map(|at| (*self.add(at)).narrow(call) as c_int).collect();
        }
        call.counts.as_ptr().cast()
    }
}
