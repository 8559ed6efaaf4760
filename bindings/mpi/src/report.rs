//! Counts the calls, and says at exit what became of them, if `RABEN_MPI_REPORT` is set.

use crate::lock;
use raben::algorithms::Collective;
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{LazyLock, Mutex};

/// Why a call passes through. It is the same on all ranks.
pub type Reason = &'static str;

static COUNTS: Mutex<BTreeMap<(String, Option<Reason>), u64>> = Mutex::new(BTreeMap::new());
static IS_WANTED: LazyLock<bool> =
    LazyLock::new(|| crate::is_on("RABEN_MPI_REPORT") && unsafe { libc::atexit(print) } == 0);

/// A program that makes no collective gets its report too.
pub fn begin() {
    LazyLock::force(&IS_WANTED);
}

#[inline]
pub fn count(collective: Collective, passed: Option<Reason>) {
    if *IS_WANTED {
        add(collective, passed);
    }
}

#[cold]
fn add(collective: Collective, passed: Option<Reason>) {
    let mut counts = lock(&COUNTS);
    *counts.entry((collective.to_string(), passed)).or_default() += 1;
}

pub fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("raben: {message}\n").as_bytes());
}

extern "C" fn print() {
    let counts = lock(&COUNTS);
    let total = |is_taken| {
        counts
            .iter()
            .filter(|((_, passed), _)| passed.is_none() == is_taken)
            .map(|one| one.1)
            .sum::<u64>()
    };
    let line = |((name, passed), count): (&(String, Option<Reason>), _)| match passed {
        None => format!("\n  {name}: {count} taken"),
        Some(reason) => format!("\n  {name}: {count} passed through, since {reason}"),
    };
    let lines: String = counts.iter().map(line).collect();
    say(format_args!(
        "process {} took {} calls and passed {} through{lines}",
        std::process::id(),
        total(true),
        total(false)
    ));
}
