//! The PMI-1 text protocol, which Hydra and `srun --mpi=pmi2` serve on an inherited socket.

#![allow(unsafe_code)]

use super::{Rendezvous, hex};
use crate::error::{Error, cannot};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// The bytes in one value. As hexadecimal they stay under every server's limit.
const PIECE: usize = 120;
const LONGEST_LINE: u64 = 4096;

pub(super) struct Pmi {
    stream: BufReader<UnixStream>,
    rank: usize,
    size: usize,
    space: String,
    round: usize,
}

impl Pmi {
    pub fn connect(
        descriptor: RawFd,
        rank: usize,
        size: usize,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let connect = || {
            // SAFETY: it is not -1, and is borrowed only to be duplicated, which fails if it is closed.
            let socket =
                unsafe { BorrowedFd::borrow_raw(descriptor.max(0)) }.try_clone_to_owned()?;
            let stream = UnixStream::from(socket);
            stream.set_read_timeout(Some(timeout))?;
            let mut pmi =
                Self { stream: BufReader::new(stream), rank, size, space: String::new(), round: 0 };
            pmi.ask("init pmi_version=1 pmi_subversion=1", "cmd")?;
            pmi.space = pmi.ask("get_my_kvsname", "kvsname")?;
            io::Result::Ok(pmi)
        };
        connect().map_err(cannot("talk to the launcher on PMI_FD, which serves one library once"))
    }

    /// Returns one field of the answer.
    fn ask(&mut self, command: &str, key: &str) -> io::Result<String> {
        // So short a line goes whole.
        rustix::net::send(
            self.stream.get_ref(),
            format!("cmd={command}\n").as_bytes(),
            crate::system::NO_SIGNAL,
        )?;
        let mut line = String::new();
        (&mut self.stream).take(LONGEST_LINE).read_line(&mut line)?;
        let field = |key: &str| {
            line.split_whitespace().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
        };
        let answer = field(key).filter(|_| field("rc").is_none_or(|code| code == "0"));
        answer
            .map(String::from)
            .ok_or_else(|| io::Error::other(format!("it answered `{}`", line.trim())))
    }

    /// Each piece starts with whether another follows.
    fn exchange(&mut self, own: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        self.round += 1;
        let prefix = format!("kvsname={} key=raben-{}", self.space, self.round);
        let pieces = own.len().div_ceil(PIECE).max(1);
        for piece in 0..pieces {
            let (more, text) = (
                u8::from(piece + 1 < pieces),
                hex(own.chunks(PIECE).nth(piece).unwrap_or_default()),
            );
            self.ask(&format!("put {prefix}-{}-{piece} value={more}{text}", self.rank), "cmd")?;
        }
        self.ask("barrier_in", "cmd").map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => {
                io::Error::other("some rank never came, and PMI does not say which")
            }
            _ => cause,
        })?;

        let mut all = vec![Vec::new(); self.size];
        for (rank, bytes) in all.iter_mut().enumerate() {
            for piece in 0..super::launcher::MAX_REQUEST / PIECE {
                let value = self.ask(&format!("get {prefix}-{rank}-{piece}"), "value")?;
                let byte = |at| u8::from_str_radix(value.get(at..at + 2)?, 16).ok();
                let piece: Option<Vec<_>> = (1..value.len()).step_by(2).map(byte).collect();
                bytes.extend(piece.ok_or_else(|| io::Error::other("a value came back damaged"))?);
                if !value.starts_with('1') {
                    break;
                }
            }
        }
        Ok(all)
    }
}

impl Rendezvous for Pmi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        self.exchange(own).map_err(cannot("meet through the launcher's PMI"))
    }
}

/// Otherwise Hydra takes the process's end for a crash.
impl Drop for Pmi {
    fn drop(&mut self) {
        let _ = self.stream.get_ref().set_read_timeout(Some(Duration::from_secs(1)));
        let _ = self.ask("finalize", "cmd");
    }
}
