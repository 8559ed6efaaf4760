//! Sends and receives that go well: their forms, their order and their number.

use crate::common::{Form, TRANSPORTS, everywhere, on, scramble};
use raben::call::{Allreduce, Receive, Received, Send, SendReceive};
use raben::op::Sum;
use raben::{Strided, TransportChoice as Transport, wait_all};
use std::time::Duration;

pub const LONG: usize = 3_000_001;

#[test]
fn messages_go_round_a_ring_in_every_form() {
    for ranks in [1, 2, 3] {
        everywhere(ranks, |mut world| {
            let (rank, after, before) =
                (world.rank(), (world.rank() + 1) % ranks, (world.rank() + ranks - 1) % ranks);
            for (form, len) in Form::ALL.into_iter().zip([0, 1, 1000, 100_000, LONG]) {
                let of = |rank: usize| {
                    (0..len).map(|index| (index * 3 + rank) as u32).collect::<Vec<_>>()
                };
                let received = form.run(
                    &mut world,
                    SendReceive::new(of(rank), after, vec![9; len + 1], before, 5),
                )?;
                assert!(
                    received.len == len && received.buffers.1 == [of(before), vec![9]].concat()
                );
            }
            Ok(())
        });
    }
}

#[test]
fn tags_are_taken_in_any_order_and_each_tags_messages_in_theirs() {
    everywhere(2, |mut world| {
        let lengths = [LONG, 5, 0, 300_000, 7, 1];
        if world.rank() == 0 {
            return (0..)
                .zip(lengths)
                .try_for_each(|(n, len)| world.send(&vec![n as u8; len], 1, n % 3));
        }
        for n in [2, 5, 1, 0, 4, 3] {
            let mut buffer = vec![0_u8; LONG];
            let len = world.receive(&mut buffer, 0, n % 3)?;
            assert!(buffer[..len] == vec![n as u8; lengths[n as usize]]);
        }
        Ok(())
    });
}

#[test]
fn short_messages_never_overtake_those_that_are_queued() {
    const COUNT: u64 = 600;
    let message = |number: u64| {
        let len = if scramble(number).is_multiple_of(8) { 50_000 } else { scramble(number) % 70 };
        (vec![number; len as usize], (scramble(!number) % 2) as u32)
    };
    for transport in TRANSPORTS {
        let outcome = on(transport, 2, |mut world| {
            let (me, mut sends, mut receives) = (world.rank(), Vec::new(), Vec::new());
            for number in 0..COUNT {
                let ((values, tag), mut room) = (message(number), vec![0; 50_000]);
                let (len, form) = (values.len(), scramble(number * 2 + me as u64 + COUNT) % 4);
                match form {
                    0 => assert_eq!(world.sendrecv(&values, 1 - me, &mut room, 1 - me, tag)?, len),
                    1 => sends.push(world.start(Send::new(values.clone(), 1 - me, tag))),
                    _ => world.send(&values, 1 - me, tag)?,
                }
                if form == 3 {
                    receives.push((number, world.start(Receive::new(room, 1 - me, tag))));
                } else {
                    assert!(form == 0 || world.receive(&mut room, 1 - me, tag)? == len);
                    assert!(room[..len] == values, "message {number}");
                }
            }
            for (number, receive) in receives {
                let received = receive.wait()?;
                assert!(received.buffers[..received.len] == message(number).0, "message {number}");
            }
            wait_all(sends).and_then(|_| world.close())
        });
        assert_eq!(outcome, Ok(vec![(); 2]));
    }
}

#[test]
fn started_receives_keep_their_order_whichever_is_waited_for() {
    everywhere(3, |mut world| {
        let me = world.rank();
        let others = [(me + 1) % 3, (me + 2) % 3];
        for round in 0..200_u64 {
            // From each peer come two messages with one tag, and between them one with another.
            let routes = others.into_iter().flat_map(|peer| [0, 1, 0].map(|tag| (peer, tag)));
            let start = |(from, tag)| world.start(Receive::new(vec![0; 3], from, tag));
            let mut receives: Vec<_> = routes.clone().map(start).enumerate().collect();
            let message = |from: usize, at: usize| vec![round + from as u64; 1 + at % 3];
            for (at, (to, tag)) in routes.enumerate() {
                world.send(&message(me, at), to, tag)?;
            }
            receives.rotate_left(scramble(round + me as u64) as usize % 6);
            for (at, receive) in receives {
                let Received { buffers, len, from } = receive.wait()?;
                assert_eq!((from, &buffers[..len]), (others[at / 3], &message(from, at)[..]));
            }
        }
        Ok(())
    });
}

#[test]
fn ranks_that_both_send_first_do_not_wait_for_each_other() {
    everywhere(2, |mut world| {
        let (peer, mut values) = (1 - world.rank(), vec![world.rank(); LONG]);
        world.send(&values, peer, 0)?;
        assert!(world.receive(&mut values, peer, 0)? == LONG && values == vec![peer; LONG]);
        Ok(())
    });
}

