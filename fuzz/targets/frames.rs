//! Any bytes, in any pieces, on the two TCP connections between a pair of ranks.

#![no_main]
#![allow(dead_code, reason = "the real files are here whole")]

#[path = "../../transport/src/tcp/connection.rs"]
mod connection;
#[path = "../../transport/src/tcp/lines.rs"]
mod lines;
#[path = "../../transport/src/tcp/link.rs"]
mod link;

#[path = "../../transport/src/system/mod.rs"]
#[allow(dead_code, unused_imports, reason = "a connection needs one flag")]
mod system;

use raben::transport::{Delivery, Header, MAX_MESSAGE};
use std::io::Write;
use std::os::unix::net::UnixStream;

libfuzzer_sys::fuzz_target!(|pieces: Vec<(bool, u16, &[u8])>| {
    let mut link = link::Link::default();
    let mut peers = [true, false].map(|dialled_by_lower| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).and(theirs.set_nonblocking(true)).unwrap();
        let proof: &[u8] = if dialled_by_lower { b"" } else { b"ok" };
        link.attach(connection::Connection::new(ours.into(), b"", proof), dialled_by_lower);
        theirs
    });
    for (which, expected, bytes) in pieces {
        let _ = peers[usize::from(which)].write(bytes);
        if expected % 2 == 1 {
            let _ = link.deliver([0; 2], &mut vec![0; usize::from(expected / 2)]);
        }
        while let Ok(Some(_)) = link.receive(expected.into()) {
            assert!(link.payload().len() <= MAX_MESSAGE);
            link.release();
        }
    }
});
