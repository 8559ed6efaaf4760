//! Notices when the process of another rank on this host ends.

use crate::error::{Error, cannot};
use crate::system::{has_ended, ticker, watch_process};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::{Pid, getpid};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

/// Between two looks at the processes that the kernel cannot report on.
const PERIOD: Duration = Duration::from_millis(250);

/// `select` takes only the descriptors below 1,024, so most of those are left to the program.
const SCARCE: Range<RawFd> = 64..1024;

pub(super) struct Vigil {
    /// Kept open so that their events go on coming. Each one's token is its rank.
    _watched: Vec<OwnedFd>,
    /// Kernels before 5.3, valgrind and some sandboxes have no descriptors for processes.
    unwatched: Vec<(usize, Pid)>,
    /// Its token is the number of ranks.
    ticker: Option<(OwnedFd, Token)>,
}

impl Vigil {
    pub fn new(processes: &[Pid], registry: &Registry) -> Result<Self, Error> {
        let register = |descriptor: OwnedFd, token| {
            let source = &mut SourceFd(&descriptor.as_raw_fd());
            registry.register(source, token, Interest::READABLE).map_err(cannot("watch a peer"))?;
            Ok::<_, Error>(descriptor)
        };
        let (mut watched, mut unwatched, mut ticks) = (Vec::new(), Vec::new(), None);
        for (rank, &process) in processes.iter().enumerate().filter(|one| *one.1 != getpid()) {
            match watch_process(process) {
                Ok(ending) => watched.push(register(out_of_the_way(ending), Token(rank))?),
                Err(Errno::SRCH) => return Err(Error::Lost { rank }),
                Err(Errno::NOSYS | Errno::PERM) => unwatched.push((rank, process)),
                Err(cause) => return Err(cannot("watch a peer")(cause)),
            }
        }
        if !unwatched.is_empty() {
            let (timer, token) = (ticker(PERIOD), Token(processes.len()));
            ticks = Some((register(timer.map_err(cannot("watch a peer"))?, token)?, token));
        }
        Ok(Self { _watched: watched, unwatched, ticker: ticks })
    }

    /// Names the ranks that one of its events shows to have ended.
    pub fn report(&self, event: Token, mut ended: impl FnMut(usize)) {
        match &self.ticker {
            Some((timer, token)) if *token == event => {
                // It ticks again only once it has been read.
                let _ = rustix::io::read(timer, &mut [0; 8]);
                self.unwatched.iter().filter(|one| has_ended(one.1)).for_each(|one| ended(one.0));
            }
            _ => ended(event.0),
        }
    }
}

fn out_of_the_way(descriptor: OwnedFd) -> OwnedFd {
    match SCARCE.contains(&descriptor.as_raw_fd()) {
        true => fcntl_dupfd_cloexec(&descriptor, SCARCE.end).unwrap_or(descriptor),
        false => descriptor,
    }
}
