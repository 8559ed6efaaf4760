//! One suite of tests for every implementation of [`Transport`].

use crate::{AT_ONCE, MAX_MESSAGE, PER_PEER, WINDOW};
use crate::{Delivery, Error, Fill, Header, Lane, LaneId, Transport, sleep};
use std::assert_matches;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

/// A wait that takes this long has missed its wake-up.
const DEADLINE: Duration = Duration::from_secs(30);
const LENGTHS: [usize; 11] = [0, 1, 31, 32, 33, 480, 481, 4096, 4097, 100_000, MAX_MESSAGE];

/// Tests the transports that `connect` makes: one for each of so many ranks, in rank order.
///
/// # Panics
/// If they break the contract of [`Transport`] or [`Lane`].
pub fn run(connect: impl Fn(usize) -> Vec<Box<dyn Transport>>) {
    let cases: [(usize, fn(Rank)); 13] = [
        (2, messages_arrive_whole_and_in_order),
        (4, one_message_reaches_many),
        (2, a_reply_is_made_from_what_arrived),
        (2, only_the_wanted_message_is_delivered),
        (5, the_promised_room_is_there),
        (3, a_slow_peer_leaves_room_for_others),
        (2, a_full_lane_holds_up_no_other),
        (6, senders_are_listed),
        (4, members_go_by_their_places),
        (1, a_rank_can_wake_itself),
        (2, a_sleeper_is_woken),
        (2, a_closed_lane_never_overtakes_its_message),
        (2, last_words_outlive_their_sender),
    ];
    for (size, case) in cases {
        let (together, transports) =
            (&Barrier { size, arrivals: Mutex::new(0), changed: Condvar::new() }, connect(size));
        assert_eq!(transports.len(), size, "every rank has a transport");
        std::thread::scope(|scope| {
            for (rank, transport) in transports.into_iter().enumerate() {
                let lane =
                    transport.open(LaneId(0), &Vec::from_iter(0..size)).expect("a lane opens");
                scope.spawn(move || case(Rank { rank, size, transport, lane, together }));
            }
        });
    }
}

fn messages_arrive_whole_and_in_order(mut me: Rank) {
    for len in LENGTHS.into_iter().cycle().take(20 * LENGTHS.len()) {
        me.send(&[1 - me.rank], len);
        me.take(1 - me.rank, len);
    }
    me.finish();
}

fn one_message_reaches_many(mut me: Rank) {
    for len in LENGTHS.into_iter().cycle().take(5 * LENGTHS.len()) {
        me.send(&me.others(), len);
        me.others().into_iter().for_each(|peer| me.take(peer, len));
    }
    me.finish();
}

/// A message goes to and fro, and is turned round at each end in one of the two ways.
fn a_reply_is_made_from_what_arrived(mut me: Rank) {
    let peer = 1 - me.rank;
    for len in LENGTHS {
        if me.rank == 0 {
            me.send(&[peer], len);
            me.until(|lane| lane.receive(peer, len));
            let echo: &mut Fill = &mut |inbox, room| room.copy_from_slice(inbox.payload(peer));
            me.until(|lane| Ok(lane.send_with(&[peer], header(0, len), len, echo)?.then_some(())));
            assert!(me.lane.payload(peer).iter().rev().eq(&pattern(0, len)));
            me.lane.release(peer);
            me.take_from(peer, 0, len);
        } else {
            for _ in 0..2 {
                me.until(|lane| lane.receive(peer, len));
                let reverse: &mut Fill = &mut |_, payload| payload.reverse();
                me.until(|lane| Ok(lane.reply(peer, header(0, len), reverse)?.then_some(())));
            }
        }
    }
    me.finish();
}

fn only_the_wanted_message_is_delivered(mut me: Rank) {
    let peer = 1 - me.rank;
    for (turn, len) in LENGTHS.into_iter().cycle().take(12 * LENGTHS.len()).enumerate() {
        (0..2).for_each(|_| me.send(&[peer], len));
        let (right, room) = (header(peer, len), &mut vec![0; len + 1]);
        for (wanted, len) in [([0, 0], len), (right, len + 1)] {
            assert_eq!(me.deliver(peer, wanted, &mut room[..len], None), Delivery::Declined);
        }
        assert!(room.iter().all(|&byte| byte == 0), "a room was written in vain");
        for _ in 0..2 {
            let (room, look) = (&mut vec![0; len], [None, Some(0), Some(MAX_MESSAGE)][turn % 3]);
            match me.deliver(peer, right, room, look) {
                Delivery::Done => assert!(*room == pattern(peer, len), "{len} bytes came damaged"),
                _ => me.take(peer, len),
            }
        }
    }
    me.finish();
}

