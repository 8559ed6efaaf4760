//! Whether the process's other threads could do anything.

use std::fs::read_to_string;
use std::hash::{DefaultHasher, Hash, Hasher};

pub(crate) fn own_thread() -> u32 {
    rustix::thread::gettid().as_raw_pid().cast_unsigned()
}

/// `None` if one of them is not at rest, or that cannot be told.
pub(crate) fn rest_of_threads(is_exempt: impl Fn(u32) -> bool) -> Option<u64> {
    let mut digest = DefaultHasher::new();
    for entry in std::fs::read_dir("/proc/self/task").ok()? {
        let thread: u32 = entry.ok()?.file_name().to_str()?.parse().ok()?;
        if is_exempt(thread) {
            continue;
        }
        let read = |file| read_to_string(format!("/proc/self/task/{thread}/{file}")).ok();
        // In this order, a thread that has run shows it in one of the two.
        awaits_a_sibling(&read("syscall")?)?.then_some(())?;
        let status = read("status")?;
        (thread, status.split_once("voluntary_ctxt_switches")?.1.lines().next()).hash(&mut digest);
    }
    Some(digest.finish())
}

/// Locks, condition variables, channels and joins all come down to a futex.
fn awaits_a_sibling(call: &str) -> Option<bool> {
    let (number, arguments) = call.split_once(" 0x")?;
    let arguments = Vec::from_iter(arguments.split(" 0x").map_while(hexadecimal));
    let &[address, operation, _, timeout] = arguments.first_chunk()?;
    let is_private = || operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0 || is_unshared(address);
    Some(number.parse() == Ok(libc::SYS_futex) && timeout == 0 && is_private())
}

/// A join waits as if the word were shared with other processes.
fn is_unshared(address: u64) -> bool {
    let holds = |mapping: &str| {
        let (start, rest) = mapping.split_once('-')?;
        let (end, modes) = rest.split_once(' ')?;
        Some(
            (hexadecimal(start)?..hexadecimal(end)?).contains(&address)
                && modes.starts_with("rw-p"),
        )
    };
    read_to_string("/proc/self/maps").is_ok_and(|all| all.lines().any(|it| holds(it) == Some(true)))
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}
