//! Every form that a call can be made in, and a buffer that shows stray writes.

use raben::call::Call;
use raben::{Buffer, BufferMut, Communicator, Element, Error};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Blocking,
    Started,
    Scoped,
    Planned,
    Awaited,
}

impl Form {
    pub const ALL: [Self; 5] =
        [Self::Blocking, Self::Started, Self::Scoped, Self::Planned, Self::Awaited];

    pub fn run<C: Call + 'static>(
        self,
        world: &mut Communicator,
        call: C,
    ) -> Result<C::Buffers, Error> {
        match self {
            Self::Blocking => world.run(call),
            Self::Started => world.start(call).wait(),
            Self::Scoped => world.scope(|scope| scope.start(call).wait()),
            Self::Awaited => block_on(world.start(call)),
            Self::Planned => {
                let mut plan = world.plan(call)?;
                plan.start().and_then(|()| plan.wait())?;
                plan.into_buffers()
            }
        }
    }
}

/// The smallest executor that there is.
pub fn block_on<F: Future + Send>(future: F) -> F::Output {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let (mut future, waker) =
        (std::pin::pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// Elements with a guard on each side.
pub struct Guarded<T> {
    all: Vec<T>,
    guard: T,
}

impl<T: Element> Guarded<T> {
    pub fn new(elements: &[T]) -> Self {
        let guard = elements.last().copied().unwrap_or(T::zeroed());
        Self { all: [&[guard], elements, &[guard]].concat(), guard }
    }

    pub fn into_inner(mut self) -> Vec<T> {
        let guards = [self.all.remove(0), self.all.pop().unwrap()];
        assert!(super::bytes(&guards) == super::bytes(&[self.guard; 2]), "a guard was written");
        self.all
    }
}

impl<T: Element> Buffer for Guarded<T> {
    type Element = T;

    fn element_count(&self) -> usize {
        self.all.len() - 2
    }

    fn contiguous(&self) -> Option<&[T]> {
        Some(&self.all[1..=self.element_count()])
    }
}

impl<T: Element> BufferMut for Guarded<T> {
    fn contiguous_mut(&mut self) -> Option<&mut [T]> {
        let count = self.element_count();
        Some(&mut self.all[1..=count])
    }
}
