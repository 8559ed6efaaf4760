//! Blocking calls.

#![allow(unsafe_code)]

use super::Request;
use super::scope::{lend, without_unwinding};
use crate::Error;
use crate::call::Call;
use crate::engine::{Channel, Form, Place};
use std::mem::ManuallyDrop;
use std::sync::Arc;

/// A collective goes straight to the engine, on this thread.
#[inline(always)]
pub(crate) fn run<C: Call>(
    channel: &Arc<Channel>,
    place: Place,
    call: C,
    form: Form,
) -> Result<C::Buffers, Error> {
    if const { C::IS_TRANSFER } {
        return run_transfer(channel, place, call, form);
    }
    let mut held = Held(ManuallyDrop::new(Some(call)));
    let call = held.0.as_mut().expect("the call is held");
    match call.signature(place).expect("a collective has a signature") {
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

/// A transfer has to queue with those that were started.
fn run_transfer<C: Call>(
    channel: &Arc<Channel>,
    place: Place,
    call: C,
    form: Form,
) -> Result<C::Buffers, Error> {
    without_unwinding(|| {
        // SAFETY: this ends only once the job has finished, and the call has been taken from it.
        Request::start_as(channel, place, call, form, |task| unsafe { lend(task) }).finish()
    })
    .map_err(Error::from)
}
