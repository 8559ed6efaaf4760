//! Any bytes as a hostfile, or as `--hosts`.

#![no_main]
#![allow(dead_code, reason = "the real file is here whole")]

#[path = "../../src/cli/run/hosts.rs"]
mod hosts;

use hosts::Hosts;
use std::os::fd::AsRawFd;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = rustix::fs::memfd_create("hosts", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    std::fs::write(&path, bytes).unwrap();
    let read = [Hosts::from_file(path.as_ref()), Hosts::from_list(&String::from_utf8_lossy(bytes))];
    for hosts in read.into_iter().flatten() {
        assert!(hosts.place(100).flat_map(|(_, ranks)| ranks).eq(0..100));
        assert!(hosts.place(100).all(|(name, _)| !name.starts_with('-') && !name.contains(' ')));
    }
});
