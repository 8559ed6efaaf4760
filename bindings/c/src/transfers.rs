//! Messages between two ranks.

use crate::communicator::{Comm, usable};
use crate::memory::Memory;
use crate::request::{Request, make, make_and_then};
use crate::status::{Status, guard, natural};
use raben::call::{Receive, Send};
use std::ffi::{c_int, c_void};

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
        let Comm { world, on_cuda, .. } = usable(comm)?;
        let input =
            unsafe { Memory::new(input, natural(len, "length")?, "input")?.input(*on_cuda) };
        make(world, Send::new(input, natural(to, "peer")?, tag), request)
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
    mut request: Option<&mut *mut Request>,
) -> Status {
    request.iter_mut().for_each(|request| **request = std::ptr::null_mut());
    guard(|| {
        let Comm { world, on_cuda, .. } = usable(comm)?;
        let output = Memory::new(output, natural(room, "length")?, "output")?;
        let call = Receive::new(unsafe { output.output(*on_cuda) }, natural(from, "peer")?, tag);
        make_and_then(world, call, request, move |received| {
            unsafe { len.as_mut() }.into_iter().for_each(|len| *len = received.len as i64);
        })
    })
}
