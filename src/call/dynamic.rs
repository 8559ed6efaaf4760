//! Any collective on any elements, chosen at run time.

use super::exchange::Exchange;
use super::{Barrier, Call};
use crate::buffer::{Sink, Source};
use crate::engine::{Data, Operation, Place};
use crate::op::{Chosen, Reduction};
use crate::signature::Signature;
use crate::{Buffers, Counts, Error, Graph};
use raben_algorithms::{Collective, Unit};
use std::borrow::Borrow;

/// Any collective, on buffers of bytes that hold the elements of a [`Reduction`]. It is for
/// bindings and tools. Counts are in elements, as ever.
///
/// ```
/// use raben::algorithms::Collective;
/// use raben::call::Dynamic;
/// use raben::op::{BuiltIn, Reduction, Type};
///
/// raben::threads(2, |mut world| {
///     let sum = Reduction::new(Type::U16, BuiltIn::Sum)?;
///     let bytes = world.run(Dynamic::new(Collective::Allreduce, 300_u16.to_ne_bytes(), sum))?;
///     assert_eq!(u16::from_ne_bytes(bytes), 600);
///     Ok(())
/// })?;
/// # Ok::<(), raben::Error>(())
/// ```
pub struct Dynamic<B: Buffers<Element = u8>, R = Reduction>(Exchange<Grouped<B>, Chosen<R>>);

/// Bytes that count as elements of some size.
struct Grouped<B>(B, usize);

impl<B: Buffers<Element = u8>, R: Borrow<Reduction> + Send> Dynamic<B, R> {
    /// `buffers` is one to use in place, or an `(input, output)` pair. The root is rank 0. A blocking
    /// call is a little quicker with a reference to its reduction.
    #[inline(always)]
    pub fn new(collective: Collective, buffers: B, reduction: R) -> Self {
        let size = reduction.borrow().element_size();
        Self(Exchange::new(collective, 0, Grouped(buffers, size), Chosen(reduction)))
    }

    /// With this root, if the collective has one.
    #[inline(always)]
    #[must_use]
    pub fn with_root(mut self, root: usize) -> Self {
        self.0.parts.root = if self.0.parts.collective.is_rooted() { root } else { 0 };
        self
    }

    /// With these blocks in the input and in the output, where the collective's blocks may differ.
    #[inline(always)]
    #[must_use]
    pub fn with_counts(self, input: Option<Counts>, output: Option<Counts>) -> Self {
        let collective = self.0.parts.collective;
        match (collective.unit(), [input, output]) {
            (Unit::Element | Unit::EqualBlock, _) | (_, [None, None]) => self,
            (_, counts) => Self(self.0.counted(collective, counts)),
        }
    }

    /// Along the edges of `graph`, if there is one and the collective runs on one.
    #[inline(always)]
    #[must_use]
    pub fn on<'a>(self, graph: impl Into<Option<&'a Graph>>) -> Self {
        match graph.into() {
            Some(graph) if self.0.parts.collective.has_neighbours() => Self(self.0.on(graph)),
            _ => self,
        }
    }
}

impl<B: Buffers<Element = u8>, R: Borrow<Reduction> + Send> Operation for Dynamic<B, R> {
    #[inline(always)]
    fn signature(&self, place: Place) -> Result<Signature, Error> {
        let collective = self.0.parts.collective;
        match collective.unit() {
            _ if collective == Collective::Barrier => Barrier::new().signature(place),
            _ if collective.has_neighbours() && (B::IN_PLACE || !self.0.has_graph()) => Err(
                Error::argument("a neighbourhood collective takes an input, an output and a graph"),
            ),
            Unit::Element => self.0.parts.signature_of_vectors(place),
            _ => self.0.signature(place),
        }
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.0.parts.buffers.0.bytes()
    }

    #[inline(always)]
    fn data(&mut self, place: Place) -> Data<'_> {
        match self.0.parts.collective.unit() {
            Unit::Element => self.0.parts.data(self.0.parts.role(place), None),
            _ => self.0.data(place),
        }
    }
}

impl<B: Buffers<Element = u8>, R: Borrow<Reduction> + Send> Call for Dynamic<B, R> {
    type Buffers = B;

    fn buffers(&mut self) -> &mut B {
        &mut self.0.parts.buffers.0
    }

    #[inline(always)]
    fn into_buffers(self) -> B {
        self.0.into_buffers().0
    }
}

impl<B: Buffers<Element = u8>> Buffers for Grouped<B> {
    type Element = u8;

    const IN_PLACE: bool = B::IN_PLACE;

    #[inline(always)]
    fn lengths(&self) -> Result<[usize; 2], Error> {
        let (size, [input, output]) = (self.1, self.0.lengths()?);
        if size.is_power_of_two() && (input | output) & (size - 1) == 0 {
            return Ok([input >> size.ilog2(), output >> size.ilog2()]);
        }
        divided([input, output], size)
    }

    #[inline]
    fn open(&mut self, reads: bool, writes: bool) -> (Source<'_>, Sink<'_>) {
        self.0.open(reads, writes)
    }
}

fn divided([input, output]: [usize; 2], size: usize) -> Result<[usize; 2], Error> {
    match [input, output].into_iter().find(|bytes| !bytes.is_multiple_of(size)) {
        None if size > 0 => Ok([input / size, output / size]),
        odd => Err(Error::argument(format!(
            "{} bytes are not a number of {size}-byte elements",
            odd.unwrap_or(0)
        ))),
    }
}
