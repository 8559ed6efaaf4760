//! Whether the process's other threads could do anything.

use std::fs::read_to_string;
use std::hash::{DefaultHasher, Hash, Hasher};

pub(crate) fn own_thread() -> u32 {
    rustix::thread::gettid().as_raw_pid().cast_unsigned()
}

/// `None` if one of them is not at rest, or that cannot be told.
pub(crate) fn rest_of_threads(is_exempt: impl Fn(u32) -> bool) -> Option<u64> {
    let names = std::fs::read_dir("/proc/self/task").ok()?;
    let threads = names.map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let (threads, mut digest): (Vec<u32>, _) =
        (threads.collect::<Option<_>>()?, DefaultHasher::new());
    for &thread in threads.iter().filter(|&&thread| !is_exempt(thread)) {
        let read = |file| read_to_string(format!("/proc/self/task/{thread}/{file}")).ok();
        // In this order, a thread that has run shows it in one of the two.
        awaits_a_sibling(&read("syscall")?, &threads)?.then_some(())?;
        let status = read("status")?;
        (thread, status.split_once("voluntary_ctxt_switches")?.1.lines().next()).hash(&mut digest);
    }
    Some(digest.finish())
}

/// Locks, condition variables, channels and joins all come down to a futex.
fn awaits_a_sibling(call: &str, threads: &[u32]) -> Option<bool> {
    let (number, arguments) = call.split_once(' ')?;
    let arguments = arguments.split(" 0x").map(|word| word.trim_start_matches("0x"));
    let mut arguments = arguments.skip(1).map(|word| u64::from_str_radix(word, 16).ok());
    let (operation, expected, timeout) =
        (arguments.next()??, arguments.next()??, arguments.next()??);
    let is_private = operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
    let is_join = threads.contains(&(expected as u32));
    Some(number.parse() == Ok(libc::SYS_futex) && timeout == 0 && (is_private || is_join))
}
