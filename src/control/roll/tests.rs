//! Roll calls with a perfect network, and a clock that the test turns.

use super::*;

const TRANSIT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default, PartialEq)]
enum Mood {
    #[default]
    Stuck,
    /// It is outside raben, and reads nothing.
    Busy,
    /// It waits, and has another thread that runs.
    Restless,
    Moving,
    Gone,
}

#[derive(Default)]
struct Rank {
    mood: Mood,
    call: Option<RollCall>,
    tray: Tray,
    letters: Vec<(usize, Message)>,
    verdict: Option<String>,
}

struct Job {
    ranks: Vec<Rank>,
    now: Instant,
    ticks: u64,
}

impl Job {
    fn new(moods: &[Mood]) -> Self {
        let ranks = moods.iter().map(|&mood| Rank { mood, ..Rank::default() }).collect();
        Self { ranks, now: Instant::now(), ticks: 0 }
    }

    /// Returns the ranks that have had a verdict by then.
    fn run(&mut self, seconds: u64) -> Vec<usize> {
        let (end, size) = (self.now + Duration::from_secs(seconds), self.ranks.len());
        while self.now < end {
            (self.now, self.ticks) = (self.now + TICK, self.ticks + 1);
            (0..size).for_each(|rank| self.attend(rank));
        }
        (0..size).filter(|&rank| self.ranks[rank].verdict.is_some()).collect()
    }

    fn attend(&mut self, me: usize) {
        let moods = Vec::from_iter(self.ranks.iter().map(|rank| rank.mood));
        let Rank { mood, call, tray, letters, verdict } = &mut self.ranks[me];
        if matches!(mood, Mood::Busy | Mood::Gone) || verdict.is_some() {
            return *call = None;
        }
        let lap = self.ticks << 32 | (me as u64) << 24;
        let call = call.get_or_insert(RollCall::new([me, moods.len()], TRANSIT, lap, self.now));
        let position = if *mood == Mood::Moving { self.ticks } else { 0 };
        let waits_for = if me == 2 { "a receive" } else { "a barrier" }.into();
        let stance = || (*mood != Mood::Restless).then_some(Stance { position, waits_for });
        let world = (self.now, |rank: usize| moods[rank] == Mood::Gone);
        *verdict =
            call.attend(letters.drain(..), world, stance, tray).err().map(|it| it.to_string());
        for (to, message) in std::mem::take(&mut tray.outbox) {
            self.ranks[to].letters.push((me, message));
        }
    }
}

#[test]
fn all_get_the_verdict_once_any_message_would_have_come() {
    let mut job = Job::new(&[Mood::Stuck; 5]);
    assert_eq!((job.run(6), job.run(2)), (vec![], vec![0, 1, 2, 3, 4]));
    let expected = "all ranks are waiting, and none can go on:\n  ranks 0-1: a barrier\n  \
                    rank 2:    a receive\n  ranks 3-4: a barrier";
    assert!(job.ranks.iter().all(|rank| rank.verdict.as_deref() == Some(expected)));
}

#[test]
fn any_one_rank_that_could_act_keeps_it_off_and_is_not_flooded() {
    for mood in [Mood::Busy, Mood::Restless, Mood::Moving] {
        for rank in 0..3 {
            let mut job = Job::new(&[Mood::Stuck; 3]);
            job.ranks[rank].mood = mood;
            assert_eq!(job.run(600), []);
            assert!(job.ranks[rank].letters.len() <= 2);
            job.ranks[rank].mood = Mood::Stuck;
            assert_eq!(job.run(22), [0, 1, 2]);
        }
    }
}

#[test]
fn ranks_that_leave_are_passed_over_even_with_the_roll() {
    for leavers in 1..0b1111 {
        let mood = |rank: usize| if leavers >> rank & 1 == 1 { Mood::Busy } else { Mood::Stuck };
        let mut job = Job::new(&[0, 1, 2, 3].map(mood));
        assert_eq!(job.run(10), []);
        job.ranks.iter_mut().filter(|it| it.mood == Mood::Busy).for_each(|it| it.mood = Mood::Gone);
        assert_eq!(job.run(10), Vec::from_iter((0..4).filter(|&rank| mood(rank) == Mood::Stuck)));
    }
}

#[test]
fn a_rank_that_has_been_away_between_two_laps_puts_it_off() {
    for after in [Mood::Stuck, Mood::Gone] {
        let mut job = Job::new(&[Mood::Stuck; 3]);
        job.run(4);
        job.ranks[1].mood = Mood::Busy;
        job.run(1);
        job.ranks[1].mood = after;
        assert_eq!(job.run(6), []);
        assert!(job.run(3).contains(&2));
    }
}
