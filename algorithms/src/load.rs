//! What an algorithm has in flight at once, which bounds its segments.

use crate::plan::{Capacity, MAX_DEPTH};
use crate::schedule::{Schedule, Step};

/// The vector that spans are measured against: long enough for its blocks to be even.
pub(crate) const TYPICAL: usize = 1 << 32;

#[derive(Debug)]
pub(crate) struct Load {
    /// The most messages that a rank sends in one round.
    pub fan: usize,
    /// The first has the longest message.
    bursts: Vec<Burst>,
}

/// So many messages of at least this length may be waiting.
#[derive(Clone, Copy, Debug)]
struct Burst {
    messages: usize,
    /// How many of them make one segment of a vector.
    in_segment: usize,
    /// How many blocks, or whole segments, each has.
    blocks: usize,
}

impl Load {
    /// From the schedules of some ranks, which may miss a rank that sends `least_fan` in any round.
    pub fn new(samples: &[&Schedule], least_fan: usize, counts_elements: bool) -> Self {
        let fan = |steps: &[Step]| steps.iter().map(|step| step.send.len()).sum::<usize>();
        let of_round = |round: usize| {
            let fans = samples.iter().map(|sample| fan(&sample.rounds[round]));
            let sent = samples.iter().flat_map(|sample| &sample.rounds[round]);
            let taken = samples.iter().flat_map(|sample| &sample.rounds[round + 1]);
            let sent = sent.filter(|step| !step.send.is_empty());
            let messages = sent.chain(taken.filter(|step| step.senders().next().is_some()));
            (messages.map(|step| step.len).max(), fans.fold(least_fan, usize::max))
        };
        let mut rounds = Vec::from_iter((0..samples[0].rounds.len() - 1).map(of_round));
        let whole = if counts_elements { TYPICAL } else { 1 };
        let longest = rounds.iter().filter_map(|round| round.0).max().unwrap_or(whole);
        let fan = rounds.iter().map(|round| round.1).fold(least_fan, usize::max);
        rounds.sort_by_key(|&(len, _)| std::cmp::Reverse(len.unwrap_or(longest)));

        let (mut widest, mut bursts) = ([0; MAX_DEPTH], Vec::new());
        for (len, own) in rounds {
            widest[0] = widest[0].max(own.max(fan.min(2)));
            widest.sort_unstable();
            // A message is taken one round after it is sent, so two of each round may be waiting.
            let messages = 2 * widest.iter().sum::<usize>();
            bursts.push(Burst::new(messages, len.unwrap_or(longest), counts_elements));
        }
        // A lone rank has no round of messages, and needs a bound too.
        bursts.push(Burst::new(0, longest, counts_elements));
        bursts.dedup_by_key(|burst| burst.messages);
        Self { fan, bursts }
    }

    /// For one round of single blocks.
    pub fn of_graph(degree: usize) -> Self {
        Self { fan: degree.max(1), bursts: vec![Burst::new(2 * degree, 1, false)] }
    }

    /// The most bytes in one element.
    pub fn largest_element(&self, capacity: &Capacity) -> usize {
        let bounds = self.bursts.iter().map(|it| capacity.longest(it.messages) / it.blocks);
        bounds.fold(usize::MAX, usize::min)
    }

    /// The most elements in a segment whose messages fit, and have no more than `best` bytes.
    pub fn longest_segment(&self, capacity: &Capacity, best: usize, element_size: usize) -> usize {
        let bound = |burst: &Burst| {
            let bytes = best.min(capacity.longest(burst.messages));
            (bytes / burst.blocks / element_size.max(1)).max(1) * burst.in_segment
        };
        self.bursts.iter().map(bound).fold(usize::MAX, usize::min)
    }
}

impl Burst {
    fn new(messages: usize, len: usize, counts_elements: bool) -> Self {
        // A block of a vector may have been rounded up.
        let (whole, unrounded) = if counts_elements { (TYPICAL, len.max(2) - 1) } else { (1, 1) };
        Self {
            messages,
            in_segment: (whole / unrounded).max(1),
            blocks: len.div_ceil(whole).max(1),
        }
    }
}
