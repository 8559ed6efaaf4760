//! Blocking calls.

#![allow(unsafe_code)]

use super::Request;
use super::scope::{lend, without_unwinding};
use super::task::{Slot, Task};
use crate::Error;
use crate::call::Call;
use crate::engine::{Channel, Form, Place, Posting, Submission};
use crate::progress::Look;
use std::mem::ManuallyDrop;
use std::sync::Arc;

/// A collective goes straight to the engine, on this thread.
#[inline(always)]
pub(crate) fn run<C: Call>(
    channel: &Arc<Channel>,
    place: Place,
    mut call: C,
    form: Form,
) -> Result<C::Buffers, Error> {
    if const { C::IS_TRANSFER } {
        return match form {
            Form::Blocking => match channel.try_transfer(&mut call, Look::Quick) {
                None => Ok(call.into_buffers()),
                Some(posting) => queue_transfer(posting, call),
            },
            _ => start_and_finish(channel, place, call),
        };
    }
    let mut held = Held(ManuallyDrop::new(Some(call)));
    let call = held.0.as_mut().expect("the call is held");
    match call.signature(place) {
        Ok(signature) => channel.run(&signature, &mut call.data(place))?,
        Err(refusal) => return Err(channel.refuse(refusal)),
    }
    Ok(held.0.take().expect("the call is still held").into_buffers())
}

/// Drops a call by value. Dropping it where it lies takes its address, if only while unwinding, and
/// then the compiler forgets all that it knows of the call: about 100 instructions' worth.
struct Held<C>(ManuallyDrop<Option<C>>);

impl<C> Drop for Held<C> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn dispose<C>(_: C) {}
        if let Some(call) = self.0.take() {
            dispose(call);
        }
    }
}

#[inline(never)]
fn queue_transfer<C: Call>(posting: Posting, call: C) -> Result<C::Buffers, Error> {
    let (bytes, task) = (call.bytes(), Arc::new(Task::new(Some(call))));
    // SAFETY: this ends only once the job has finished, and the call has been taken from it.
    let job = unsafe { lend(Arc::clone(&task) as _) };
    let transfer = Submission { job, bytes, form: Form::Blocking };
    without_unwinding(|| posting.see_through(transfer, || task.completion.is_done()));
    let Slot { call, failure, .. } = &mut *task.slot();
    let buffers = call.take().map(C::into_buffers).ok_or(Error::Claimed);
    failure.take().map_or(buffers, |failure| Err(*failure))
}

/// Other threads may need the desk meanwhile.
fn start_and_finish<C: Call>(
    channel: &Arc<Channel>,
    place: Place,
    call: C,
) -> Result<C::Buffers, Error> {
    // SAFETY: as above.
    let start = || Request::start_as(channel, place, call, Form::Started, |it| unsafe { lend(it) });
    without_unwinding(|| start().finish()).map_err(Error::from)
}
