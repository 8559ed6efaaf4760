//! Any bytes from a caller who has no key: at a rank's listener, and at rank 0's rendezvous.

#![no_main]

use raben::transport::rendezvous::{Seat, find};
use raben::transport::{Joined, LaneId, Options, TransportChoice, join};
use socket2::SockRef;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const RANK_PORT: u16 = 40_000;
const DOOR: &str = "10.0.0.1:40001";

static RANK: LazyLock<Mutex<(Box<dyn raben::transport::Lane>, Joined)>> = LazyLock::new(|| {
    let options = Options {
        transport: TransportChoice::Tcp,
        ports: Some(RANK_PORT..=RANK_PORT),
        ..Options::default()
    };
    let joined = join(&mut Seat::table(1).remove(0), &options).unwrap();
    Mutex::new((joined.transport.open(LaneId(0), &[0]).unwrap(), joined))
});

static RENDEZVOUS: LazyLock<JoinHandle<()>> = LazyLock::new(|| {
    let variables =
        [("RANK", "0"), ("SIZE", "2"), ("ADDRESS", DOOR), ("SECRET", "sixteen letters!")];
    for (name, value) in variables {
        // SAFETY: no other thread reads the environment yet.
        unsafe { std::env::set_var(format!("RABEN_{name}"), value) };
    }
    let door = thread::spawn(|| drop(find(&Options::default(), Duration::from_secs(86_400))));
    while TcpStream::connect(DOOR).is_err() {}
    door
});

libfuzzer_sys::fuzz_target!(|pieces: Vec<&[u8]>| {
    let (door, mut rank) = (&*RENDEZVOUS, RANK.lock().unwrap());
    let mut callers =
        [DOOR, &format!("127.0.0.1:{RANK_PORT}")].map(|at| TcpStream::connect(at).unwrap());
    let mut admitted = Vec::new();
    for piece in pieces {
        callers.iter_mut().for_each(|caller| drop(caller.write(piece)));
        rank.0.senders(&mut admitted).unwrap();
    }
    let _ =
        callers[0].shutdown(Shutdown::Write).and_then(|()| callers[0].read_to_end(&mut Vec::new()));
    for caller in callers {
        // A reset leaves no port waiting.
        SockRef::from(&caller).set_linger(Some(Duration::ZERO)).unwrap();
    }
    rank.0.senders(&mut admitted).unwrap();
    assert!(admitted.is_empty() && !door.is_finished());
});
