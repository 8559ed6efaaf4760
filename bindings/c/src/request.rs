//! Calls that have been started.

use crate::communicator::{Comm, usable};
use crate::status::{Status, given, guard, unforked};
use raben::call::Call;
use raben::transport::Process;
use raben::{Communicator, Error};

/// A call that has been started. Each must be given to raben_wait once.
pub struct Request(Box<dyn Pending>, Process);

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

/// How every call that may be started begins. Its request is null unless it has been.
#[inline(always)]
pub fn enter(
    comm: Option<&mut Comm>,
    mut request: Option<&mut *mut Request>,
    body: impl FnOnce(&mut Comm, Option<&mut *mut Request>) -> Result<(), Error>,
) -> Status {
    request.iter_mut().for_each(|request| **request = std::ptr::null_mut());
    guard(|| body(usable(comm)?, request))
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
pub fn make_and_then<C: Call + 'static>(
    world: &mut Communicator,
    call: C,
    request: Option<&mut *mut Request>,
    then: impl FnOnce(C::Buffers) + 'static,
) -> Result<(), Error> {
    let Some(request) = request else { return world.run(call).map(then) };
    let pending = Box::new((world.start(call), then));
    *request = Box::into_raw(Box::new(Request(pending, Process::current())));
    Ok(())
}

/// Advances the call a little, and says whether raben_wait would return at once.
#[unsafe(no_mangle)]
pub extern "C" fn raben_test(request: Option<&mut Request>, done: Option<&mut bool>) -> Status {
    guard(|| {
        let done = given(done, "done")?;
        *done = request.is_none_or(|it| !it.1.is_current() || it.0.test());
        Ok(())
    })
}

/// Waits for the call, and frees the request, even on failure. A null request is done already.
#[unsafe(no_mangle)]
pub extern "C" fn raben_wait(request: Option<Box<Request>>) -> Status {
    guard(|| match request.map(|request| (unforked(request.1), request)) {
        Some((Ok(()), request)) => request.0.wait(),
        Some((Err(refusal), request)) => {
            // Dropping it could take a lock that one of the parent's threads held.
            std::mem::forget(request);
            Err(refusal.into())
        }
        None => Ok(()),
    })
}
