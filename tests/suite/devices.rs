//! What is particular to buffers on a device. `Case` puts them in every collective.

use crate::common::{Form, Sealed, errors, everywhere, on};
use raben::call::{Allreduce, Receive, Send};
use raben::device::Device;
use raben::op::{Mean, Sum};
use raben::{Buffer, Settings, TransportChoice};
use std::sync::atomic::Ordering::Relaxed;

const LONG: usize = 3_000_001;

fn values(rank: usize, len: usize) -> Vec<f32> {
    (0..len).map(|index| ((index % 1009 + 3 * rank) as f32).sqrt()).collect()
}

#[test]
fn ranks_that_mix_memories_get_the_hosts_bits_through_a_few_stages() {
    let all = on(TransportChoice::Shm, 3, |mut world| {
        let mut expected = values(world.rank(), LONG);
        let sealed = Sealed::new(&expected);
        world.allreduce(&mut expected, Mean)?;
        if world.rank() == 1 {
            return world.allreduce(&mut values(1, LONG), Mean);
        }
        world.start(Allreduce::in_place(Device::<f32, _>::new(sealed.clone()), Mean)).wait()?;
        assert!(sealed.elements::<f32>() == expected);
        assert!(sealed.tally.peak.load(Relaxed) <= 18 && sealed.tally.live.load(Relaxed) == 0);
        Ok(())
    });
    assert_eq!(all.err(), None);
}

#[test]
fn the_next_segment_is_on_its_way_and_is_fetched_once() {
    let sealed = Sealed::new(&[1_u8, 2, 3, 4, 5]);
    let (device, mut room) = (Device::<u8, _>::new(sealed.clone()), [0; 2]);
    let counts = || [&sealed.tally.made, &sealed.tally.live].map(|count| count.load(Relaxed));
    device.pack(0, &mut room).unwrap();
    assert_eq!((room, counts()), ([1, 2], [2, 1]));
    device.pack(2, &mut room).unwrap();
    assert_eq!((room, counts()), ([3, 4], [3, 1]));
    device.settle().unwrap();
    assert_eq!(counts(), [3, 0]);
}

#[test]
fn a_start_waits_for_no_copy() {
    let settings = Settings::default().progress_thread(false);
    let sums = settings.threads(2, |mut world| {
        let (sealed, peer) = (Sealed::new(&[7_u32]), 1 - world.rank());
        let device = || Device::<u32, _>::new(sealed.clone());
        let sending = world.start(Send::new(device(), peer, 0));
        assert_eq!(sealed.tally.made.load(Relaxed), 0);
        world.receive(&mut [0_u32], peer, 0).and(sending.wait())?;
        let (before, sum) = (sealed.tally.made.load(Relaxed), Allreduce::in_place(device(), Sum));
        let summing = world.start(sum);
        assert_eq!(sealed.tally.made.load(Relaxed), before);
        summing.wait().map(|_| sealed.elements::<u32>())
    });
    assert_eq!(sums, Ok(vec![vec![14]; 2]));
}

#[test]
fn messages_go_from_device_to_device() {
    everywhere(2, |mut world| {
        for (form, len) in Form::ALL.into_iter().zip([0, 1, 1000, 100_000, LONG / 4]) {
            let sealed = Sealed::new(&values(world.rank(), len));
            let device = Device::<f32, _>::new(sealed.clone());
            match world.rank() {
                0 => drop(form.run(&mut world, Send::new(device, 1, 0))?),
                _ => drop(form.run(&mut world, Receive::new(device, 0, 0))?),
            }
            assert!(sealed.elements::<f32>() == values(0, len));
        }
        Ok(())
    });
}

#[test]
fn every_rank_hears_why_a_device_failed() {
    for (fails_at, is_message) in [(1, false), (9, false), (1, true), (4, true)] {
        let all = errors(3, |world| {
            let sealed = Sealed::new(&vec![1_u32; LONG / 2]);
            sealed.tally.fails_at.store(if world.rank() == 1 { fails_at } else { 0 }, Relaxed);
            let mut device = Device::<u32, _>::new(sealed);
            match world.rank() {
                _ if !is_message => world.allreduce(&mut device, Sum),
                1 => world.send(&device, 0, 0),
                _ => world.receive(&mut device, 1, 0).map(drop),
            }
        });
        let (own, others) = ("the device is exhausted", "rank 1 failed: the device is exhausted");
        assert_eq!(all, [others, own, others].repeat(2));
    }
}

#[test]
fn no_receive_whose_copy_failed_ends_well() {
    everywhere(2, |mut world| {
        let mut copy = world.duplicate()?;
        if world.rank() == 0 {
            copy.send(&[1_u32], 1, 0).and_then(|()| copy.send(&[2_u32], 1, 1))?;
            return world.barrier().and_then(|()| world.barrier());
        }
        world.barrier()?;
        let receives = [0, 1].map(|tag| {
            let sealed = Sealed::new(&[0_u32]);
            sealed.tally.fails_at.store(1, Relaxed);
            copy.start(Receive::new(Device::<u32, _>::new(sealed), 0, tag))
        });
        for receive in receives {
            assert!(receive.wait().unwrap_err().to_string().ends_with("the device is exhausted"));
        }
        world.barrier()
    });
}
