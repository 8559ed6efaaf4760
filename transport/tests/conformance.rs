//! Both built-in transports keep the contract.

use raben_transport::rendezvous::{Rendezvous, Seat};
use raben_transport::{Error, Kind, Transport, conformance, join};

fn join_all(kinds: &[Kind]) -> Vec<Result<Box<dyn Transport>, Error>> {
    let spawn = |(mut seat, &kind): (Seat, &Kind)| {
        std::thread::spawn(move || join(&mut seat, kind).map(|joined| joined.transport))
    };
    let ranks: Vec<_> = Seat::table(kinds.len()).into_iter().zip(kinds).map(spawn).collect();
    ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
}

#[test]
fn shared_memory() {
    conformance::run(|size| join_all(&vec![Kind::Shm; size]).into_iter().flatten().collect());
}

#[test]
fn tcp() {
    conformance::run(|size| join_all(&vec![Kind::Tcp; size]).into_iter().flatten().collect());
}

#[test]
fn ranks_on_different_transports_all_fail_to_join() {
    for outcome in join_all(&[Kind::Shm, Kind::Shm, Kind::Tcp]) {
        let expected = "rank 2 could not join: its transport is Tcp, and rank 0's is Shm";
        assert_eq!(outcome.err().unwrap().to_string(), expected);
    }
}

#[test]
fn a_seat_that_is_given_up_fails_the_others() {
    let mut first = Seat::table(2).swap_remove(0);
    assert_eq!(first.allgather(b"hello"), Err(Error::Lost { rank: 1 }));
}
