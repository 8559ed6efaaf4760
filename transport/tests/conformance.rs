//! Both built-in transports keep the contract.

use raben_transport::rendezvous::{Rendezvous, Seat};
use raben_transport::{Error, Kind, LaneId, Options, Transport, conformance, join};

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

fn on(kind: Kind, host: usize) -> Options {
    Options { kind, host: Some(host.to_string()), ..Options::default() }
}

#[test]
fn shared_memory() {
    conforms(|_| on(Kind::Shm, 0));
}

#[test]
fn tcp() {
    conforms(|_| on(Kind::Tcp, 0));
}

#[test]
fn hosts_of_two_ranks() {
    conforms(|rank| on(Kind::Auto, rank / 2));
}

#[test]
fn ranks_that_cannot_work_together_all_fail_to_join() {
    type Setup = fn(usize) -> Options;
    let cases: [(Setup, _); 3] = [
        (
            |rank| on([Kind::Shm, Kind::Tcp][rank / 2], 0),
            "its transport is Tcp, and rank 0's is Shm",
        ),
        (
            |rank| on(Kind::Shm, rank / 2),
            "it cannot share memory with rank 0, so the transport must be auto or tcp",
        ),
        (
            |rank| Options {
                interface: (rank == 2).then(|| "nosuch0".into()),
                ..on(Kind::Auto, rank)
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
fn a_lost_peers_backlog_fails_no_send_to_another() {
    let joined = join_all(3, |_| on(Kind::Tcp, 0)).into_iter().map(Result::unwrap);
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
