//! Long scatters on shared memory, whose blocks are copied out of the root's own buffer.

use crate::common::case::cases;
use crate::common::{Deadline, on};
use raben::algorithms::Collective::{Scatter, Scatterv};
use raben::{Communicator, Error, Settings, TransportChoice::Shm, call};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Barrier;
use std::task::{Context, Waker};
use std::time::Duration;

/// Several segments on any machine, and less than a quarter of a usual L3 cache.
const BLOCK: usize = 2_200_001;

fn blocks() -> Vec<u8> {
    (0..4 * BLOCK).map(|index| (index % 251) as u8).collect()
}

fn scatter(world: &mut Communicator) -> raben::Request<call::Scatter<(Vec<u8>, Vec<u8>)>> {
    world.start(call::Scatter::new(blocks(), vec![0; BLOCK], 0))
}

/// Four ranks that do nothing between their calls.
fn unattended(rank: impl Fn(Communicator) -> Result<(), Error> + Sync) {
    let (_deadline, settings) = (Deadline::start(), Settings::default().transport(Shm));
    assert_eq!(settings.progress_thread(false).threads(4, rank).err(), None);
}

#[test]
fn in_every_form_and_layout() {
    for seed in [0, 1000, 2000, 3000] {
        let scatters = || {
            cases(4, BLOCK / 8, seed).filter(|case| {
                matches!(case.algorithm.collective, Scatter | Scatterv)
                    && case.algorithm.name == "direct"
            })
        };
        let all = |mut world| scatters().try_for_each(|case| case.check(&mut world));
        assert_eq!(on(Shm, 4, all).err(), None);
    }
}

#[test]
fn beside_short_blocks_and_with_a_count_that_is_wrong() {
    let (counts, all) = ([BLOCK + 9, 32, 0, 2 * BLOCK], blocks());
    unattended(|mut world| {
        let (rank, start) = (world.rank(), counts[..world.rank()].iter().sum());
        for root in 0..4 {
            let values = if rank == root { all.clone() } else { vec![0; counts[rank]] };
            let values = world.run(call::Scatter::in_place(values, root).with_counts(counts))?;
            let own = if rank == root { &values[start..][..counts[rank]] } else { &values };
            assert!(*own == all[start..][..counts[rank]]);
        }
        let wrong = vec![0; counts[rank] - usize::from(rank == 3)];
        let outcome = world.run(call::Scatter::new(&all, wrong, 1).with_counts(counts));
        let error = outcome.and_then(|_| world.barrier()).unwrap_err().to_string();
        assert!(error.contains("expecting 4400001 from rank 1, which sent 4400002"), "{error}");
        Ok(())
    });
}

#[test]
fn peers_get_their_blocks_while_the_root_is_away() {
    let peers_are_through = Barrier::new(4);
    unattended(|mut world| {
        let mut request = scatter(&mut world);
        while !request.test() && world.rank() > 0 {}
        peers_are_through.wait();
        assert!(request.wait()?.1 == blocks()[world.rank() * BLOCK..][..BLOCK]);
        Ok(())
    });
}

#[test]
fn a_root_that_has_given_up_may_reuse_its_buffer() {
    let [is_overwritten, is_over] = [(); 2].map(|()| Barrier::new(4));
    unattended(|mut world| {
        if world.rank() == 0 {
            world.set_timeout(Some(Duration::from_millis(10)));
            let mut all = blocks();
            let outcome = world.scatter_into(&all, &mut vec![0; BLOCK], 0);
            all.fill(255);
            is_overwritten.wait();
            is_over.wait();
            assert!(matches!(outcome, Err(Error::TimedOut { rank: 1, .. })), "{outcome:?}");
            drop(std::hint::black_box(all));
        } else {
            is_overwritten.wait();
            let mut own = vec![0; BLOCK];
            let outcome = world.scatter_into(&[0_u8; 0], &mut own, 0);
            is_over.wait();
            assert!(!own.contains(&255));
            assert!(matches!(outcome, Err(Error::TimedOut { .. })), "{outcome:?}");
        }
        Ok(())
    });
}

#[test]
fn a_root_that_unwinds_from_its_wait_may_reuse_its_buffer() {
    thread_local!(static FUSE: Cell<Option<u32>> = const { Cell::new(None) });
    fn burn() -> bool {
        assert_ne!(FUSE.replace(FUSE.get().and_then(|left| left.checked_sub(1))), Some(0));
        false
    }
    // The call and an agreement beside it take turns to run the check.
    for fuse in 0..3 {
        let (_deadline, [is_overwritten, is_over]) =
            (Deadline::start(), [(); 2].map(|()| Barrier::new(4)));
        let settings = Settings::default().transport(Shm).progress_thread(false);
        let outcome = settings.interrupted_if(burn).threads(4, |mut world| {
            let (mut copy, mut all, mut own) = (world.duplicate()?, blocks(), vec![0; BLOCK]);
            if world.rank() == 0 {
                let context = &mut Context::from_waker(Waker::noop());
                assert!(pin!(copy.agree_async(true)).poll(context).is_pending());
                FUSE.set(Some(fuse));
                let _ = catch_unwind(AssertUnwindSafe(|| world.scatter_into(&all, &mut own, 0)));
                all.fill(255);
            }
            is_overwritten.wait();
            world.set_timeout(Some(Duration::from_millis(10)));
            let is_served = world.rank() > 0 && world.scatter_into(&all, &mut own, 0).is_ok();
            is_over.wait();
            Ok(is_served)
        });
        assert_eq!(outcome, Ok(vec![false; 4]));
    }
}

#[test]
fn a_root_learns_that_one_peer_has_left_while_another_is_late() {
    let is_over = Barrier::new(4);
    unattended(|mut world| {
        let mut copy = world.duplicate()?;
        let outcome = (world.rank() == 0).then(|| scatter(&mut copy).wait().map(drop));
        if world.rank() == 3 {
            drop(copy);
        }
        is_over.wait();
        assert!(
            matches!(outcome, None | Some(Err(Error::RankLost { rank: 3, .. }))),
            "{outcome:?}"
        );
        Ok(())
    });
}

#[test]
#[cfg(feature = "cli")]
fn a_peer_that_is_forbidden_halfway_is_sent_the_rest() {
    let has_lent = Barrier::new(4);
    unattended(|mut world| {
        let mut request = scatter(&mut world);
        request.test();
        has_lent.wait();
        if world.rank() == 2 {
            request.test();
            crate::common::job::take_away(libc::SYS_process_vm_readv);
        }
        assert!(request.wait()?.1 == blocks()[world.rank() * BLOCK..][..BLOCK]);
        Ok(())
    });
}
