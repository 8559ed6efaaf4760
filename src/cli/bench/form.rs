//! Makes a call in any of its forms.

use super::memory::Vector;
use anyhow::Result;
use raben::call::{Call, Received};
use raben::{Communicator, Plan};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::mem::swap;
use tokio::runtime::{Builder, Runtime};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
pub enum Form {
    /// The call returns when it is done
    Blocking,
    /// Started, and waited for at once
    Started,
    /// Started in a scope, and waited for at once
    Scoped,
    /// A persistent plan
    Planned,
    /// Awaited on a single-threaded tokio runtime
    Awaited,
}

/// A call's buffers, which the bench's vectors are lent to for each call.
pub trait Holder<V> {
    fn swap(&mut self, vectors: &mut (V, V));
}

impl<V: Vector> Holder<V> for (V, V) {
    fn swap(&mut self, vectors: &mut (V, V)) {
        swap(self, vectors);
    }
}

impl<V: Vector> Holder<V> for Received<(V, V)> {
    fn swap(&mut self, vectors: &mut (V, V)) {
        swap(&mut self.buffers, vectors);
    }
}

/// For a call in place.
impl<V: Vector> Holder<V> for V {
    fn swap(&mut self, vectors: &mut (V, V)) {
        swap(self, &mut vectors.1);
    }
}

pub struct Caller<'a, C> {
    form: Form,
    make: &'a dyn Fn(usize) -> C,
    /// By root.
    plans: HashMap<usize, Plan<C>, foldhash::fast::RandomState>,
    runtime: Runtime,
}

impl<'a, C: Call + 'static> Caller<'a, C> {
    pub fn new(form: Form, make: &'a dyn Fn(usize) -> C) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { form, make, plans: HashMap::default(), runtime })
    }

    #[inline]
    pub fn call<V>(
        &mut self,
        world: &mut Communicator,
        root: usize,
        vectors: &mut (V, V),
    ) -> Result<()>
    where
        C::Buffers: Holder<V>,
    {
        let mut call = || {
            let mut call = (self.make)(root);
            call.buffers().swap(vectors);
            call
        };
        let mut buffers = match self.form {
            Form::Blocking => world.run(call())?,
            Form::Started => world.start(call()).wait()?,
            Form::Scoped => world.scope(|scope| scope.start(call()).wait())?,
            Form::Awaited => self.runtime.block_on(world.start(call()))?,
            Form::Planned => {
                let plan = match self.plans.entry(root) {
                    Entry::Vacant(entry) => entry.insert(world.plan(call())?),
                    Entry::Occupied(entry) => {
                        let plan = entry.into_mut();
                        plan.buffers()?.swap(vectors);
                        plan
                    }
                };
                plan.start().and_then(|()| plan.wait())?;
                plan.buffers()?.swap(vectors);
                return Ok(());
            }
        };
        buffers.swap(vectors);
        Ok(())
    }
}
