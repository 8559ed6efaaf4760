//! Control among a few ranks, with a perfect network and a clock that the test turns.

use super::dispute::HEARING;
use super::*;
use crate::control::NOTE_AFTER;
use crate::op::Sum;
use crate::signature::{Purpose, ReductionId};
use raben_algorithms::Collective;

const LAG: Duration = Duration::from_millis(500);

struct Job {
    ranks: Vec<(State, Stall)>,
    now: Instant,
}

fn begin_allreduce(state: &mut State, len: usize) -> Option<(u64, bool)> {
    let reduction = ReductionId::of::<f32, Sum>();
    let call = Signature {
        collective: Collective::Allreduce,
        purpose: Purpose::Itself,
        len,
        root: 0,
        reduction,
        width: 0,
        algorithm: None,
    };
    state.begin(&call, len as u64)
}

impl Job {
    /// Each rank has begun allreduces of these lengths.
    fn new(calls: &[&[usize]]) -> Self {
        let now = Instant::now();
        let rank = |(rank, lengths): (usize, &&[usize])| {
            let mut state = State::new("world".into(), rank, calls.len(), LAG);
            lengths.iter().for_each(|&len| assert!(begin_allreduce(&mut state, len).is_some()));
            (state, Stall::new(now, calls.len()))
        };
        Self { ranks: calls.iter().enumerate().map(rank).collect(), now }
    }

    /// What `rank` concludes while it waits for `awaited`, with its messages then delivered.
    fn judge(&mut self, rank: usize, awaited: usize) -> Result<Option<Instant>, String> {
        let (state, stall) = &mut self.ranks[rank];
        stall.awaited = vec![awaited];
        let verdict = state.judge(stall, self.now).map_err(|error| error.to_string());
        self.deliver(rank);
        verdict
    }

    fn deliver(&mut self, from: usize) {
        for (to, message) in std::mem::take(&mut self.ranks[from].0.outbox.messages) {
            self.ranks[to].0.receive(from, message);
        }
    }
}

#[test]
fn a_slow_peer_is_sent_one_note_and_then_waited_for_without_end() {
    let mut job = Job::new(&[&[1, 2], &[1]]);
    assert_eq!(job.judge(0, 1), Ok(Some(job.now + NOTE_AFTER)));
    job.now += NOTE_AFTER;
    assert_eq!(job.judge(0, 1), Ok(None));
    assert_eq!(job.ranks[1].0.claims.remove(&0).unwrap().sequence, 2);
    job.now += Duration::from_secs(86_400);
    assert_eq!(job.judge(0, 1), Ok(None));
    assert!(job.ranks[1].0.claims.is_empty());
}

#[test]
fn notes_find_a_disagreement_that_no_header_shows() {
    let mut job = Job::new(&[&[7, 1024], &[7, 1024], &[7, 1024], &[7, 1000]]);
    job.now += NOTE_AFTER;
    for rank in [2, 3, 0, 1, 2] {
        let _ = job.judge(rank, 3 - rank / 3);
    }
    let expected = "ranks disagree about collective 2 on `world`:
  ranks 0-2: allreduce(f32 x 1024, Sum)
  rank 3:    allreduce(f32 x 1000, Sum)";
    assert_eq!(job.judge(3, 2).unwrap_err(), expected);
    assert_eq!(job.judge(0, 3).unwrap_err(), expected);
    assert_eq!(begin_allreduce(&mut job.ranks[0].0, 1), None);
}

#[test]
fn a_rank_that_has_moved_on_answers_for_its_earlier_call() {
    let mut job = Job::new(&[&[5], &[6, 8, 8, 9]]);
    job.now += NOTE_AFTER;
    assert!(job.judge(0, 1).is_ok());
    assert!(job.judge(1, 0).unwrap_err().starts_with("ranks disagree about collective 1 "));
    assert!(job.judge(0, 1).unwrap_err().ends_with("rank 1: allreduce(f32 x 6, Sum)"));
}

#[test]
fn a_dispute_does_not_wait_for_ever_for_a_busy_rank() {
    let mut job = Job::new(&[&[5], &[6]]);
    job.ranks[0].0.dispute(1);
    assert_eq!(job.judge(0, 1), Ok(Some(job.now + HEARING)));
    job.now += HEARING;
    assert!(job.judge(0, 1).unwrap_err().ends_with("rank 1: did not say"));
}

#[test]
fn a_rank_that_has_failed_can_still_abort_earlier_calls() {
    let mut job = Job::new(&[&[1], &[1, 1], &[1, 1]]);
    job.ranks[2].0.give_up(Departure::Panicked);
    job.deliver(2);
    let cause = job.judge(1, 2).unwrap_err();
    assert!(job.judge(0, 1).is_ok());
    job.ranks[1].0.abort(Error::Aborted { rank: 1, reason: String::new() });
    job.deliver(1);
    assert_eq!(job.judge(0, 1), Err(cause));
}

#[test]
fn a_goodbye_fails_only_later_calls() {
    let mut job = Job::new(&[&[1], &[1]]);
    job.ranks[1].0.leave([0].into_iter());
    job.deliver(1);
    assert!(job.judge(0, 1).is_ok());
    begin_allreduce(&mut job.ranks[0].0, 1).unwrap();
    assert_eq!(job.judge(0, 1).unwrap_err(), "rank 1 left after 1 collective");
}

#[test]
fn a_lost_rank_is_named_to_all_once_its_messages_cannot_be_on_their_way() {
    let mut job = Job::new(&[&[1, 1], &[1, 1], &[1], &[1]]);
    job.ranks[0].1.gone = vec![3];
    assert!(job.judge(0, 3).is_ok());
    job.now += LAG;
    let expected = Err("rank 3 is gone: it exited, was killed or was cut off".into());
    assert_eq!(job.judge(0, 3), expected);

    job.ranks[1].0.suffer(Error::RankLost { rank: 0, how: Departure::Vanished });
    assert_eq!(job.judge(1, 0), expected, "the first cause is kept");
    assert!(job.judge(2, 1).is_ok(), "an earlier call goes on");
}
