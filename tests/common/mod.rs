//! What the integration tests share: every way to run a reduction, and a reference for it.

#![allow(dead_code, unused_imports, reason = "each test program uses a part")]

pub mod case;
#[cfg(feature = "cli")]
pub mod job;
pub mod sim;
pub mod usage;

mod form;
mod sealed;
mod serial;

pub use form::{Form, Guarded, block_on};
pub use sealed::Sealed;
pub use serial::{bytes, reference, reference_of, scramble};

use raben::algorithms::{Algorithm, Collective};
use raben::call::{Allreduce, Reduce};
use raben::op::Operator;
use raben::{Communicator, Element, Error, Settings, TransportChoice};
use std::sync::mpsc;
use std::time::Duration;

pub const TRANSPORTS: [TransportChoice; 2] = [TransportChoice::Shm, TransportChoice::Tcp];

/// Ends the test program if it is still alive after two minutes.
pub struct Deadline(mpsc::Sender<()>);

impl Deadline {
    pub fn start() -> Self {
        let (alive, dropped) = mpsc::channel();
        let test = std::thread::current().name().map(String::from);
        std::thread::spawn(move || {
            if dropped.recv_timeout(Duration::from_secs(120))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                let _ = std::io::Write::write_all(
                    &mut std::io::stderr(),
                    format!("{test:?} hangs\n").as_bytes(),
                );
                std::process::exit(1);
            }
        });
        Self(alive)
    }
}

pub fn on<R: Send>(
    transport: TransportChoice,
    ranks: usize,
    rank: impl Fn(Communicator) -> Result<R, Error> + Sync,
) -> Result<Vec<R>, Error> {
    let _deadline = Deadline::start();
    Settings::default().transport(transport).threads(ranks, rank)
}

/// Runs `rank` on each transport in turn.
pub fn on_both(ranks: usize, rank: impl Fn(&mut Communicator) + Sync) {
    on_each_transport(ranks, &rank);
}

fn on_each_transport(ranks: usize, rank: &(dyn Fn(&mut Communicator) + Sync)) {
    for transport in TRANSPORTS {
        let outcome = on(transport, ranks, |mut world| {
            rank(&mut world);
            world.close()
        });
        assert_eq!(outcome.err(), None, "on {ranks} ranks over {transport}");
    }
}

/// Each rank's first error, from `calls` or else from closing.
pub fn errors(
    ranks: usize,
    calls: impl Fn(&mut Communicator) -> Result<(), Error> + Sync,
) -> Vec<String> {
    let rank =
        |mut world| Ok(calls(&mut world).and_then(|()| world.close()).unwrap_err().to_string());
    TRANSPORTS.into_iter().flat_map(|transport| on(transport, ranks, rank).unwrap()).collect()
}

/// Runs `rank` on both transports, with the progress thread and without.
pub fn everywhere(ranks: usize, rank: impl Fn(Communicator) -> Result<(), Error> + Sync) {
    for (transport, thread) in TRANSPORTS.into_iter().flat_map(|t| [(t, true), (t, false)]) {
        let (_deadline, settings) = (Deadline::start(), Settings::default().transport(transport));
        let outcome = settings.progress_thread(thread).threads(ranks, &rank);
        assert_eq!(outcome.err(), None, "over {transport}, with the thread: {thread}");
    }
}

/// One way to ask for a reduction.
#[derive(Clone, Copy, Debug)]
pub struct Way {
    pub algorithm: &'static str,
    /// `None` for an allreduce.
    pub root: Option<usize>,
    pub in_place: bool,
    pub form: Form,
}

impl Way {
    /// Every algorithm and root, in place and not. The call forms take turns.
    pub fn all(ranks: usize) -> Vec<Self> {
        let roots = std::iter::once(None).chain((0..ranks).map(Some));
        let for_root = |root: Option<usize>| {
            let collective =
                if root.is_some() { Collective::Reduce } else { Collective::Allreduce };
            let names = Algorithm::of(collective).map(|algorithm| algorithm.name).chain(["auto"]);
            names.flat_map(move |algorithm| {
                [false, true].map(|in_place| (algorithm, root, in_place))
            })
        };
        let forms = Form::ALL.into_iter().cycle().skip(ranks);
        let way = |((algorithm, root, in_place), form)| Self { algorithm, root, in_place, form };
        roots.flat_map(for_root).zip(forms).map(way).collect()
    }

    /// All but the ring, which does not follow the reduction tree.
    pub fn in_tree_order(ranks: usize) -> Vec<Self> {
        Self::all(ranks).into_iter().filter(|way| way.algorithm != "ring").collect()
    }

    /// Checks that the result is `expected`, bit for bit, and that nothing else is written.
    pub fn check<T: Element>(
        self,
        world: &mut Communicator,
        input: &[T],
        operator: impl Operator<T> + 'static,
        expected: &[T],
    ) {
        self.compare(self.run::<true, T>(world, input, operator), expected);
    }

    /// For tests of many types and operators, which would take long to compile in every form.
    pub fn check_blocking<T: Element>(
        self,
        world: &mut Communicator,
        input: &[T],
        operator: impl Operator<T> + 'static,
        expected: &[T],
    ) {
        self.compare(self.run::<false, T>(world, input, operator), expected);
    }

    /// The result, on a rank that gets one.
    pub fn run<const IN_FORM: bool, T: Element>(
        self,
        world: &mut Communicator,
        input: &[T],
        operator: impl Operator<T> + 'static,
    ) -> Option<Vec<T>> {
        // Out of place, the output starts as a wrong answer.
        let before = if self.in_place { input.to_vec() } else { vec![T::zeroed(); input.len()] };
        let (own, output) = (input.to_vec(), Guarded::new(&before));
        macro_rules! make {
            ($call:expr) => {
                if IN_FORM { self.form.run(world, $call) } else { world.run($call) }
            };
        }

        world.force_algorithm(self.algorithm).unwrap();
        let output = match (self.root, self.in_place) {
            (None, true) => make!(Allreduce::in_place(output, operator)),
            (None, false) => make!(Allreduce::new(own, output, operator)).map(|both| both.1),
            (Some(root), true) => make!(Reduce::in_place(output, operator, root)),
            (Some(root), false) => {
                make!(Reduce::new(own, output, operator, root)).map(|both| both.1)
            }
        };
        let output = output.unwrap_or_else(|error| panic!("{self:?}: {error}")).into_inner();
        world.force_algorithm("auto").unwrap();

        let gets_result = self.root.is_none_or(|root| root == world.rank());
        assert!(gets_result || bytes(&output) == bytes(&before), "{self:?} wrote off the root");
        gets_result.then_some(output)
    }

    fn compare<T: Element>(self, result: Option<Vec<T>>, expected: &[T]) {
        let is_right = result.is_none_or(|result| bytes(&result) == bytes(expected));
        assert!(is_right, "{self:?} is wrong at {} elements", expected.len());
    }
}
