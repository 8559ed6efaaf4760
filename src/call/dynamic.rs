//! Any collective on any elements, chosen at run time.

use super::Call;
use super::exchange::Exchange;
use super::vectors::Vectors;
use crate::buffer::{Sink, Source};
use crate::engine::{Data, Operation, Place};
use crate::op::Reduction;
use crate::signature::{Purpose, Signature};
use crate::{Buffers, Counts, Error, Graph};
use raben_algorithms::{Collective, Unit};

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
pub struct Dynamic<B: Buffers<Element = u8>>(Shape<Grouped<B>>);

enum Shape<B: Buffers> {
    Vectors(Vectors<B, Reduction>),
    Blocks(Exchange<B, Reduction>),
}

/// Bytes that count as elements of some size.
struct Grouped<B>(B, usize);

macro_rules! either {
    ($shape:expr, $call:ident => $action:expr) => {
        match $shape {
            Shape::Vectors($call) => $action,
            Shape::Blocks($call) => $action,
        }
    };
}

impl<B: Buffers<Element = u8>> Dynamic<B> {
    /// `buffers` is one to use in place, or an `(input, output)` pair. The root is rank 0.
    #[inline]
    pub fn new(collective: Collective, buffers: B, reduction: Reduction) -> Self {
        let buffers = Grouped(buffers, reduction.element_size());
        Self(match collective.unit() {
            Unit::Element => Shape::Vectors(Vectors::new(collective, 0, buffers, reduction)),
            _ => Shape::Blocks(Exchange::new(collective, 0, buffers, reduction)),
        })
    }

    /// With this root, if the collective has one.
    #[inline]
    #[must_use]
    pub fn with_root(mut self, root: usize) -> Self {
        either!(&mut self.0, call => call.parts.root = if call.parts.collective.is_rooted() { root } else { 0 });
        self
    }

    /// With these blocks in the input and in the output, where the collective's blocks may differ.
    #[must_use]
    pub fn with_counts(self, input: Option<Counts>, output: Option<Counts>) -> Self {
        Self(match self.0 {
            Shape::Blocks(call) if call.parts.collective.unit() != Unit::EqualBlock => {
                let collective = call.parts.collective;
                Shape::Blocks(call.counted(collective, [input, output]))
            }
            other => other,
        })
    }

    /// Along the edges of `graph`, if the collective runs on one.
    #[must_use]
    pub fn on(self, graph: &Graph) -> Self {
        Self(match self.0 {
            Shape::Blocks(call) if call.parts.collective.has_neighbours() => {
                Shape::Blocks(call.on(graph))
            }
            other => other,
        })
    }
}

impl<B: Buffers<Element = u8>> Operation for Dynamic<B> {
    #[inline]
    fn signature(&self, place: Place) -> Option<Result<Signature, Error>> {
        Some(match &self.0 {
            Shape::Vectors(call) if call.parts.collective == Collective::Barrier => {
                Ok(Signature { algorithm: place.algorithm, ..Signature::bare(Purpose::Itself) })
            }
            Shape::Blocks(call)
                if call.parts.collective.has_neighbours() && (B::IN_PLACE || !call.has_graph()) =>
            {
                Err(Error::argument(
                    "a neighbourhood collective takes an input, an output and a graph",
                ))
            }
            shape => either!(shape, call => call.signature(place)),
        })
    }

    #[inline]
    fn bytes(&self) -> usize {
        either!(&self.0, call => call.parts.buffers.0.bytes())
    }

    #[inline]
    fn data(&mut self, place: Place) -> Data<'_> {
        either!(&mut self.0, call => call.data(place))
    }
}

impl<B: Buffers<Element = u8>> Call for Dynamic<B> {
    type Buffers = B;

    fn buffers(&mut self) -> &mut B {
        either!(&mut self.0, call => &mut call.parts.buffers.0)
    }

    #[inline]
    fn into_buffers(self) -> B {
        either!(self.0, call => call.parts.buffers.0)
    }
}

impl<B: Buffers<Element = u8>> Buffers for Grouped<B> {
    type Element = u8;

    const IN_PLACE: bool = B::IN_PLACE;

    #[inline]
    fn lengths(&self) -> Result<[usize; 2], Error> {
        let (size, [input, output]) = (self.1, self.0.lengths()?);
        if size.is_power_of_two() && (input | output) & (size - 1) == 0 {
            return Ok([input, output].map(|bytes| bytes >> size.ilog2()));
        }
        match [input, output].into_iter().find(|bytes| !bytes.is_multiple_of(size)) {
            None if size > 0 => Ok([input / size, output / size]),
            odd => Err(Error::argument(format!(
                "{} bytes are not a number of {size}-byte elements",
                odd.unwrap_or(0)
            ))),
        }
    }

    #[inline]
    fn open(&mut self, reads: bool, writes: bool) -> (Source<'_>, Sink<'_>) {
        self.0.open(reads, writes)
    }
}
