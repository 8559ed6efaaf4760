//! The shared-memory transport.
//!
//! Each pair of ranks has rings of *cells* each way, which carry headers and short
//! payloads. Longer payloads go in *slots*, from a pool whose size does not grow with the job.

mod copier;
mod lane;
mod layout;
mod pair;
mod slots;

use crate::host::Host;
use crate::transport::place;
use crate::{AT_ONCE, Error, LaneId, PER_PEER, WINDOW};
use layout::Layout;
use std::sync::Arc;

pub use lane::ShmLane;

/// `members` go by their numbers on the host.
pub(crate) fn open(host: &Arc<Host>, lane: LaneId, members: &[usize]) -> Result<ShmLane, Error> {
    let [widest, layout] =
        [host.size, members.len()].map(|n| Layout::new(n, PER_PEER, (WINDOW, AT_ONCE)));
    let me = place(host.rank, members)?;
    let region = host.lease(lane.0, widest.len(), layout.len(), members)?;
    Ok(ShmLane::new(Arc::clone(host), region, layout, me, members))
}

#[cfg(test)]
mod tests {
    use super::{Layout, PER_PEER, WINDOW, pair::Pair};
    use crate::region::{Region, create_file};
    use std::collections::BTreeSet;

    #[test]
    fn messages_keep_their_order_as_the_counts_wrap() {
        let layout = Layout::new(2, 8, (16 << 10, 0));
        let region = &Region::map(create_file().unwrap(), 0, layout.len()).unwrap();
        let mut ends = [Pair::new(&layout, 0, 1), Pair::new(&layout, 1, 0)];
        ends.iter_mut().for_each(|end| end.start_counting_at(u32::MAX - 103));

        for burst in 0..1000_usize {
            let (from, to) = (burst % 2, 1 - burst % 2);
            let send = |number| {
                let cell =
                    ends[from].vacant(region, if (burst + number) % 3 == 0 { 100 } else { 8 })?;
                ends[from].publish(region, cell);
                Some(cell.at)
            };
            for sent in (0..burst % 43).map_while(send).collect::<Vec<_>>() {
                let cell = ends[to].arrived(region, 0).unwrap();
                assert_eq!(cell.at, sent);
                ends[to].release(region, cell);
            }
            assert!(ends[to].arrived(region, 0).is_none());
        }
    }

    #[test]
    fn a_stream_runs_far_ahead_and_an_exchange_keeps_to_one_ring() {
        let layout = Layout::new(2, PER_PEER, (WINDOW, 0));
        let region = &Region::map(create_file().unwrap(), 0, layout.len()).unwrap();
        let mut ends = [Pair::new(&layout, 0, 1), Pair::new(&layout, 1, 0)];
        let mut cells = BTreeSet::new();
        let mut burst = |from: usize, len: usize, most: usize| {
            let send = |_| {
                let cell = ends[from].vacant(region, len)?;
                ends[from].publish(region, cell);
                Some(cell.at)
            };
            let sent: Vec<_> = (0..most).map_while(send).collect();
            while let Some(cell) = ends[1 - from].arrived(region, 0) {
                ends[1 - from].release(region, cell);
            }
            let released = ends[from].released();
            ends[1 - from].acknowledge(released);
            sent
        };
        (0..100).for_each(|turn| cells.extend(burst(turn % 2, 100, 1)));
        assert_eq!(cells.len(), 2 * PER_PEER);
        // The exchange ended in mid-lap, so it takes a lap to find out.
        assert_eq!(burst(0, 100, 1000).len(), PER_PEER);
        let ahead = [100, 4096, 1 << 19].map(|len| burst(0, len, 1000).len());
        assert_eq!(ahead, [256, 32, PER_PEER]);
    }
}