fn the_promised_room_is_there(mut me: Rank) {
    for len in LENGTHS.into_iter().chain(LENGTHS) {
        let messages =
            (WINDOW / len.next_power_of_two()).max(AT_ONCE).min(PER_PEER * (me.size - 1));
        // News of room may be on its way, but no rank takes anything until all have sent.
        me.others().into_iter().cycle().take(messages).for_each(|peer| me.send(&[peer], len));
        me.together.wait();
        me.others().into_iter().cycle().take(messages).for_each(|peer| me.take(peer, len));
        me.until(|lane| Ok(lane.flush()?.then_some(())));
        me.together.wait();
    }
}

fn a_slow_peer_leaves_room_for_others(mut me: Rank) {
    let (len, payload) = (1000, pattern(0, 1000));
    if me.rank == 0 {
        let offer = |_: &_| me.lane.send(&[1], header(0, len), &payload).expect("rank 1 is there");
        let sent = (PER_PEER..WINDOW / len.next_power_of_two()).take_while(offer).count();
        assert!(sent >= PER_PEER, "a lane took only {sent} messages");
        (0..PER_PEER).for_each(|_| me.send(&[2], len));
        me.until(|lane| lane.flush().and_then(|_| lane.receive(2, 0)));
    } else if me.rank == 2 {
        (0..PER_PEER).for_each(|_| me.take(0, len));
        me.send(&[0], 0);
        me.until(|lane| Ok(lane.flush()?.then_some(())));
    }
    me.together.wait();
}

fn a_full_lane_holds_up_no_other(mut me: Rank) {
    let (peer, payload) = (1 - me.rank, pattern(0, MAX_MESSAGE));
    let mut clogged = me.transport.open(LaneId(7), &[0, 1]).expect("a second lane opens");
    let mut sent = 0;
    while clogged.send(&[peer], [0, 0], &payload).expect("the peer is there") {
        sent += MAX_MESSAGE;
        assert!(sent < 64 * WINDOW, "a lane must not buffer without bound");
    }
    let mut laggards = Vec::new();
    clogged.laggards(&mut laggards);
    assert_eq!(laggards, [peer]);
    me.send(&[peer], MAX_MESSAGE);
    me.take(peer, MAX_MESSAGE);
    me.finish();
}

fn senders_are_listed(mut me: Rank) {
    match me.rank {
        0 => {
            // Taking a message may bring in the next, which must still count.
            for peer in (2..me.size).chain(2..me.size) {
                let mut found = Vec::new();
                me.until(|lane| {
                    lane.senders(&mut found).map(|()| found.contains(&peer).then_some(()))
                });
                me.take(peer, 11);
            }
            assert_eq!(me.lane.receive(1, 0), Ok(None));
        }
        1 => {}
        _ => (0..2).for_each(|_| me.send(&[0], 11)),
    }
    me.finish();
}

fn members_go_by_their_places(mut me: Rank) {
    let members = [3, 0, 2];
    if let Some(place) = members.iter().position(|&member| member == me.rank) {
        me.lane = me.transport.open(LaneId(5), &members).expect("a second lane opens");
        (me.rank, me.size) = (place, members.len());
        return one_message_reaches_many(me);
    }
    me.finish();
}

fn a_rank_can_wake_itself(me: Rank) {
    let start = Instant::now();
    me.transport.wake();
    sleep(me.transport.descriptor(), Some(DEADLINE)).expect("the descriptor can be slept on");
    assert!(start.elapsed() < DEADLINE, "a rank waited in vain");
}

/// First by a message, and then by room for its own.
fn a_sleeper_is_woken(mut me: Rank) {
    let flood = 8 * WINDOW / MAX_MESSAGE;
    let doze = || std::thread::sleep(Duration::from_millis(30));
    if me.rank == 0 {
        me.take(1, 8);
        (0..flood).for_each(|_| me.send(&[1], MAX_MESSAGE));
    } else {
        doze();
        me.send(&[0], 8);
        me.until(|lane| Ok(lane.flush()?.then_some(())));
        doze();
        (0..flood).for_each(|_| me.take(0, MAX_MESSAGE));
    }
    me.finish();
}

