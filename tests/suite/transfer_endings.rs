//! Sends and receives that are refused or cancelled, or whose peer fails, leaves or closes.

use crate::common::{everywhere, on};
use crate::transfers::LONG;
use raben::call::{Receive, Send};
use raben::{Buffer, BufferMut, Departure, Error, TransportChoice as Transport, wait_all};
use std::assert_matches;
use std::time::Duration;

#[test]
fn an_engine_can_be_dropped_while_a_receive_blocks() {
    let outcome = raben::Settings::default().progress_thread(false).threads(2, |mut world| {
        let (_deadline, mut other) = (crate::common::Deadline::start(), world.duplicate()?);
        if world.rank() == 1 {
            return other.barrier().and_then(|()| world.send(&[1], 0, 0));
        }
        let engine = world.engine();
        std::thread::scope(|scope| {
            let receive = scope.spawn(|| world.receive(&mut [0], 1, 0));
            std::thread::sleep(Duration::from_millis(50));
            drop(engine);
            other.barrier().and(receive.join().unwrap().map(drop))
        })
    });
    assert_eq!(outcome, Ok(vec![(); 2]));
}

#[test]
fn a_cause_that_is_too_long_for_a_message_is_cut_short() {
    let outcome = on(Transport::Shm, 2, |mut world| {
        let problem = "é".repeat(1 << 20);
        let _ = world.team(2, |member| match member.rank() {
            0 => Err::<(), _>(Error::InvalidArgument { problem: problem.clone() }),
            _ => Ok(()),
        });
        world.barrier()
    });
    assert!(outcome.unwrap_err().to_string().len() < 1100);
}

#[test]
fn a_buffer_that_panics_on_a_message_that_came_early_fails_its_receive() {
    struct Brittle;
    impl Buffer for Brittle {
        type Element = u8;

        fn element_count(&self) -> usize {
            1
        }

        fn contiguous(&self) -> Option<&[u8]> {
            None
        }
    }
    impl BufferMut for Brittle {
        fn contiguous_mut(&mut self) -> Option<&mut [u8]> {
            None
        }

        fn unpack(&mut self, _: usize, _: &[u8]) -> Result<(), Error> {
            std::panic::resume_unwind(Box::new(()))
        }
    }
    let lost = Error::RankLost { rank: 0, how: Departure::Panicked };
    everywhere(1, |mut world| {
        world.send(&[7_u8], 0, 0)?;
        assert_eq!(world.receive(&mut Brittle, 0, 0), Err(lost.clone()));
        Ok(())
    });
    everywhere(1, |mut world| {
        world.send(&[7_u8], 0, 0)?;
        let receive = world.start(Receive::new(Brittle, 0, 0));
        receive.cancel();
        assert_eq!(receive.wait().err(), Some(lost.clone()));
        Ok(())
    });
}

#[test]
fn a_message_that_does_not_fit_is_kept_for_a_receive_that_does() {
    everywhere(2, |mut world| {
        let error = world.send(&[0], 2, 0).unwrap_err();
        assert_eq!(error.to_string(), "peer 2 is out of range: the ranks are 0 to 1");
        if world.rank() == 0 {
            world.send(&[1, 2, 3], 1, 9)?;
            return world.close();
        }
        let short = world.receive(&mut [0; 2], 0, 9).unwrap_err().to_string();
        assert_eq!(short, "rank 0 sent i32 x 3 with tag 9, and the buffer is i32 x 2");
        let other = world.receive(&mut [0.0_f32; 3], 0, 9).unwrap_err().to_string();
        assert_eq!(
            other,
            "rank 0 sent 12 bytes of another type with tag 9, and the buffer is f32 x 3"
        );
        assert_eq!(world.run(Receive::new([0; 3], 0, 9))?.buffers, [1, 2, 3]);
        world.close()
    });
}

#[test]
fn a_peer_that_leaves_is_named_after_its_last_message() {
    everywhere(2, |mut world| {
        let mut copy = world.duplicate()?;
        if world.rank() == 0 {
            let unmatched = copy.start(Receive::new([0], 1, 1));
            copy.send(&[7], 1, 0)?;
            drop(copy);
            assert_eq!(unmatched.wait(), Err(Error::Closed));
            return world.barrier();
        }
        let lost = copy.receive(&mut [0], 0, 1);
        assert_matches!(
            lost,
            Err(Error::RankLost { rank: 0, how: Departure::Left { .. } | Departure::Vanished })
        );
        assert_eq!(copy.run(Receive::new([0], 0, 0))?.buffers, [7]);
        assert_matches!(copy.send(&vec![0; 10 * LONG], 0, 0), Err(Error::RankLost { rank: 0, .. }));
        world.barrier()
    });
}

#[test]
fn close_delivers_what_is_wanted_and_discards_the_rest() {
    everywhere(3, |mut world| {
        if world.rank() == 0 {
            let send = |(len, tag)| world.start(Send::new(vec![7_u8; len], 1, tag));
            let sends = [(3 * LONG, 1), (0, 1), (5 * LONG, 0)].map(send);
            world.close()?;
            assert!(sends.iter().all(|send| format!("{send:?}").contains("done: true")));
            return wait_all(sends).map(drop);
        }
        let wanted =
            (world.rank() == 1).then(|| world.start(Receive::new(vec![0_u8; 5 * LONG], 0, 0)));
        world.close()?;
        assert!(wanted.is_none_or(|wanted| wanted.wait().unwrap().buffers == vec![7; 5 * LONG]));
        Ok(())
    });
}

