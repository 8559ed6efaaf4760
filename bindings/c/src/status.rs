//! Errors as codes, with the latest one's message.

use raben::Error;
use raben::transport::Process;
use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// RABEN_OK, or one of the codes after it.
pub type Status = c_int;

pub const RABEN_OK: Status = 0;
/// The call was refused, and has written nothing. A message that does not fit its receive stays for
/// another.
pub const RABEN_ERR_ARGUMENT: Status = 1;
pub const RABEN_ERR_UNSUPPORTED: Status = 2;
/// Ranks made different calls.
pub const RABEN_ERR_DISAGREEMENT: Status = 3;
pub const RABEN_ERR_RANK_LOST: Status = 4;
pub const RABEN_ERR_TIMED_OUT: Status = 5;
pub const RABEN_ERR_ABORTED: Status = 6;
/// Ranks could not meet, or bytes could not be moved.
pub const RABEN_ERR_TRANSPORT: Status = 7;
pub const RABEN_ERR_OTHER: Status = 8;
/// A buffer on a device could not be reached.
pub const RABEN_ERR_DEVICE: Status = 9;
/// All ranks wait for each other.
pub const RABEN_ERR_DEADLOCK: Status = 10;

/// What is wrong with an argument. It has one word, so that checks which pass stay in registers.
pub struct Problem(pub Box<Error>);

impl From<Error> for Problem {
    #[cold]
    fn from(error: Error) -> Self {
        Self(Box::new(error))
    }
}

impl From<Problem> for Error {
    #[cold]
    fn from(problem: Problem) -> Self {
        *problem.0
    }
}

const LONGEST_MESSAGE: usize = 4095;

// They have no destructors, so that exit handlers can still use them.
thread_local! {
    static MESSAGE: RefCell<[u8; LONGEST_MESSAGE + 1]> = const { RefCell::new([0; _]) };
    static CULPRIT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// What this thread's latest error was, in up to 4,095 bytes. The text lasts until its next.
#[unsafe(no_mangle)]
pub extern "C" fn raben_error_message() -> *const c_char {
    MESSAGE.with(RefCell::as_ptr).cast()
}

/// The rank that this thread's latest error names as lost, late or aborting, or else -1.
#[unsafe(no_mangle)]
pub extern "C" fn raben_error_rank() -> c_int {
    CULPRIT.get().map_or(-1, |rank| rank as c_int)
}

/// Keeps errors and panics from crossing into C.
#[inline(always)]
pub fn guard(body: impl FnOnce() -> Result<(), Error>) -> Status {
    let status = AssertUnwindSafe(
        #[inline(always)]
        || body().map_or_else(record, |()| RABEN_OK),
    );
    catch_unwind(status).unwrap_or_else(|_| {
        record(Error::Unsupported { reason: "raben has panicked".into() });
        RABEN_ERR_OTHER
    })
}

#[cold]
pub fn argument(problem: impl ToString) -> Problem {
    Error::InvalidArgument { problem: problem.to_string() }.into()
}

#[inline]
pub fn given<T>(pointer: Option<T>, name: &str) -> Result<T, Problem> {
    pointer.ok_or_else(|| faulty(name, "pointer is null"))
}

#[inline]
pub fn unforked(maker: Process) -> Result<(), Problem> {
    let refusal = || argument("a forked child cannot use its parent's communicator");
    maker.is_current().then_some(()).ok_or_else(refusal)
}

#[inline]
pub fn natural(number: impl Into<i64>, name: &str) -> Result<usize, Problem> {
    #[cold]
    fn negative(number: i64, name: &str) -> Problem {
        argument(format_args!("the {name} is {number}, and may not be negative"))
    }
    let number = number.into();
    number.try_into().map_err(|_| negative(number, name))
}

#[cold]
pub fn faulty(name: &str, fault: &str) -> Problem {
    argument(format_args!("the {name} {fault}"))
}

#[cold]
fn record(error: Error) -> Status {
    let text = error.to_string().replace('\0', " ");
    let len = text.floor_char_boundary(LONGEST_MESSAGE);
    MESSAGE.with_borrow_mut(|message| {
        message[..len].copy_from_slice(&text.as_bytes()[..len]);
        message[len] = 0;
    });
    CULPRIT.set(error.culprit());
    match error {
        Error::InvalidRoot { .. }
        | Error::LengthMismatch { .. }
        | Error::InvalidArgument { .. }
        | Error::UnexpectedMessage { .. }
        | Error::InvalidSetting { .. } => RABEN_ERR_ARGUMENT,
        Error::Unsupported { .. } => RABEN_ERR_UNSUPPORTED,
        Error::Disagreement { .. } => RABEN_ERR_DISAGREEMENT,
        Error::RankLost { .. } => RABEN_ERR_RANK_LOST,
        Error::TimedOut { .. } => RABEN_ERR_TIMED_OUT,
        Error::Deadlock { .. } => RABEN_ERR_DEADLOCK,
        Error::Aborted { .. } => RABEN_ERR_ABORTED,
        Error::Transport(_) => RABEN_ERR_TRANSPORT,
        Error::Device { .. } => RABEN_ERR_DEVICE,
        _ => RABEN_ERR_OTHER,
    }
}