/// Both ends begin at once, which is when a transport may use two ways between them.
fn a_closed_lane_never_overtakes_its_message(mut me: Rank) {
    let _first = std::mem::replace(
        &mut me.lane,
        me.transport.open(LaneId(1), &[0, 1]).expect("a lane opens"),
    );
    for name in 2..300 {
        me.send(&[1 - me.rank], 8);
        me.take(1 - me.rank, 8);
        me.until(|lane| Ok(lane.flush()?.then_some(())));
        me.lane = me.transport.open(LaneId(name), &[0, 1]).expect("a lane opens");
    }
    me.finish();
}

fn last_words_outlive_their_sender(mut me: Rank) {
    assert!(!me.transport.is_gone(1 - me.rank));
    me.together.wait();
    if me.rank == 1 {
        me.send(&[0], 1000);
        me.until(|lane| Ok(lane.flush()?.then_some(())));
        drop((me.lane, me.transport));
        return me.together.wait();
    }
    me.together.wait();
    me.take(1, 1000);
    wait(&*me.transport, || {
        let _ = me.lane.receive(1, 0);
        me.transport.is_gone(1).then_some(())
    });
    assert_matches!(me.lane.receive(1, 0), Ok(None) | Err(Error::Lost { rank: 1 }));
}

struct Rank<'a> {
    rank: usize,
    size: usize,
    transport: Box<dyn Transport>,
    lane: Box<dyn Lane>,
    together: &'a Barrier,
}

/// Has a deadline, so that one rank's failure ends the others too.
struct Barrier {
    size: usize,
    arrivals: Mutex<usize>,
    changed: Condvar,
}

impl Barrier {
    fn wait(&self) {
        let mut arrivals = self.arrivals.lock().expect("no rank has failed");
        *arrivals += 1;
        let all = arrivals.next_multiple_of(self.size);
        self.changed.notify_all();
        let waited =
            self.changed.wait_timeout_while(arrivals, DEADLINE, |arrivals| *arrivals < all);
        assert!(waited.is_ok_and(|(_, waited)| !waited.timed_out()), "a rank never came");
    }
}

impl Rank<'_> {
    fn others(&self) -> Vec<usize> {
        (1..self.size).map(|offset| (self.rank + offset) % self.size).collect()
    }

    fn send(&mut self, to: &[usize], len: usize) {
        let (header, payload) = (header(self.rank, len), pattern(self.rank, len));
        self.until(|lane| Ok(lane.send(to, header, &payload)?.then_some(())));
    }

    fn take(&mut self, from: usize, len: usize) {
        self.take_from(from, from, len);
    }

    fn take_from(&mut self, from: usize, author: usize, len: usize) {
        // A wrong guess at the length must do no harm.
        let guess = if len.is_multiple_of(2) { len } else { 5000 };
        assert_eq!(self.until(|lane| lane.receive(from, guess)), header(author, len));
        assert_eq!(self.lane.receive(from, guess), Ok(Some(header(author, len))));
        assert!(self.lane.payload(from) == pattern(author, len), "{len} bytes came damaged");
        self.lane.release(from);
    }

    /// Before each try it may `look` for a message of that length, which must do no harm.
    fn deliver(
        &mut self,
        from: usize,
        header: Header,
        room: &mut [u8],
        look: Option<usize>,
    ) -> Delivery {
        self.until(|lane| {
            look.map(|len| lane.receive(from, len)).transpose()?;
            Ok(Some(lane.deliver(from, header, room)?).filter(|&so| so != Delivery::Pending))
        })
    }

    fn until<T>(
        &mut self,
        mut attempt: impl FnMut(&mut dyn Lane) -> Result<Option<T>, Error>,
    ) -> T {
        wait(&*self.transport, || {
            self.lane.flush().expect("the peers are there");
            attempt(&mut *self.lane).expect("the peers are there")
        })
    }

    fn finish(&mut self) {
        self.until(|lane| Ok(lane.flush()?.then_some(())));
        self.together.wait();
    }
}

/// Sleeps whenever `attempt` fails, so that a lost wake-up shows.
fn wait<T>(transport: &dyn Transport, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        transport.arm();
        let outcome = attempt();
        if outcome.is_none() {
            sleep(transport.descriptor(), Some(DEADLINE)).expect("the descriptor can be slept on");
        }
        transport.disarm();
        assert!(start.elapsed() < DEADLINE, "a rank waited in vain");
        if let Some(value) = outcome {
            return value;
        }
    }
}

fn header(from: usize, len: usize) -> Header {
    [!(from as u64), len as u64]
}

fn pattern(from: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at + at / 251 + from * 7 + len) as u8).collect()
}