#[test]
fn transfers_and_collectives_pass_each_other() {
    everywhere(3, |mut world| {
        let (rank, after, before) = (world.rank(), (world.rank() + 1) % 3, (world.rank() + 2) % 3);
        let receives: Vec<_> =
            (0..100).map(|tag| world.start(Receive::new([0_u32], before, tag))).collect();
        let long = world.start(Send::new(vec![rank; LONG], after, 1000));
        assert_eq!(world.run(Allreduce::in_place([1], Sum))?, [3]);

        let early = (rank == 0).then(|| world.start(Allreduce::in_place([2], Sum)));
        (0..100).rev().try_for_each(|tag| world.send(&[tag], after, tag))?;
        assert!(wait_all(receives)?.into_iter().map(|one| one.buffers[0]).eq(0..100));
        assert!(
            world.run(Receive::new(vec![9; LONG], before, 1000))?.buffers == vec![before; LONG]
        );
        long.wait()?;
        let sum = early.unwrap_or_else(|| world.start(Allreduce::in_place([2], Sum)));
        assert_eq!(sum.wait()?, [6]);
        Ok(())
    });
}

#[test]
fn tens_of_thousands_can_be_outstanding() {
    const MANY: u32 = 50_000;
    on(Transport::Shm, 2, |mut world| {
        if world.rank() == 0 {
            world.barrier()?;
            let sends = (0..MANY).map(|value| world.start(Send::new([value], 1, 0)));
            return wait_all(Vec::from_iter(sends)).map(drop);
        }
        let receives = Vec::from_iter((0..MANY).map(|_| world.start(Receive::new([0_u32], 0, 0))));
        world.barrier()?;
        assert!(wait_all(receives)?.into_iter().map(|one| one.buffers[0]).eq(0..MANY));
        Ok(())
    })
    .unwrap();
}

#[test]
fn receives_from_one_rank_and_from_any_are_served_in_their_order() {
    everywhere(2, |mut world| {
        if world.rank() == 0 {
            world.barrier()?;
            return (0..4).try_for_each(|value| world.send(&[value], 1, 0));
        }
        let any = || Receive::from_any([9], 0);
        let calls = [any(), Receive::new([9], 0, 0), any(), Receive::new([9], 0, 0)];
        let receives = calls.map(|call| world.start(call));
        world.barrier()?;
        assert!(wait_all(receives)?.into_iter().map(|one| one.buffers[0]).eq(0..4));
        Ok(())
    });
}

#[test]
fn a_receive_does_not_time_out_behind_others_that_are_being_served() {
    on(Transport::Shm, 2, |mut world| {
        if world.rank() == 0 {
            let pause = || std::thread::sleep(Duration::from_millis(50));
            return (0..50).inspect(|_| pause()).try_for_each(|_| world.send(&[0], 1, 0));
        }
        world.set_timeout(Some(Duration::from_secs(2)));
        wait_all([(); 50].map(|()| world.start(Receive::new([0], 0, 0)))).map(drop)
    })
    .unwrap();
}

#[test]
fn strided_buffers_travel_in_pieces() {
    everywhere(2, |mut world| {
        let mut memory: Vec<u32> = (0..600_000).collect();
        if world.rank() == 0 {
            return world.send(&Strided::new(&memory, 0, &[(200_000, 3)]), 1, 0);
        }
        world.receive(&mut Strided::new(&mut memory, 1, &[(200_000, 2)]), 0, 0)?;
        assert_eq!(memory[399_997..400_002], [599_994, 399_998, 599_997, 400_000, 400_001]);
        Ok(())
    });
}

#[test]
fn a_rank_that_waits_on_another_communicator_takes_a_long_message() {
    everywhere(2, |mut world| {
        let mut copy = world.duplicate()?;
        if world.rank() == 0 {
            return copy.send(&vec![7; LONG], 1, 0).and_then(|()| world.barrier());
        }
        world.barrier()?;
        assert!(copy.run(Receive::new(vec![0; LONG], 0, 0))?.buffers == vec![7; LONG]);
        Ok(())
    });
}

#[test]
fn a_receive_from_any_rank_serves_senders_in_turn() {
    let sent = std::sync::Barrier::new(4);
    let rank = |mut world: raben::Communicator| {
        let rank = world.rank();
        (0..4).filter(|_| rank > 0).try_for_each(|_| world.send(&[0], 0, 0))?;
        sent.wait();
        let receive = |_| world.receive_any(&mut [0], 0).map(|(_, from)| from);
        (0..12).filter(|_| rank == 0).map(receive).collect::<Result<Vec<_>, _>>()
    };
    let without_thread = raben::Settings::default().progress_thread(false);
    assert_eq!(without_thread.threads(4, rank).unwrap()[0], [1, 2, 3].repeat(4));
}
