//! Stands in for an MPI library's collectives, when it is preloaded. docs/mpi.md is the manual.
//!
//! Handles are 32 bits wide in one ABI and 64 in the others. Each has a register or a stack slot
//! to itself, so all are taken as 64 bits, and passed on as they came.

#![allow(unsafe_code, reason = "every function takes an MPI program's pointers")]
#![allow(clippy::missing_safety_doc, reason = "the MPI standard is the contract")]
#![allow(clippy::undocumented_unsafe_blocks, reason = "each rests on that contract")]

mod abi;
mod attribute;
mod budget;
mod call;
mod datatype;
mod drains;
mod fortran;
mod gpu;
mod layout;
mod library;
mod lifetimes;
mod loaded;
mod making;
mod meanings;
mod narrow;
mod packed;
mod packets;
mod report;
mod spares;
mod twin;
mod wire;

use abi::Handle;
use call::{Buffer, Call, Lengths};
use narrow::{Narrow, Narrowing};
use raben::algorithms::Collective::*;
use raben::transport::rendezvous::variable;
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

type Data = *mut c_void;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_on(setting: &str) -> bool {
    variable(setting).is_some_and(|value| value != "0" && value != "off")
}

/// Exports a function under its two names, with `int` counts and with large ones.
macro_rules! stand_in {
    ($($($name:ident: $count:ty),+ => $arguments:tt $call:expr;)*) => {
        $($(stand_in!(@ $name $count, $arguments $call);)+)*
    };
    (@ $name:ident $count:ty, ($($argument:ident: $type:ty),*) $call:expr) => {
        #[allow(non_snake_case, dead_code, reason = "it holds one function, and the type of its counts")]
        mod $name {
            use super::*;

            type Count = $count;

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
                type Next = unsafe extern "C" fn($($type),*) -> c_int;
                static NEXT: OnceLock<(usize, bool)> = OnceLock::new();
                let comm = $call.comm;
                unsafe { $call.take() }.unwrap_or_else(move || unsafe {
                    let (next, is_narrower) = *NEXT.get_or_init(|| loaded::next_or_narrower(stringify!($name)));
                    let next = std::mem::transmute::<usize, Next>(next);
                    if !is_narrower {
                        return next($($argument),*);
                    }
                    let mut narrowing = Narrowing::on(comm);
                    $(let $argument = $argument.narrow(&mut narrowing);)*
                    narrowing.refusal().unwrap_or_else(|| next($($argument),*))
                })
            }
        }
    };
}

stand_in! {
    MPI_Allreduce: c_int, MPI_Allreduce_c: i64 => (input: Data, output: Data, count: Count, datatype: Handle, op: Handle, comm: Handle)
        Call::reducing(Allreduce, [input, output], count, datatype, op, comm);
    MPI_Reduce: c_int, MPI_Reduce_c: i64 => (input: Data, output: Data, count: Count, datatype: Handle, op: Handle, root: c_int, comm: Handle)
        Call { root, ..Call::reducing(Reduce, [input, output], count, datatype, op, comm) };
    MPI_Scan: c_int, MPI_Scan_c: i64 => (input: Data, output: Data, count: Count, datatype: Handle, op: Handle, comm: Handle)
        Call::reducing(Scan, [input, output], count, datatype, op, comm);
    MPI_Exscan: c_int, MPI_Exscan_c: i64 => (input: Data, output: Data, count: Count, datatype: Handle, op: Handle, comm: Handle)
        Call::reducing(Exscan, [input, output], count, datatype, op, comm);
    MPI_Reduce_scatter_block: c_int, MPI_Reduce_scatter_block_c: i64 => (input: Data, output: Data, count: Count, datatype: Handle, op: Handle, comm: Handle)
        Call::reducing(ReduceScatterBlock, [input, output], count, datatype, op, comm);
    MPI_Reduce_scatter: c_int, MPI_Reduce_scatter_c: i64 => (input: Data, output: Data, counts: *const Count, datatype: Handle, op: Handle, comm: Handle)
        Call { lengths: Some(Lengths::from(counts)), ..Call::reducing(ReduceScatter, [input, output], 0, datatype, op, comm) };
    MPI_Bcast: c_int, MPI_Bcast_c: i64 => (buffer: Data, count: Count, datatype: Handle, root: c_int, comm: Handle)
        Call { root, ..Call::moving(Broadcast, [Buffer::new(buffer, count, datatype); 2], comm) };
    MPI_Allgather: c_int, MPI_Allgather_c: i64 => (input: Data, sent: Count, sent_type: Handle, output: Data, taken: Count, taken_type: Handle, comm: Handle)
        Call::moving(Allgather, [Buffer::new(input, sent, sent_type), Buffer::new(output, taken, taken_type)], comm);
    MPI_Barrier: c_int => (comm: Handle)
        Call::moving(Barrier, [Buffer::new(std::ptr::null_mut(), 0, 0); 2], comm);
}
