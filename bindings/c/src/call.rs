//! Checks a C caller's pointers and counts, and makes the call that they stand for.

use crate::communicator::{Comm, Neighbours};
use crate::listing::{Listing, array};
use crate::memory::Memory;
use crate::reduction::{OpCode, TypeCode, reduction};
use crate::request::{self, Request};
use crate::status::{Problem, Status, natural};
use raben::algorithms::Collective::{self, *};
use raben::call::Dynamic;
use raben::op::Reduction;
use raben::{Buffers, Communicator, Counts, Error};
use std::borrow::Borrow;
use std::ffi::{c_int, c_void};

pub struct Call<'a> {
    pub collective: Collective,
    pub input: *const c_void,
    pub output: *mut c_void,
    pub sides: [Side; 2],
    pub element: TypeCode,
    pub op: Option<OpCode>,
    pub root: c_int,
    pub graph: Option<&'a Neighbours>,
}

/// The blocks of the input or of the output.
#[derive(Clone, Copy)]
pub enum Side {
    Equal(i64),
    /// Counts and displacements. A side that has only the rank's own block takes its count.
    Listed(*const i64, *const i64),
}

struct Checked {
    /// There is none in place.
    input: Option<Memory>,
    output: Memory,
    reduction: Reduction,
    counts: [Option<Counts>; 2],
}

/// The call comes in a closure so that each function gets its own copy of this, fitted to it.
#[inline(always)]
pub unsafe fn make<'a>(
    comm: Option<&mut Comm>,
    request: Option<&mut *mut Request>,
    call: impl FnOnce() -> Call<'a>,
) -> Status {
    request::enter(comm, request, |comm, request| {
        let (Comm { world, on_cuda: None, listings, .. }, None) = (&mut *comm, &request) else {
            return unsafe { call().make_otherwise(comm, request) };
        };
        let call = call();
        let Checked { input, output, reduction, counts } =
            match unsafe { call.check(world, listings) } {
                Ok(checked) => checked,
                Err(problem) => return Err(world.refuse(problem.0)),
            };
        let output = unsafe { output.bytes_mut() };
        match input.map(|input| unsafe { input.bytes() }) {
            Some(input) => world.run(call.dynamic((input, output), &reduction, counts)).map(drop),
            None => world.run(call.dynamic(output, &reduction, counts)).map(drop),
        }
    })
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(
        collective: Collective,
        input: *const c_void,
        output: *mut c_void,
        sides: [Side; 2],
        element: TypeCode,
    ) -> Self {
        Self { collective, input, output, sides, element, op: None, root: 0, graph: None }
    }

    #[inline(always)]
    pub fn with_op(self, op: OpCode) -> Self {
        Self { op: Some(op), ..self }
    }

    #[inline(always)]
    pub fn with_root(self, root: c_int) -> Self {
        Self { root, ..self }
    }

    #[inline(always)]
    pub fn on(self, graph: Option<&'a Neighbours>) -> Self {
        Self { graph, ..self }
    }

    #[inline(always)]
    unsafe fn check(
        &self,
        world: &Communicator,
        listings: &mut [Listing; 2],
    ) -> Result<Checked, Problem> {
        let (reduction, mut counts) = (reduction(self.element, self.op)?, [None, None]);
        let (input, output) =
            unsafe { self.buffers(world, listings, reduction.element_size(), &mut counts) }?;
        Ok(Checked { input, output, reduction, counts })
    }

    /// All but a blocking call on host memory.
    #[inline(never)]
    unsafe fn make_otherwise(
        &self,
        Comm { world, on_cuda: cuda, listings, .. }: &mut Comm,
        request: Option<&mut *mut Request>,
    ) -> Result<(), Error> {
        let Checked { input, output, reduction, counts } =
            unsafe { self.check(world, listings) }.map_err(|problem| world.refuse(problem.0))?;
        let output = unsafe { output.output(*cuda) };
        match input.map(|input| unsafe { input.input(*cuda) }) {
            Some(input) => {
                request::make(world, self.dynamic((input, output), reduction, counts), request)
            }
            None => request::make(world, self.dynamic(output, reduction, counts), request),
        }
    }

    #[inline(always)]
    fn dynamic<B: Buffers<Element = u8>, R: Borrow<Reduction> + Send>(
        &self,
        buffers: B,
        reduction: R,
        [sent, taken]: [Option<Counts>; 2],
    ) -> Dynamic<B, R> {
        let call = Dynamic::new(self.collective, buffers, reduction).with_root(self.root as usize);
        call.with_counts(sent, taken).on(self.graph.map(|graph| &graph.0))
    }

    #[inline(always)]
    unsafe fn buffers(
        &self,
        world: &Communicator,
        listings: &mut [Listing; 2],
        size: usize,
        counts: &mut [Option<Counts>; 2],
    ) -> Result<(Option<Memory>, Memory), Problem> {
        let (rank, ranks, root) = (world.rank(), world.size(), natural(self.root, "root")?);
        let blocks = match (self.collective, self.graph) {
            _ if root >= ranks => return Err(Error::InvalidRoot { root, size: ranks }.into()),
            (NeighborAllgather, Some(graph)) => [1, graph.0.sources().len()],
            (_, Some(graph)) => [graph.0.destinations().len(), graph.0.sources().len()],
            (collective, None) => collective.blocks(rank, ranks, root),
        };
        let mut lengths = [0; 2];
        for side in 0..2 {
            let elements = match self.sides[side] {
                Side::Equal(count) => natural(count, "count")?.saturating_mul(blocks[side]),
                Side::Listed(..) if blocks[side] == 0 => 0,
                Side::Listed(each, _)
                    if (self.collective, side) == (Allgatherv, 0)
                        || (self.collective, side) == (ReduceScatter, 1) =>
                {
                    natural(unsafe { array(each, ranks, "count") }?[rank], "count")?
                }
                Side::Listed(each, starts) => {
                    let (listed, end) =
                        unsafe { listings[side].counts([each, starts], blocks[side]) }?;
                    counts[side] = Some(listed);
                    end
                }
            };
            lengths[side] = elements.saturating_mul(size);
        }

        let [read, written] = lengths;
        if self.input == self.output && !self.collective.has_neighbours() {
            return Ok((None, Memory::new(self.output, read.max(written), "buffer")?));
        }
        let input = Memory::new(self.input, read, "input")?;
        let output = Memory::new(self.output, written, "output")?;
        input.keep_apart(output).map(|()| (Some(input), output))
    }
}
