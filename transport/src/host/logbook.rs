//! Where each rank of a host writes down how far it has got.
//!
//! A rank that is dead, stopped or busy cannot be asked. Its neighbours and its launcher read this
//! instead. Writing costs a store to a cache line that nobody else has.

use crate::region::{Region, WideWords};
use crate::{Error, LaneId, lock};
use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The lanes that a rank keeps a page for at one time. Others go unrecorded.
const PAGES: usize = 128;
const RECENT: usize = 8;
/// Peers share a count of messages, where there are more than this.
const TALLIES: usize = 64;

/// The bytes of one rank's pages.
pub const LEN: usize = PAGES * size_of::<Layout>();

/// A text of up to 120 bytes, in the form that is quickest to write down.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Label([u64; 15]);

/// Whether a rank is still using a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// It is, unless it has died.
    Open,
    /// It has left in good order.
    Closed,
    /// It has failed, and its peers are being told why.
    Failed,
}

/// A copy of a page. That of a running rank may be out of step with itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The lane that it is about.
    pub lane: u64,
    /// What the rank calls it.
    pub name: String,
    /// Whether it is in use.
    pub standing: Standing,
    /// The calls that the rank has begun.
    pub begun: u64,
    /// Those that it has finished.
    pub finished: u64,
    /// The latest runs of equal calls, the oldest first, each with the number of its first.
    pub recent: Vec<(u64, String)>,
    sent: Vec<u64>,
}

/// One rank's page about one lane.
pub struct Page {
    book: Arc<Logbook>,
    index: usize,
    words: WideWords<{ size_of::<Layout>() / 8 }>,
    runs: usize,
    /// The keys of the labels in the recent runs.
    keys: [Option<u64>; RECENT],
}

