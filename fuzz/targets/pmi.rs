//! Any answers from a launcher's PMI server.

#![no_main]

use raben::transport::rendezvous::{Found, find};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// What a server says up to the first `get`. Each input keeps some of it.
const OPENING: [&str; 4] =
    ["cmd=response_to_init rc=0\n", "kvsname=job\n", "cmd=put_result\n", "cmd=barrier_out\n"];

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (ours, mut server) = UnixStream::pair().unwrap();
    let opening = OPENING[..usize::from(input.0).min(4)].concat();
    server.write_all(&[opening.as_bytes(), input.1].concat()).unwrap();
    server.shutdown(std::net::Shutdown::Write).unwrap();
    for (name, value) in [("PMI_RANK", 0), ("PMI_SIZE", 2), ("PMI_FD", ours.as_raw_fd())] {
        // SAFETY: no other thread reads the environment.
        unsafe { std::env::set_var(name, value.to_string()) };
    }
    if let Ok(Found::Other(mut pmi)) = find(&Default::default(), Duration::from_secs(1)) {
        assert_eq!(pmi.allgather(b"own").map_or(2, |all| all.len()), 2);
    }
});
