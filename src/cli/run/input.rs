//! The launcher's standard input, which goes to rank 0.

use super::group::ignore;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

pub fn of_rank(rank: usize) -> Stdio {
    match rank {
        // Ranks are outside the terminal's foreground group, so they may not read it themselves.
        0 if io::stdin().is_terminal() => Stdio::piped(),
        0 => Stdio::inherit(),
        _ => Stdio::null(),
    }
}

/// A terminal is read only from the foreground.
pub fn relay(mut rank: File) {
    // In the background, a read then fails instead of stopping the launcher.
    ignore(libc::SIGTTIN);
    std::thread::spawn(move || {
        while io::copy(&mut io::stdin(), &mut rank)
            .is_err_and(|e| e.kind() != ErrorKind::BrokenPipe && io::stdin().is_terminal())
        {
            std::thread::sleep(Duration::from_millis(200));
        }
    });
}
