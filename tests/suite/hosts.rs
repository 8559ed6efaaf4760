//! Ranks that count as on several hosts, with shared memory within each and TCP between them.

use crate::common::case::{Case, cases};
use crate::common::{Deadline, Way, reference};
use raben::call::Allreduce;
use raben::op::{self, Sum};
use raben::transport::rendezvous::{Rendezvous, Seat};
use raben::transport::wire::Wire;
use raben::{Communicator, Error, Settings};
use std::io::Write;
use std::net::TcpStream;
use std::sync::mpsc;
use std::task::{Context, Poll};
use std::time::Duration;

fn mix(left: u64, right: u64) -> u64 {
    left.rotate_left(7).wrapping_mul(3) ^ right
}

/// Each letter is a rank's host.
fn on_hosts<R: Send>(
    hosts: &str,
    settings: &Settings,
    rank: impl Fn(Communicator) -> R + Sync,
) -> Vec<R> {
    let (_deadline, rank) = (Deadline::start(), &rank);
    std::thread::scope(|scope| {
        let start = |mut seat: Seat| {
            scope.spawn(move || {
                rank(settings.clone().host(&hosts[seat.rank()..][..1]).join(&mut seat).unwrap())
            })
        };
        let ranks: Vec<_> = Seat::table(hosts.len()).into_iter().map(start).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

#[test]
fn every_algorithm_keeps_the_two_level_tree_on_either_transport() {
    let transports =
        [raben::TransportChoice::Auto, raben::TransportChoice::Tcp].into_iter().cycle();
    for (hosts, transport) in
        ["aabb", "aaab", "abbbcc", "abab", "aaaaaabbbbb"].into_iter().zip(transports)
    {
        let ranks: Vec<_> = (1..=hosts.len() as u64).collect();
        let runs = ranks.chunk_by(|a, b| {
            hosts.as_bytes()[*a as usize - 1] == hosts.as_bytes()[*b as usize - 1]
        });
        let expected = reference(&runs.map(|run| reference(run, mix)).collect::<Vec<_>>(), mix);
        on_hosts(hosts, &Settings::default().transport(transport), |mut world| {
            let (own, size) = (world.rank() as u64 + 1, world.size());
            for (way, len) in
                Way::in_tree_order(size).into_iter().zip([1, 9, 70_001].into_iter().cycle())
            {
                way.check(&mut world, &vec![own; len], op::from_fn(mix), &vec![expected; len]);
            }
            for algorithm in ["direct", "recursive-halving", "bruck", "binomial", "direct-scatter"]
            {
                world.force_algorithm(algorithm).unwrap();
                let (mut block, mut all) = (vec![0; 20_001], vec![0; size * 20_001]);
                world
                    .reduce_scatter_block_into(&vec![own; all.len()], &mut block, op::from_fn(mix))
                    .unwrap();
                world.allgather_into(&block, &mut all).unwrap();
                assert!(all.iter().all(|&value| value == expected), "{algorithm} on {hosts}");
                all.fill(own);
                world.broadcast(&mut all, size - 2).unwrap();
                assert!(
                    all.iter().all(|&value| value == size as u64 - 1),
                    "{algorithm} on {hosts}"
                );
            }
        });
    }
}

#[test]
fn every_algorithm_matches_the_reference_on_two_hosts() {
    for (hosts, elsewhere, len) in [
        ("aaabb", 0b11000, 5),
        ("abbbbba", 0b0111110, 1),
        ("ababb", 0b11010, 20_001),
        ("aab", 0b100, 40_001),
    ] {
        on_hosts(hosts, &Settings::default(), |mut world| {
            for case in cases(hosts.len(), len, 3) {
                Case { elsewhere, ..case }.check(&mut world).unwrap();
            }
        });
    }
}

#[test]
fn hosts_that_take_turns_regroup_only_operands_whose_order_cannot_show() {
    struct ClaimsToBeExact;

    impl op::Operator<u64> for ClaimsToBeExact {
        const COMMUTES: bool = true;
        const IS_EXACT: bool = true;

        fn combine(&self, left: u64, right: u64) -> u64 {
            mix(left, right)
        }
    }

    on_hosts("abab", &Settings::default(), |mut world| {
        let rank = world.rank();
        let (mut shown, mut rounded) = ([rank as u64 + 1], [[1e9_f32, 1.0, -1e9, 1.0][rank]]);
        world.allreduce(&mut shown, ClaimsToBeExact).unwrap();
        world.allreduce(&mut rounded, Sum).unwrap();
        assert_eq!((shown, rounded), ([mix(mix(1, 3), mix(2, 4))], [0.0]));
    });
}

#[test]
fn a_split_by_host_follows_the_hosts() {
    let groups = on_hosts("abab", &Settings::default(), |mut world| {
        let mut host = world.split_by_host().unwrap();
        host.allgatherv_vec(&[world.rank()]).unwrap().0
    });
    assert_eq!(groups, [[0, 2], [1, 3], [0, 2], [1, 3]]);
}

#[test]
fn a_rank_that_leaves_is_named_on_the_other_hosts_too() {
    for hosts in ["aabbcc", "abcdef"] {
        let outcomes = on_hosts(hosts, &Settings::default(), |mut world| {
            (world.rank() != 3).then(|| world.barrier())
        });
        assert!(
            outcomes
                .iter()
                .flatten()
                .all(|outcome| matches!(outcome, Err(Error::RankLost { rank: 3, .. }))),
            "{outcomes:?}"
        );
    }
}

/// The loopback ports that this process listens on, within a range.
fn own_ports(range: &std::ops::RangeInclusive<u16>) -> Vec<u16> {
    let links = std::fs::read_dir("/proc/self/fd")
        .unwrap()
        .flatten()
        .filter_map(|fd| fd.path().read_link().ok());
    let sockets: Vec<_> = links.map(|link| link.to_string_lossy().into_owned()).collect();
    let table = std::fs::read_to_string("/proc/self/net/tcp").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listeners =
        rows.filter(|row| row[3] == "0A" && sockets.contains(&format!("socket:[{}]", row[9])));
    let ports =
        listeners.filter_map(|row| u16::from_str_radix(row[1].strip_prefix("0100007F:")?, 16).ok());
    ports.filter(|port| range.contains(port)).collect()
}

#[test]
fn strangers_at_a_ranks_port_change_nothing() {
    let ports = 21_000..=21_999;
    let sums = on_hosts("ab", &Settings::default().ports(ports.clone()), |mut world| {
        // The second has the form of a greeting from the peer on the world's lane, but no proof.
        let forged =
            [&(1 - world.rank() as u64).to_ne_bytes()[..], &1_u64.to_ne_bytes(), &[7; 500]]
                .concat();
        let call = |(port, bytes): (u16, &[u8])| {
            TcpStream::connect(("127.0.0.1", port)).and_then(|mut s| s.write_all(bytes).map(|()| s))
        };
        let calls = own_ports(&ports)
            .into_iter()
            .flat_map(|port| [&b""[..], &forged, b"GET / HTTP/1.1\r\n"].map(|bytes| (port, bytes)));
        let strangers: Vec<_> = calls.map(call).collect();
        assert_eq!(strangers.len(), 6);
        world.run(Allreduce::in_place([1], Sum))
    });
    assert_eq!(sums, [Ok([2]), Ok([2])]);
}

#[test]
fn ranks_that_wait_on_another_communicator_answer_for_their_calls() {
    let errors = on_hosts("abc", &Settings::default(), |mut world| {
        let mut other = world.duplicate().unwrap();
        // Rank 2 waits for rank 1, whose own broadcast ends well.
        let outcome = world.broadcast(&mut [0], world.rank() / 2);
        other.barrier().unwrap();
        outcome.and_then(|()| world.barrier()).unwrap_err().to_string()
    });
    let shows_both = |error: &String| error.contains("ranks 0-1: broadcast(i32 x 1, root 0)");
    assert!(errors.iter().all(shows_both), "{errors:?}");
}

/// A wire to the other of two ranks, on which packets leave only after a few flushes.
struct Sluggish {
    held: Vec<Vec<u8>>,
    flushes: usize,
    out: mpsc::Sender<Vec<u8>>,
    incoming: (usize, mpsc::Receiver<Vec<u8>>),
}

impl Wire for Sluggish {
    fn send(&mut self, _: usize, packet: Vec<u8>) {
        self.held.push(packet);
        self.flushes = 0;
    }

    fn poll_receive(&mut self, context: &mut Context) -> Poll<(usize, Option<Vec<u8>>)> {
        context.waker().wake_by_ref();
        let (from, packets) = &self.incoming;
        packets.try_recv().map_or(Poll::Pending, |packet| Poll::Ready((*from, Some(packet))))
    }

    fn poll_flush(&mut self, _: usize, context: &mut Context) -> Poll<()> {
        context.waker().wake_by_ref();
        self.flushes += 1;
        if self.flushes < 3 {
            return Poll::Pending;
        }
        self.held.drain(..).for_each(|packet| drop(self.out.send(packet)));
        Poll::Ready(())
    }
}

#[test]
fn news_of_a_failure_has_left_when_the_call_returns() {
    let (_deadline, settings) = (Deadline::start(), Settings::default().progress_thread(false));
    let [(to_0, at_0), (to_1, at_1)] = [(); 2].map(|()| mpsc::channel());
    let [mut first, mut second] = [(0, to_1, at_0), (1, to_0, at_1)].map(|(rank, out, packets)| {
        let wire = Sluggish { held: Vec::new(), flushes: 0, out, incoming: (1 - rank, packets) };
        settings.over(wire, rank, 2).unwrap()
    });
    first.set_timeout(Some(Duration::from_millis(1)));
    let error = first.broadcast(&mut [0], 1).unwrap_err();
    assert_eq!(second.receive(&mut [0], 0, 0).err(), Some(error));
}

#[test]
fn a_rank_that_has_stopped_short_is_found_from_calls_later() {
    for hosts in ["aa", "ab"] {
        let outside = std::sync::Barrier::new(2);
        let mut outcomes = on_hosts(hosts, &Settings::default(), |mut world| {
            let (mut other, mut outcome) = (world.duplicate().unwrap(), Ok(()));
            if world.rank() == 0 {
                let sent = (1..12).try_for_each(|len| world.broadcast(&mut vec![0_u8; len], 0));
                outcome = sent.and_then(|()| world.barrier());
            } else {
                world.adjourn();
            }
            // A neighbour can be outside raben. A rank on another host has to wait for something.
            if hosts == "aa" {
                outside.wait();
            } else {
                other.barrier().unwrap()
            }
            outcome
        });
        let error = outcomes.remove(0).unwrap_err().to_string();
        assert!(
            error.contains("(u8 x 1, root 0)") && error.contains("1: no more calls"),
            "{error}"
        );
    }
}
