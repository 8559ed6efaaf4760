//! Messages between two ranks.

use crate::communicator::Comm;
use crate::memory::Memory;
use crate::request::{Request, enter, make, make_and_then};
use crate::status::{Problem, Status, natural};
use raben::call::{Call, Receive, Received, Send, SendReceive};
use raben::{Communicator, Error};
use std::ffi::{c_int, c_void};

/// Sends so many bytes to a rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_send(
    comm: Option<&mut Comm>,
    input: *const c_void,
    len: i64,
    to: c_int,
    tag: u32,
    request: Option<&mut *mut Request>,
) -> Status {
    enter(comm, request, |Comm { world, on_cuda, .. }, request| {
        let (input, to) = (message(input, len, "input")?, natural(to, "peer")?);
        match *on_cuda {
            None => make(world, Send::new(unsafe { input.bytes() }, to, tag), request),
            cuda => make(world, Send::new(unsafe { input.input(cuda) }, to, tag), request),
        }
    })
}

/// Takes the earliest message from a rank that has this tag, of up to `room` bytes. Once the call
/// has returned, or else raben_wait has, `len` has its length, unless that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_receive(
    comm: Option<&mut Comm>,
    output: *mut c_void,
    room: i64,
    from: c_int,
    tag: u32,
    len: *mut i64,
    request: Option<&mut *mut Request>,
) -> Status {
    enter(comm, request, |Comm { world, on_cuda, .. }, request| {
        let (output, from) = (message(output, room, "output")?, natural(from, "peer")?);
        unsafe {
            match *on_cuda {
                None => take(world, Receive::new(output.bytes_mut(), from, tag), len, request),
                cuda => take(world, Receive::new(output.output(cuda), from, tag), len, request),
            }
        }
    })
}

/// A raben_send and a raben_receive at the same time. The buffers must not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_sendrecv(
    comm: Option<&mut Comm>,
    input: *const c_void,
    sent: i64,
    to: c_int,
    output: *mut c_void,
    room: i64,
    from: c_int,
    tag: u32,
    len: *mut i64,
    request: Option<&mut *mut Request>,
) -> Status {
    enter(comm, request, |Comm { world, on_cuda, .. }, request| {
        let (input, to) = (message(input, sent, "input")?, natural(to, "peer")?);
        let (output, from) = (message(output, room, "output")?, natural(from, "peer")?);
        input.keep_apart(output)?;
        match *on_cuda {
            None => unsafe {
                let call = SendReceive::new(input.bytes(), to, output.bytes_mut(), from, tag);
                take(world, call, len, request)
            },
            cuda => unsafe {
                let call = SendReceive::new(input.input(cuda), to, output.output(cuda), from, tag);
                take(world, call, len, request)
            },
        }
    })
}

#[inline(always)]
fn message(start: *const c_void, len: i64, name: &str) -> Result<Memory, Problem> {
    Memory::new(start, natural(len, "length")?, name)
}

#[inline(always)]
unsafe fn take<B>(
    world: &mut Communicator,
    call: impl Call<Buffers = Received<B>> + 'static,
    len: *mut i64,
    request: Option<&mut *mut Request>,
) -> Result<(), Error> {
    make_and_then(world, call, request, move |received| {
        unsafe { len.as_mut() }.into_iter().for_each(|len| *len = received.len as i64);
    })
}
