//! The shared-memory protocol under loom, which tries every interleaving and weak-memory outcome.
//!
//! The lane and the board are the real source files. Only the memory and the doorbell under them
//! are models, so a data race or a lost wake-up in the real code fails here.

#![allow(dead_code, unsafe_code, reason = "the real files are here whole, and the model is unsafe")]

#[path = "../../src/copy.rs"]
mod copy;
mod host;
#[path = "../../src/lane.rs"]
mod lane;
mod region;
mod shm;

use copy::copy;
use lane::{Fill, Header, Inbox, Lane, MAX_MESSAGE};
use raben_transport::Error;
use shm::Rank;

const EXPRESS: usize = 8;
const IN_CELL: usize = 100;
const IN_SLOT: usize = 500;

/// Runs `rank` on each of `size` threads. There are two rings of two cells, so that they fill.
fn model(size: usize, preemptions: usize, rank: fn(&mut Rank)) {
    model_rings_of(2, size, preemptions, rank);
}

fn model_rings_of(cells: usize, size: usize, preemptions: usize, rank: fn(&mut Rank)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || {
        let mut ranks = Rank::all(size, cells);
        let mut first = ranks.remove(0);
        let spawn = |mut other| loom::thread::spawn(move || rank(&mut other));
        let others: Vec<_> = ranks.into_iter().map(spawn).collect();
        rank(&mut first);
        others.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn express_cells_change_hands() {
    model(2, 3, |me| {
        for round in 0..3 {
            me.send(&[1 - me.rank], round, EXPRESS);
            me.take(1 - me.rank, round, EXPRESS);
        }
    });
}

#[test]
fn express_and_ring_messages_keep_their_order() {
    model(2, 3, |me| {
        for (number, len) in (0..).zip([IN_CELL, EXPRESS, EXPRESS]) {
            if me.rank == 0 { me.send(&[1], number, len) } else { me.take(0, number, len) }
        }
    });
}

#[test]
fn a_sender_with_full_rings_is_woken_and_reuses_their_cells() {
    model(2, 2, |me| {
        for number in 0..6 {
            if me.rank == 0 { me.send(&[1], number, IN_CELL) } else { me.take(0, number, IN_CELL) }
        }
    });
}

/// Only every second release shows in the word that the sender then polls.
#[test]
fn a_sender_that_is_far_ahead_is_given_room() {
    model_rings_of(4, 2, 1, |me| {
        for number in 0..11 {
            if me.rank == 0 { me.send(&[1], number, IN_CELL) } else { me.take(0, number, IN_CELL) }
        }
    });
}

#[test]
fn a_slot_is_reused_only_once_it_is_given_back() {
    model(2, 2, |me| {
        for number in 0..3 {
            if me.rank == 0 { me.send(&[1], number, 1000) } else { me.take(0, number, 1000) }
        }
    });
}

#[test]
fn slots_and_cells_go_round_in_an_exchange() {
    model(2, 2, |me| {
        for round in 0..3 {
            me.send(&[1 - me.rank], round, IN_SLOT);
            me.take(1 - me.rank, round, IN_SLOT);
        }
    });
}

#[test]
fn a_reply_is_written_over_its_request() {
    model(2, 3, |me| {
        if me.rank == 0 {
            me.send(&[1], 1, IN_SLOT);
            me.take(1, 2, IN_SLOT);
            me.send(&[1], 3, IN_SLOT);
        } else {
            me.until(|lane| lane.receive(0, IN_SLOT).unwrap());
            let increment: &mut Fill = &mut |_, payload| payload.iter_mut().for_each(|b| *b += 1);
            me.until(|lane| lane.reply(0, [2, 0], increment).unwrap().then_some(()));
            me.take(0, 3, IN_SLOT);
        }
    });
}

#[test]
fn a_slot_with_two_readers_waits_for_both() {
    model(3, 1, |me| {
        for number in 0..2 {
            if me.rank == 0 { me.send(&[1, 2], number, 1000) } else { me.take(0, number, 1000) }
        }
    });
}
