//! The collectives. Null displacements stand for blocks that follow each other.

use crate::call::Side::{Equal, Listed};
use crate::call::{Call, make};
use crate::communicator::{Comm, Neighbours};
use crate::reduction::{OpCode, RABEN_U8, TypeCode};
use crate::request::Request;
use crate::status::Status;
use raben::algorithms::Collective::*;
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

/// Ends once every rank has begun it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_barrier(
    comm: Option<&mut Comm>,
    request: Option<&mut *mut Request>,
) -> Status {
    let call = || Call::new(Barrier, null(), null_mut(), [Equal(0); 2], RABEN_U8);
    unsafe { make(comm, request, call) }
}

/// Every rank gets the reduction of all ranks' inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_allreduce(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    op: OpCode,
    request: Option<&mut *mut Request>,
) -> Status {
    let call = || Call::new(Allreduce, input, output, [Equal(count); 2], element).with_op(op);
    unsafe { make(comm, request, call) }
}

/// The root gets the reduction of all ranks' inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_reduce(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    op: OpCode,
    root: c_int,
    request: Option<&mut *mut Request>,
) -> Status {
    let call =
        || Call::new(Reduce, input, output, [Equal(count); 2], element).with_op(op).with_root(root);
    unsafe { make(comm, request, call) }
}

/// Every rank gets the root's input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_broadcast(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    root: c_int,
    request: Option<&mut *mut Request>,
) -> Status {
    let call = || Call::new(Broadcast, input, output, [Equal(count); 2], element).with_root(root);
    unsafe { make(comm, request, call) }
}

/// Each rank gets the reduction of the inputs up to its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_scan(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    op: OpCode,
    request: Option<&mut *mut Request>,
) -> Status {
    let call = || Call::new(Scan, input, output, [Equal(count); 2], element).with_op(op);
    unsafe { make(comm, request, call) }
}

/// Each rank but the first gets the reduction of the inputs before its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_exscan(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    op: OpCode,
    request: Option<&mut *mut Request>,
) -> Status {
    let call = || Call::new(Exscan, input, output, [Equal(count); 2], element).with_op(op);
    unsafe { make(comm, request, call) }
}

/// The root gets a block of `count` from each rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_gather(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    root: c_int,
    request: Option<&mut *mut Request>,
) -> Status {
    let call = || Call::new(Gather, input, output, [Equal(count); 2], element).with_root(root);
    unsafe { make(comm, request, call) }
}

/// The same, where the root has a count for each rank. Null displacements leave no gaps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_gatherv(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    counts: *const i64,
    displacements: *const i64,
    element: TypeCode,
    root: c_int,
    request: Option<&mut *mut Request>,
) -> Status {
    let sides = [Equal(count), Listed(counts, displacements)];
    let call = || Call::new(Gatherv, input, output, sides, element).with_root(root);
    unsafe { make(comm, request, call) }
}

/// Each rank gets its block of `count` from the root.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_scatter(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    root: c_int,
    request: Option<&mut *mut Request>,
) -> Status {
    let call = || Call::new(Scatter, input, output, [Equal(count); 2], element).with_root(root);
    unsafe { make(comm, request, call) }
}

/// The same, where the root has a count for each rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_scatterv(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    counts: *const i64,
    displacements: *const i64,
    count: i64,
    element: TypeCode,
    root: c_int,
    request: Option<&mut *mut Request>,
) -> Status {
    let sides = [Listed(counts, displacements), Equal(count)];
    let call = || Call::new(Scatterv, input, output, sides, element).with_root(root);
    unsafe { make(comm, request, call) }
}

/// Every rank gets a block of `count` from each rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_allgather(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    request: Option<&mut *mut Request>,
) -> Status {
    let call = || Call::new(Allgather, input, output, [Equal(count); 2], element);
    unsafe { make(comm, request, call) }
}

/// The same, with a count for each rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_allgatherv(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    counts: *const i64,
    displacements: *const i64,
    element: TypeCode,
    request: Option<&mut *mut Request>,
) -> Status {
    let sides = [Listed(counts, displacements); 2];
    let call = || Call::new(Allgatherv, input, output, sides, element);
    unsafe { make(comm, request, call) }
}

/// Block j of the input of rank i becomes block i of the output of rank j.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_alltoall(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    request: Option<&mut *mut Request>,
) -> Status {
    let call = || Call::new(Alltoall, input, output, [Equal(count); 2], element);
    unsafe { make(comm, request, call) }
}

/// The same, with a count for each block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_alltoallv(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    input_counts: *const i64,
    input_displacements: *const i64,
    output_counts: *const i64,
    output_displacements: *const i64,
    element: TypeCode,
    request: Option<&mut *mut Request>,
) -> Status {
    let sides =
        [Listed(input_counts, input_displacements), Listed(output_counts, output_displacements)];
    let call = || Call::new(Alltoallv, input, output, sides, element);
    unsafe { make(comm, request, call) }
}

/// Each rank gets its block, of `count`, of what an allreduce would give.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_reduce_scatter_block(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    op: OpCode,
    request: Option<&mut *mut Request>,
) -> Status {
    let call =
        || Call::new(ReduceScatterBlock, input, output, [Equal(count); 2], element).with_op(op);
    unsafe { make(comm, request, call) }
}

/// The same, with a count for each rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_reduce_scatter(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    counts: *const i64,
    displacements: *const i64,
    element: TypeCode,
    op: OpCode,
    request: Option<&mut *mut Request>,
) -> Status {
    let sides = [Listed(counts, displacements); 2];
    let call = || Call::new(ReduceScatter, input, output, sides, element).with_op(op);
    unsafe { make(comm, request, call) }
}

/// Each rank gets a block of `count` from each of its sources.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_neighbor_allgather(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    graph: Option<&Neighbours>,
    request: Option<&mut *mut Request>,
) -> Status {
    let call = || Call::new(NeighborAllgather, input, output, [Equal(count); 2], element).on(graph);
    unsafe { make(comm, request, call) }
}

/// The same, with a count for each source.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_neighbor_allgatherv(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    counts: *const i64,
    displacements: *const i64,
    element: TypeCode,
    graph: Option<&Neighbours>,
    request: Option<&mut *mut Request>,
) -> Status {
    let sides = [Equal(count), Listed(counts, displacements)];
    let call = || Call::new(NeighborAllgather, input, output, sides, element).on(graph);
    unsafe { make(comm, request, call) }
}

/// Each rank gives a block to each destination, and gets one from each source.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_neighbor_alltoall(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    count: i64,
    element: TypeCode,
    graph: Option<&Neighbours>,
    request: Option<&mut *mut Request>,
) -> Status {
    let call = || Call::new(NeighborAlltoall, input, output, [Equal(count); 2], element).on(graph);
    unsafe { make(comm, request, call) }
}

/// The same, with a count for each block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_neighbor_alltoallv(
    comm: Option<&mut Comm>,
    input: *const c_void,
    output: *mut c_void,
    input_counts: *const i64,
    input_displacements: *const i64,
    output_counts: *const i64,
    output_displacements: *const i64,
    element: TypeCode,
    graph: Option<&Neighbours>,
    request: Option<&mut *mut Request>,
) -> Status {
    let sides =
        [Listed(input_counts, input_displacements), Listed(output_counts, output_displacements)];
    let call = || Call::new(NeighborAlltoall, input, output, sides, element).on(graph);
    unsafe { make(comm, request, call) }
}