pub(crate) struct Logbook {
    region: Arc<Region>,
    rank: usize,
    in_use: Mutex<[bool; PAGES]>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Layout {
    /// Zero on a page that was never used, and on all after it.
    lane_plus_one: u64,
    standing: u64,
    begun: u64,
    finished: u64,
    name: Label,
    recent: [Run; RECENT],
    sent: [u64; TALLIES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Run {
    first: u64,
    count: u64,
    call: Label,
}

impl Label {
    /// Stands for a number that is written down apart, so that one label serves for any.
    pub const COUNT: char = '\u{1}';

    /// As much of `text` as fits.
    pub fn new(text: &str) -> Self {
        let (mut label, len) = (Self::zeroed(), text.floor_char_boundary(size_of::<Self>()));
        bytemuck::bytes_of_mut(&mut label)[..len].copy_from_slice(&text.as_bytes()[..len]);
        label
    }

    /// The text, as a [`Record`] has it.
    pub fn text(&self, count: u64) -> String {
        let text = String::from_utf8_lossy(bytemuck::bytes_of(self));
        text.replace(Self::COUNT, &count.to_string()).replace(char::is_control, "")
    }
}

impl Record {
    /// The pages in use, from the [`LEN`] bytes that a rank has.
    pub fn all(bytes: &[u8]) -> impl Iterator<Item = Self> {
        let (pages, _) = bytes.as_chunks::<{ size_of::<Layout>() }>();
        pages.iter().map_while(|page| Self::of(&bytemuck::cast(*page)))
    }

    /// `None` for a call that is yet to come, or forgotten.
    pub fn describe(&self, call: u64) -> Option<&str> {
        let run = self.recent.iter().rfind(|(first, _)| (*first..=self.begun).contains(&call));
        run.map(|(_, text)| text.as_str())
    }

    /// No fewer than the messages that the rank has counted as sent to `peer`.
    pub fn sent_to(&self, peer: usize) -> u64 {
        self.sent.get(peer % TALLIES).copied().unwrap_or(u64::MAX)
    }

    fn of(page: &Layout) -> Option<Self> {
        let runs = page.recent.iter().filter(|run| run.first > 0);
        let mut recent: Vec<_> = runs.map(|run| (run.first, run.call.text(run.count))).collect();
        recent.sort_unstable();
        let standings = [Standing::Open, Standing::Closed, Standing::Failed];
        Some(Self {
            lane: page.lane_plus_one.checked_sub(1)?,
            name: page.name.text(0),
            standing: standings[page.standing.min(2) as usize],
            begun: page.begun,
            finished: page.finished,
            recent,
            sent: page.sent.into(),
        })
    }
}

impl Page {
    /// The call with this number has begun.
    #[inline]
    pub fn begin(&self, call: u64) {
        self.write(offset_of!(Layout, begun), &[call]);
    }

    /// All that the call owes its peers is on its way.
    #[inline]
    pub fn finish(&self, call: u64) {
        self.write(offset_of!(Layout, finished), &[call]);
    }

    /// What the calls from this one on are. Labels that have the same `key` are taken to be equal.
    #[inline]
    pub fn describe(&mut self, first: u64, key: u64, call: &Label, count: u64) {
        let run = self.runs % RECENT;
        let at = offset_of!(Layout, recent) + run * size_of::<Run>();
        self.write(at, &[first, count]);
        if self.keys[run].replace(key) != Some(key) {
            self.write(at + offset_of!(Run, call), &call.0);
        }
        self.runs += 1;
    }

    /// A message is about to be offered to `peer`, or with -1, has been turned down.
    #[inline]
    pub fn count_sent(&self, peer: usize, messages: i64) {
        let count = &self.words.get()[offset_of!(Layout, sent) / 8 + peer % TALLIES];
        count.store(count.load(Relaxed).wrapping_add_signed(messages), Relaxed);
    }

    /// Says whether the lane is still in use.
    pub fn set_standing(&self, standing: Standing) {
        self.write(offset_of!(Layout, standing), &[standing as u64]);
    }

    #[inline(always)]
    fn write(&self, at: usize, values: &[u64]) {
        let words = &self.words.get()[at / 8..][..values.len()];
        words.iter().zip(values).for_each(|(word, &value)| word.store(value, Relaxed));
    }
}

/// It stays readable until another lane needs it.
impl Drop for Page {
    fn drop(&mut self) {
        lock(&self.book.in_use)[self.index] = false;
    }
}

impl Logbook {
    pub(crate) fn map(file: &OwnedFd, at: u64, rank: usize, size: usize) -> Result<Self, Error> {
        Ok(Self {
            region: Arc::new(Region::map(file, at, size * LEN)?),
            rank,
            in_use: [false; PAGES].into(),
        })
    }

    pub(crate) fn open(self: &Arc<Self>, lane: LaneId, name: &str) -> Option<Page> {
        let mut in_use = lock(&self.in_use);
        let index = in_use.iter_mut().position(|used| !std::mem::replace(used, true))?;
        let words = WideWords::new(&self.region, self.rank * LEN + index * size_of::<Layout>());
        let page = Page { book: Arc::clone(self), index, words, runs: 0, keys: [None; RECENT] };
        // The page goes by no lane's name while it is cleared.
        let blank = Layout { lane_plus_one: u64::MAX, name: Label::new(name), ..Layout::zeroed() };
        page.write(0, bytemuck::cast_slice(&[blank]));
        page.write(0, &[lane.0 + 1]);
        Some(page)
    }

    pub(crate) fn read(&self, rank: usize, lane: LaneId) -> Option<Record> {
        let load = |word: &AtomicU64| word.load(Relaxed);
        let pages = self.region.wide_words(rank * LEN, LEN / 8).chunks(size_of::<Layout>() / 8);
        let mut used = pages.take_while(|page| load(&page[0]) != 0);
        let page = used.find(|page| load(&page[0]) == lane.0 + 1)?;
        Record::all(bytemuck::cast_slice(&Vec::from_iter(page.iter().map(load)))).next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_neighbour_reads_the_latest_calls_and_a_reused_page_starts_blank() {
        let file = crate::region::create_file().unwrap();
        let [reader, writer] =
            [0, 1].map(|rank| Arc::new(Logbook::map(&file, 0, rank, 2).unwrap()));
        let mut page = writer.open(LaneId(3), "world").unwrap();
        (1..=20).for_each(|run| {
            page.describe(2 * run, run, &Label::new(&"\u{1}é".repeat(9 * run as usize)), run)
        });
        page.begin(41);
        drop(page);
        let record = reader.read(1, LaneId(3)).unwrap();
        assert_eq!(record.describe(41), Some(&*"20é".repeat(40)));
        assert_eq!([25, 26, 42].map(|call| record.describe(call).is_some()), [false, true, false]);

        let pages: Vec<_> = (4..).map_while(|lane| writer.open(LaneId(lane), "")).collect();
        assert_eq!((pages.len(), reader.read(1, LaneId(4)).unwrap().begun), (PAGES, 0));
        assert!(reader.read(1, LaneId(3)).is_none());
    }
}
