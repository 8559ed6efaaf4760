//! Both built-in transports keep the contract.

use raben_transport::rendezvous::{Rendezvous, Seat};
use raben_transport::{
    Error, LaneId, MAX_MESSAGE, Options, Transport, TransportChoice, conformance, join,
};

fn join_all(
    size: usize,
    options: impl Fn(usize) -> Options,
) -> Vec<Result<Box<dyn Transport>, Error>> {
    let spawn = |mut seat: Seat| {
        let options = options(seat.rank());
        std::thread::spawn(move || join(&mut seat, &options).map(|joined| joined.transport))
    };
    let ranks: Vec<_> = Seat::table(size).into_iter().map(spawn).collect();
    ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
}

fn conforms(options: fn(usize) -> Options) {
    conformance::run(|size| join_all(size, options).into_iter().map(Result::unwrap).collect());
}

fn on(transport: TransportChoice, host: usize) -> Options {
    Options { transport, host: Some(host.to_string()), ..Options::default() }
}

#[test]
fn shared_memory() {
    conforms(|_| on(TransportChoice::Shm, 0));
}

#[test]
fn tcp() {
    conforms(|_| on(TransportChoice::Tcp, 0));
}

#[test]
fn hosts_of_two_ranks() {
    conforms(|rank| on(TransportChoice::Auto, rank / 2));
}

#[test]
fn ranks_that_cannot_work_together_all_fail_to_join() {
    type Setup = fn(usize) -> Options;
    let cases: [(Setup, _); 3] = [
        (
            |rank| on([TransportChoice::Shm, TransportChoice::Tcp][rank / 2], 0),
            "its transport is tcp, and rank 0's is shm",
        ),
        (
            |rank| on(TransportChoice::Shm, rank / 2),
            "it cannot share memory with rank 0, so the transport must be auto or tcp",
        ),
        (
            |rank| Options {
                interface: (rank == 2).then(|| "nosuch0".into()),
                ..on(TransportChoice::Auto, rank)
            },
            "cannot listen on `nosuch0`",
        ),
    ];
    for (options, cause) in cases {
        for outcome in join_all(3, options) {
            let error = outcome.err().unwrap().to_string();
            assert!(error.starts_with(&format!("rank 2 could not join: {cause}")), "{error}");
        }
    }
}

#[test]
fn a_seat_that_is_given_up_fails_the_others() {
    let mut first = Seat::table(2).swap_remove(0);
    assert_eq!(first.allgather(b"hello"), Err(Error::Lost { rank: 1 }));
}

#[test]
fn peers_that_have_left_keep_no_room_from_another() {
    for keeps_transport in [false, true] {
        let mut ranks =
            Vec::from_iter(join_all(8, |_| on(TransportChoice::Shm, 0)).into_iter().flatten());
        let open = |rank: &dyn Transport| rank.open(LaneId(1), &Vec::from_iter(0..8)).unwrap();
        let mut lanes = Vec::from_iter(ranks.iter().map(|rank| open(&**rank)));
        let mut offer = |to| lanes[0].send(&[to], [0; 2], &vec![7; MAX_MESSAGE]).unwrap();
        (2..8).for_each(|to| while offer(to) {});
        assert!(!offer(1));
        if keeps_transport {
            lanes.truncate(2);
        } else {
            ranks.drain(2..).for_each(|rank| rank.leave());
        }
        assert!(lanes[0].send(&[1], [0; 2], &vec![8; MAX_MESSAGE]).unwrap());
        assert_eq!(lanes[1].receive(0, 0), Ok(Some([0; 2])));
        assert!(lanes[1].payload(0) == vec![8; MAX_MESSAGE]);
    }
}

#[test]
fn a_dropped_lane_delivers_what_it_has_flushed_whatever_it_left_unread() {
    [false, true].into_iter().for_each(delivers_after_a_drop);
}

fn delivers_after_a_drop(leaves_too: bool) {
    let mut ranks =
        Vec::from_iter(join_all(2, |_| on(TransportChoice::Tcp, 0)).into_iter().flatten());
    let [mut late, mut early] = [0, 1].map(|rank| ranks[rank].open(LaneId(1), &[0, 1]).unwrap());
    assert!(late.send(&[1], [0; 2], &[]).unwrap());
    let mut flushed = 0;
    while early.send(&[0], [0; 2], &[7; 4096]).unwrap() && early.flush().unwrap() {
        flushed += 1;
    }
    ranks.pop_if(|_| leaves_too).inspect(|rank| rank.leave());
    drop(early);
    while flushed > 0 {
        if late.receive(1, 0).unwrap().is_some() {
            late.release(1);
            flushed -= 1;
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn short_lived_lanes_hold_on_to_none_of_their_callers_ports() {
    const PORTS: std::ops::RangeInclusive<u16> = 20_000..=20_099;
    let is_held = |row: &&str| {
        let cells = Vec::from_iter(row.split_whitespace());
        let callee = cells[2].rsplit(':').next().and_then(|it| u16::from_str_radix(it, 16).ok());
        cells[3] == "06" && callee.is_some_and(|port| PORTS.contains(&port))
    };
    let held = || std::fs::read_to_string("/proc/net/tcp").unwrap().lines().filter(is_held).count();
    let ranks = join_all(2, |_| Options { ports: Some(PORTS), ..on(TransportChoice::Tcp, 0) });
    let (ranks, before) = (Vec::from_iter(ranks.into_iter().flatten()), held());
    for lane in 1..=200 {
        let mut lanes = [0, 1].map(|rank| ranks[rank].open(LaneId(lane), &[0, 1]).unwrap());
        for from in 0..=lane as usize % 2 {
            assert!(lanes[from].send(&[1 - from], [0; 2], &[]).unwrap());
            while !lanes[from].flush().unwrap() || lanes[1 - from].receive(from, 0) == Ok(None) {}
        }
    }
    assert!(held() < before + 20);
}

#[test]
fn tcp_peers_that_take_nothing_hold_up_no_send_to_another() {
    let ranks = Vec::from_iter(join_all(8, |_| on(TransportChoice::Tcp, 0)).into_iter().flatten());
    let mut lane = ranks[0].open(LaneId(1), &Vec::from_iter(0..8)).unwrap();
    (1..7).for_each(|to| while lane.send(&[to], [0; 2], &vec![0; MAX_MESSAGE]).unwrap() {});
    assert!(lane.send(&[7], [0; 2], &[7]).unwrap());
}

#[test]
fn a_lost_peers_backlog_fails_no_send_to_another() {
    let joined = join_all(3, |_| on(TransportChoice::Tcp, 0)).into_iter().map(Result::unwrap);
    let [own, lost, _other] = <[_; 3]>::try_from(Vec::from_iter(joined)).ok().unwrap();
    let mut lane = own.open(LaneId(1), &[0, 1, 2]).unwrap();
    while lane.send(&[1], [0; 2], &[0; 4096]).unwrap() {}
    drop(lost);
    let failure = loop {
        lane.send(&[2], [0; 2], &[]).unwrap();
        if let Err(failure) = lane.flush() {
            break failure;
        }
    };
    assert_eq!(failure, Error::Lost { rank: 1 });
}