#[test]
fn a_receive_from_ranks_that_are_closing_gets_what_they_sent_and_then_an_error() {
    everywhere(3, |mut world| {
        if world.rank() == 0 {
            let closing = Error::RankLost { rank: 2, how: Departure::Closing };
            assert_eq!(world.receive(&mut [0], 2, 0), Err(closing));
            assert_eq!(world.receive_any(&mut vec![0_u8; LONG], 1)?, (LONG, 2));
            let none = world.receive_any(&mut [0], 1);
            assert_matches!(none, Err(Error::RankLost { how: Departure::Closing, .. }));
        } else if world.rank() == 2 {
            drop(world.start(Send::new(vec![0_u8; LONG], 0, 1)));
        }
        world.close()
    });
}

#[test]
fn a_cancelled_receive_leaves_its_message_to_the_next() {
    everywhere(2, |mut world| {
        let peer = 1 - world.rank();
        let [first, second] = [(); 2].map(|()| world.start(Receive::new([0], peer, 0)));
        first.cancel();
        world.barrier()?;
        world.send(&[7], peer, 0)?;
        assert_eq!((first.wait(), second.wait()?.buffers), (Err(Error::Cancelled), [7]));
        world.scope(|scope| {
            scope.start(Receive::new([0], peer, 1)).cancel();
            Ok(())
        })?;
        world.barrier()
    });
}

#[test]
fn cancelling_a_receive_does_not_take_a_message_that_has_come() {
    let step = std::sync::Barrier::new(2);
    let rank = |mut world: raben::Communicator| {
        let receive = (world.rank() == 0).then(|| world.start(Receive::new([0], 1, 0)));
        step.wait();
        let sent = if receive.is_none() { world.send(&[7], 0, 0) } else { Ok(()) };
        step.wait();
        let Some(receive) = receive else { return sent };
        receive.cancel();
        assert_eq!(receive.wait(), Err(Error::Cancelled));
        assert_eq!(world.run(Receive::new([0], 1, 0))?.buffers, [7]);
        Ok(())
    };
    raben::Settings::default().progress_thread(false).threads(2, rank).unwrap();
}

#[test]
fn a_receive_from_any_rank_hears_why_one_has_abandoned_the_communicator() {
    everywhere(3, |mut world| {
        let mut copy = world.duplicate()?;
        if world.rank() == 0 {
            let how = Departure::Failed { cause: "bad task".into() };
            assert_eq!(copy.receive_any(&mut [0], 0), Err(Error::RankLost { rank: 2, how }));
        } else if world.rank() == 2 {
            copy.abandon("bad task");
        }
        world.barrier()
    });
}

#[test]
fn a_scope_that_fails_does_not_wait_for_an_answer_it_never_asked_for() {
    everywhere(2, |mut world| {
        let (peer, mut answer) = (1 - world.rank(), [0]);
        let outcome = world.scope(|scope| {
            drop(scope.start(Receive::new(&mut answer, peer, 0)));
            scope.run(Send::new([1], 9, 0))
        });
        assert_matches!(outcome, Err(Error::InvalidArgument { .. }));
        world.barrier()
    });
}

#[test]
fn a_receive_from_any_rank_keeps_each_senders_order_and_outlasts_those_that_leave() {
    everywhere(4, |mut world| {
        let (rank, lengths) = (world.rank(), [1, LONG, 0, 300]);
        if rank > 0 {
            std::thread::sleep(Duration::from_millis(40 * (rank as u64 - 1)));
            world.send(&[0_u8], 0, 8)?;
            return lengths.iter().try_for_each(|&len| world.send(&vec![rank as u8; len], 0, 7));
        }
        let (mut buffer, mut seen) = (vec![0_u8; LONG], [const { Vec::new() }; 4]);
        for _ in 0..12 {
            let (len, from) = world.receive_any(&mut buffer, 7)?;
            assert!(buffer[..len] == vec![from as u8; len]);
            seen[from].push(len);
        }
        assert_eq!(seen[1..], [lengths; 3]);
        let error = world.receive_any(&mut buffer, 7).unwrap_err();
        assert_matches!(error, Error::RankLost { how: Departure::Left { .. }, .. });
        Ok(())
    });
}

#[test]
fn a_receive_from_any_rank_names_one_that_is_lost_while_others_wait() {
    everywhere(3, |mut world| {
        let mut copy = world.duplicate()?;
        if world.rank() == 0 {
            assert_eq!(copy.receive_any(&mut [0], 0).unwrap_err().culprit(), Some(2));
        } else if world.rank() == 2 {
            let dies = std::panic::AssertUnwindSafe(move || {
                let _held = copy;
                std::panic::resume_unwind(Box::new(()));
            });
            assert!(std::panic::catch_unwind(dies).is_err());
        }
        world.barrier()
    });
}

#[test]
fn elements_of_no_bytes_are_refused_since_they_could_not_be_counted() {
    everywhere(1, |mut world| {
        assert_matches!(world.send(&[(); 5], 0, 0), Err(Error::Unsupported { .. }));
        Ok(())
    });
}

#[test]
fn a_lone_rank_receives_only_what_it_has_sent() {
    everywhere(1, |mut world| {
        world.send(&[7], 0, 0)?;
        assert_eq!(world.receive_any(&mut [0], 0)?, (1, 0));
        let long = world.start(Send::new(vec![0_u8; 64 << 20], 0, 1));
        let behind = world.start(Send::new([8], 0, 2));
        assert_eq!(world.receive_any(&mut [0], 2)?, (1, 0));
        long.wait().and(behind.wait())?;
        let mut ahead = world.start(Receive::from_any([0], 3));
        for error in [world.receive_any(&mut [0], 0).err(), world.receive(&mut [0], 0, 0).err()] {
            assert!(error.unwrap().to_string().starts_with("only this rank could send"));
        }
        assert!(!ahead.test());
        world.send(&[9], 0, 3)?;
        assert_eq!(ahead.wait()?.buffers, [9]);
        Ok(())
    });
}
