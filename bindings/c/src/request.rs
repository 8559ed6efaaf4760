//! Calls that have been started, and messages between two ranks.

use crate::communicator::Comm;
use crate::memory::Memory;
use crate::status::{Status, given, guard, natural};
use raben::call::{Call, Receive, Send};
use raben::{Communicator, Error};
use std::ffi::{c_int, c_void};

/// A call that has been started. Each must be given to raben_wait once.
pub struct Request(Box<dyn Pending>);

trait Pending {
    fn test(&mut self) -> bool;

    fn wait(self: Box<Self>) -> Result<(), Error>;
}

/// With what to do once it has ended well.
impl<C: Call, Then: FnOnce(C::Buffers)> Pending for (raben::Request<C>, Then) {
    fn test(&mut self) -> bool {
        self.0.test()
    }

    fn wait(self: Box<Self>) -> Result<(), Error> {
        self.0.wait().map(self.1)
    }
}

#[inline(always)]
pub fn make<C: Call + 'static>(
    world: &mut Communicator,
    call: C,
    request: Option<&mut *mut Request>,
) -> Result<(), Error> {
    make_and_then(world, call, request, drop)
}

#[inline(always)]
fn make_and_then<C: Call + 'static>(
    world: &mut Communicator,
    call: C,
    request: Option<&mut *mut Request>,
    then: impl FnOnce(C::Buffers) + 'static,
) -> Result<(), Error> {
    let Some(request) = request else { return world.run(call).map(then) };
    *request = Box::into_raw(Box::new(Request(Box::new((world.start(call), then)))));
    Ok(())
}

/// Advances the call a little, and says whether raben_wait would return at once.
#[unsafe(no_mangle)]
pub extern "C" fn raben_test(request: Option<&mut Request>, done: Option<&mut bool>) -> Status {
    guard(|| {
        let done = given(done, "done")?;
        *done = request.is_none_or(|request| request.0.test());
        Ok(())
    })
}

/// Waits for the call, and frees the request, even on failure. A null request is done already.
#[unsafe(no_mangle)]
pub extern "C" fn raben_wait(request: Option<Box<Request>>) -> Status {
    guard(|| request.map_or(Ok(()), |request| request.0.wait()))
}

/// Sends so many bytes to a rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_send(
    comm: Option<&mut Comm>,
    input: *const c_void,
    len: i64,
    to: c_int,
    tag: u32,
    mut request: Option<&mut *mut Request>,
) -> Status {
    request.iter_mut().for_each(|request| **request = std::ptr::null_mut());
    guard(|| {
        let Comm(world, on_cuda, _) = given(comm, "comm")?;
        let input =
            unsafe { Memory::new(input, natural(len, "length")?, "input")?.input(*on_cuda) };
        make(world, Send::new(input, natural(to, "peer")?, tag), request)
    })
}

/// Takes the earliest message from a rank that has this tag, of up to `room` bytes. Once the call
/// has ended, `len` has its length, unless that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn raben_receive(
    comm: Option<&mut Comm>,
    output: *mut c_void,
    room: i64,
    from: c_int,
    tag: u32,
    len: *mut i64,
    mut request: Option<&mut *mut Request>,
) -> Status {
    request.iter_mut().for_each(|request| **request = std::ptr::null_mut());
    guard(|| {
        let Comm(world, on_cuda, _) = given(comm, "comm")?;
        let output = Memory::new(output, natural(room, "length")?, "output")?;
        let call = Receive::new(unsafe { output.output(*on_cuda) }, natural(from, "peer")?, tag);
        make_and_then(world, call, request, move |received| {
            unsafe { len.as_mut() }.into_iter().for_each(|len| *len = received.len as i64);
        })
    })
}
