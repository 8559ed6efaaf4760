//! Reads a rank's output to its end, or for a little longer than the job lasts.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt};

/// How long a read waits while the job goes on.
pub const PATIENCE: Duration = Duration::from_millis(250);
/// A process that escaped the job may hold a pipe open, and write to it, for ever. So once the job
/// is over a pipe gets enough more reads to empty it, each of which may wait this long.
const LAST_READS: u32 = 64;
const LAST_WAIT: Duration = Duration::from_millis(20);

static HAS_FLOWED: AtomicBool = AtomicBool::new(false);

/// Whether any pipe has brought something since this was last asked.
pub fn has_flowed() -> bool {
    HAS_FLOWED.swap(false, Relaxed)
}

pub struct Pipe<R> {
    reader: R,
    reads_left: u32,
}

impl<R: AsyncRead + Unpin> Pipe<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, reads_left: LAST_READS }
    }

    /// Adds what comes in a while, if anything. Returns whether more may come.
    pub async fn read(&mut self, bytes: &mut Vec<u8>, is_job_over: bool) -> bool {
        let patience = if is_job_over { LAST_WAIT } else { PATIENCE };
        let read = tokio::time::timeout(patience, self.reader.read_buf(bytes)).await;
        HAS_FLOWED.fetch_or(matches!(read, Ok(Ok(1..))), Relaxed);
        self.reads_left -= u32::from(is_job_over);
        self.reads_left > 0 && read.map_or(!is_job_over, |read| matches!(read, Ok(1..)))
    }
}
