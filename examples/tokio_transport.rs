//! A transport of your own: packets over any tokio streams, with a length in front of each.

use raben::call::Allreduce;
use raben::op::Sum;
use raben::transport::wire::{MAX_PACKET, Wire};
use raben::{Error, Settings};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

type Arrival = (usize, Option<Vec<u8>>);

/// A task reads each stream and another writes it, so the wire itself only handles queues.
struct Streams {
    peers: Vec<Option<Peer>>,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
}

struct Peer {
    /// The sender that goes with a packet is dropped once it has been written.
    packets: mpsc::UnboundedSender<(Vec<u8>, oneshot::Sender<()>)>,
    latest: Option<oneshot::Receiver<()>>,
}

impl Streams {
    /// Takes a stream to each rank but this one.
    fn new(streams: Vec<Option<impl AsyncRead + AsyncWrite + Send + 'static>>) -> Self {
        let (arrived, arrivals) = mpsc::unbounded_channel();
        let connect = |(rank, stream): (usize, Option<_>)| {
            let ((mut reader, mut writer), arrived) = (tokio::io::split(stream?), arrived.clone());
            tokio::spawn(async move {
                while let Ok(packet) = read(&mut reader).await {
                    let _ = arrived.send((rank, Some(packet)));
                }
                arrived.send((rank, None))
            });
            let (packets, mut queue) = mpsc::unbounded_channel::<(Vec<u8>, _)>();
            tokio::spawn(async move {
                while let Some((packet, _written)) = queue.recv().await {
                    writer.write_u32(packet.len() as u32).await?;
                    writer.write_all(&packet).await?;
                    writer.flush().await?;
                }
                writer.shutdown().await
            });
            Some(Peer { packets, latest: None })
        };
        Self { peers: streams.into_iter().enumerate().map(connect).collect(), arrivals }
    }
}

async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let len = Some(stream.read_u32().await? as usize).filter(|&len| len <= MAX_PACKET);
    let mut packet = vec![0; len.ok_or(io::ErrorKind::InvalidData)?];
    stream.read_exact(&mut packet).await.map(|_| packet)
}

impl Wire for Streams {
    fn send(&mut self, to: usize, packet: Vec<u8>) {
        if let Some(peer) = &mut self.peers[to] {
            let (written, latest) = oneshot::channel();
            let _ = peer.packets.send((packet, written));
            peer.latest = Some(latest);
        }
    }

    fn poll_receive(&mut self, context: &mut Context) -> Poll<Arrival> {
        ready!(self.arrivals.poll_recv(context)).map_or(Poll::Pending, Poll::Ready)
    }

    fn poll_flush(&mut self, to: usize, context: &mut Context) -> Poll<()> {
        if let Some(peer) = &mut self.peers[to]
            && let Some(latest) = &mut peer.latest
        {
            let _ = ready!(Pin::new(latest).poll(context));
            peer.latest = None;
        }
        Poll::Ready(())
    }
}

/// Stands in for connections between machines.
fn connect(size: usize) -> io::Result<Vec<Streams>> {
    let mut ends: Vec<Vec<_>> = Vec::new();
    for _ in 0..size {
        let mut own = Vec::new();
        for earlier in &mut ends {
            let (theirs, ours) = UnixStream::pair()?;
            earlier.push(Some(theirs));
            own.push(Some(ours));
        }
        own.push(None);
        ends.push(own);
    }
    Ok(ends.into_iter().map(Streams::new).collect())
}

async fn sums(size: usize) -> io::Result<Vec<Result<Vec<usize>, Error>>> {
    let rank = |(rank, wire)| async move {
        let mut world = Settings::default().over(wire, rank, size)?;
        world.start(Allreduce::in_place(vec![rank; 300_000], Sum)).await
    };
    Ok(JoinSet::from_iter(connect(size)?.into_iter().enumerate().map(rank)).join_all().await)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    for sum in sums(4).await? {
        println!("{}", sum?[0]);
    }
    Ok(())
}

#[tokio::test]
async fn ranks_reduce_over_it_on_one_worker() {
    let is_right = |sum: Result<_, _>| sum.map(|sum| sum == vec![10; 300_000]);
    assert_eq!(Vec::from_iter(sums(5).await.unwrap().into_iter().map(is_right)), vec![Ok(true); 5]);
}

#[test]
fn it_keeps_the_contract() {
    use raben::transport::{conformance, wire};
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let over =
        |size| connect(size).unwrap().into_iter().map(move |end| wire::over(end, size).unwrap());
    conformance::run(|size| over(size).collect());
}
