//! The blocking API.

use crate::buffer::{Sink, Source};
use crate::engine::{Data, Engine};
use crate::kernel::Typed;
use crate::op::{BitOr, Operator};
use crate::signature::{AlgorithmId, Kind, ReductionId, Signature};
use crate::{Element, Error, Settings, settings};
use raben_transport::rendezvous::launcher::Client;
use std::fmt;

/// One rank's handle on a group of ranks.
///
/// Every rank must make the same collective calls, in the same order, with the same element type,
/// length, operator and root. Where they do not, the call returns [`Error::Disagreement`]. A rank
/// that only sends in that call may learn of it in a later one, or from [`close`](Self::close).
///
/// A call that fails after it has begun may leave partial results in its output.
pub struct Communicator {
    engine: Engine,
    algorithm: Option<AlgorithmId>,
    launcher: Option<Client>,
}

impl Communicator {
    /// Joins the job that `raben run` started. A process that runs alone is a world of one.
    pub fn from_env() -> Result<Self, Error> {
        Settings::from_env()?.world()
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.engine.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.engine.size
    }

    /// Replaces `values`, on every rank, by the element-wise reduction of all ranks' values.
    #[inline]
    pub fn allreduce<T: Element>(
        &mut self,
        values: &mut [T],
        operator: impl Operator<T>,
    ) -> Result<(), Error> {
        self.run(Kind::Allreduce, 0, None, Some(values), operator)
    }

    /// Writes the element-wise reduction of all ranks' inputs to `output`, on every rank.
    #[inline]
    pub fn allreduce_into<T: Element>(
        &mut self,
        input: &[T],
        output: &mut [T],
        operator: impl Operator<T>,
    ) -> Result<(), Error> {
        self.run(Kind::Allreduce, 0, Some(input), Some(output), operator)
    }

    /// Replaces the root's `values` by the element-wise reduction of all ranks' values. The other
    /// ranks' values stay as they were.
    #[inline]
    pub fn reduce<T: Element>(
        &mut self,
        values: &mut [T],
        operator: impl Operator<T>,
        root: usize,
    ) -> Result<(), Error> {
        if root == self.rank() {
            self.run(Kind::Reduce, root, None, Some(values), operator)
        } else {
            self.run(Kind::Reduce, root, Some(values), None, operator)
        }
    }

    /// Writes the element-wise reduction of all ranks' inputs to the root's `output`. On the other
    /// ranks `output` is ignored, and may be empty.
    #[inline]
    pub fn reduce_into<T: Element>(
        &mut self,
        input: &[T],
        output: &mut [T],
        operator: impl Operator<T>,
        root: usize,
    ) -> Result<(), Error> {
        let output = (root == self.rank()).then_some(output);
        self.run(Kind::Reduce, root, Some(input), output, operator)
    }

    /// Returns once every rank has called it.
    pub fn barrier(&mut self) -> Result<(), Error> {
        self.run::<u8, _>(Kind::Barrier, 0, None, None, BitOr)
    }

    /// Ends the communicator on all ranks together, and reports any disagreement that no call has.
    ///
    /// Dropping a communicator is fine too, and does not wait for the other ranks.
    pub fn close(mut self) -> Result<(), Error> {
        self.run::<u8, _>(Kind::Close, 0, None, None, BitOr)?;
        // All earlier messages have been sent by now. The second round shares what this finds.
        self.engine.look_for_strays();
        self.run::<u8, _>(Kind::Close, 0, None, None, BitOr)
    }

    /// Forces an algorithm on later calls of the collectives that have one of this name, or none
    /// with `auto`. All ranks must do the same.
    pub fn force_algorithm(&mut self, name: &str) -> Result<(), Error> {
        self.algorithm = settings::algorithm(name)?;
        Ok(())
    }

    pub(crate) fn new(engine: Engine, algorithm: Option<AlgorithmId>) -> Self {
        Self { engine, algorithm, launcher: None }
    }

    pub(crate) fn reporting_to(self, launcher: Client) -> Self {
        Self { launcher: Some(launcher), ..self }
    }

    #[inline]
    fn run<T: Element, O: Operator<T>>(
        &mut self,
        kind: Kind,
        root: usize,
        input: Option<&[T]>,
        output: Option<&mut [T]>,
        operator: O,
    ) -> Result<(), Error> {
        let lengths = (input.map(<[T]>::len), output.as_deref().map(<[T]>::len));
        let (len, reduction) = (lengths.0.or(lengths.1).unwrap_or(0), ReductionId::of::<T, O>());
        let signature = Signature { kind, len, root, reduction, algorithm: self.algorithm };
        let outcome = match lengths {
            _ if root >= self.size() => {
                Err(self.engine.refuse(signature, Error::InvalidRoot { root, size: self.size() }))
            }
            (Some(input), Some(output)) if input != output => {
                Err(self.engine.refuse(signature, Error::LengthMismatch { input, output }))
            }
            _ => {
                let (mut output, kernel) = (output.unwrap_or_default(), &Typed::new(operator));
                let input = input.map_or(Source::InPlace, Source::of);
                self.engine
                    .run(&signature, &mut Data { input, output: Sink::of(&mut output), kernel })
            }
        };
        outcome.map_err(|error| self.blame(error))
    }

    #[cold]
    fn blame(&mut self, error: Error) -> Error {
        if let Error::RankLost { rank, .. } = error
            && let Some(launcher) = self.launcher.take()
        {
            launcher.blame(rank);
        }
        error
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish()
    }
}
