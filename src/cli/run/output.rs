//! Carries the ranks' output to the launcher's own, in whole lines.

use super::pipe::{PATIENCE, Pipe};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;
use tokio::io::AsyncRead;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

/// A line that is longer than this goes out in parts.
const LONGEST_LINE: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Stream {
    Out,
    Err,
}

/// Takes the lines of the ranks' standard output, in place of the launcher's own.
pub type Reader = Box<dyn FnMut(&[u8]) + Send>;

pub struct Output {
    readers: JoinSet<()>,
    pieces: mpsc::Sender<Piece>,
    /// One thread writes both streams, so that they do not mingle where they share a file.
    written: oneshot::Receiver<io::Result<()>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// By stream: whether its reader has left.
    closed: [AtomicBool; 2],
    job_over: AtomicBool,
}

struct Piece {
    rank: usize,
    stream: Stream,
    bytes: Vec<u8>,
}

impl Output {
    pub fn start(tagged: bool, reader: Option<Reader>) -> io::Result<Self> {
        let ((pieces, queue), shared) = (mpsc::channel(16), Arc::<Shared>::default());
        let (for_writer, (outcome, written)) = (Arc::clone(&shared), oneshot::channel());
        std::thread::Builder::new()
            .spawn(move || outcome.send(write_pieces(queue, tagged, reader, &for_writer)))?;
        Ok(Self { readers: JoinSet::new(), pieces, written, shared })
    }

    pub fn forward(
        &mut self,
        rank: usize,
        stream: Stream,
        pipe: impl AsyncRead + Unpin + Send + 'static,
    ) {
        let (pieces, shared) = (self.pieces.clone(), Arc::clone(&self.shared));
        let terminal = match stream {
            Stream::Out => io::stdout().is_terminal(),
            Stream::Err => io::stderr().is_terminal(),
        };
        self.readers.spawn(async move {
            let (mut pipe, mut held, mut open) = (Pipe::new(pipe), Vec::new(), true);
            let mut held_since = None;
            // Dropping the pipe tells the rank, as a shell would, that nobody is reading.
            while open && !shared.closed[stream as usize].load(Relaxed) {
                let (before, job_over) = (held.len(), shared.job_over.load(Relaxed));
                let since = *held_since.get_or_insert_with(Instant::now);
                held.reserve(16 << 10);
                open = pipe.read(&mut held, job_over).await;
                let whole = held[before..].iter().rposition(|&byte| byte == b'\n');
                // On a terminal, an unfinished line may be a prompt or a progress bar.
                let is_overdue = before > 0 && since.elapsed() >= PATIENCE;
                let ready = match whole {
                    _ if !open => held.len(),
                    Some(last) => before + last + 1,
                    None if held.len() > LONGEST_LINE || terminal && is_overdue => held.len(),
                    None => 0,
                };
                held_since.take_if(|_| before == 0 || ready > 0);
                if ready > 0 {
                    let _ = pieces
                        .send(Piece { rank, stream, bytes: held.drain(..ready).collect() })
                        .await;
                }
            }
        });
    }

    /// Tells whether pipes may be unread only because the launcher's own reader is slow.
    pub fn gauge(&self) -> impl Fn() -> bool + use<> {
        let pieces = self.pieces.downgrade();
        move || pieces.upgrade().is_some_and(|pieces| pieces.capacity() == 0)
    }

    /// Returns once every pipe has been read to its end.
    pub async fn ended(&mut self) {
        while self.readers.join_next().await.is_some() {}
    }

    pub async fn finish(mut self) -> io::Result<()> {
        self.shared.job_over.store(true, Relaxed);
        self.ended().await;
        drop(self.pieces);
        self.written.await.map_err(io::Error::other)?
    }
}

fn write_pieces(
    mut queue: mpsc::Receiver<Piece>,
    tagged: bool,
    mut reader: Option<Reader>,
    shared: &Shared,
) -> io::Result<()> {
    let mut outcome = Ok(());
    let file = |stream: BorrowedFd| rustix::fs::fstat(stream).ok().map(|it| (it.st_dev, it.st_ino));
    let share_a_file = file(io::stdout().as_fd()) == file(io::stderr().as_fd());
    // By stream: the rank whose line is unfinished.
    let mut unfinished = [None; 2];
    while let Some(Piece { rank, stream, bytes }) = queue.blocking_recv() {
        if let Some(reader) = reader.as_mut().filter(|_| stream == Stream::Out) {
            reader(&bytes);
            continue;
        }
        let file = if share_a_file { Stream::Err } else { stream };
        let (unfinished, mut text) = (&mut unfinished[file as usize], Vec::new());
        if unfinished.take_if(|other| *other != rank).is_some() {
            text.push(b'\n');
        }
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if tagged && unfinished.is_none() {
                write!(text, "[{rank}] ")?;
            }
            text.extend_from_slice(line);
            *unfinished = (!line.ends_with(b"\n")).then_some(rank);
        }
        if file == Stream::Err {
            crate::IS_WITHIN_A_LINE.store(unfinished.is_some(), Relaxed);
        }
        let written = match stream {
            Stream::Out => write_all(io::stdout(), &text),
            Stream::Err => write_all(io::stderr(), &text),
        };
        match written {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                shared.closed[stream as usize].store(true, Relaxed);
            }
            // A full disk, or a terminal that has gone, is no reason to lose the job as well.
            Err(error) if outcome.is_ok() => {
                crate::report(format_args!("some of the ranks' output is being lost: {error}"));
                outcome = Err(error);
            }
            _ => {}
        }
    }
    outcome
}

/// Another process that shares the stream may have made it non-blocking.
fn write_all(stream: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&stream, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None);
            }
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(())
}
