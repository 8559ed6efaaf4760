//! Says what the ranks are doing, from their logbooks: when asked, and when one has waited for long.

use super::meeting::Meeting;
use super::remote::frames::Down;
use raben::transport::logbook::{self, Record, Standing};
use raben::transport::name_ranks;
use raben::transport::rendezvous::launcher::Wait;
use std::collections::{BTreeMap, VecDeque};
use std::os::unix::fs::FileExt;
use std::time::Duration;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, timeout_at};

/// How long the other hosts have to answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// By rank.
pub type Records = BTreeMap<usize, Vec<Record>>;

pub enum Event {
    Asked,
    Stalled {
        rank: usize,
        wait: Wait,
        time: Duration,
    },
    /// Another host's answer.
    Records(Records),
    Notice(String),
}

/// Where a rank's pages are. Reading them needs nothing of the rank, which may be stopped.
#[derive(Clone, Copy, PartialEq)]
pub struct Logbook {
    pub process: i32,
    pub descriptor: i32,
    pub offset: u64,
}

impl Logbook {
    pub fn read(&self) -> std::io::Result<Vec<Record>> {
        let mut bytes = vec![0; logbook::LEN];
        let file = std::fs::File::open(format!("/proc/{}/fd/{}", self.process, self.descriptor))?;
        file.read_exact_at(&mut bytes, self.offset)?;
        Ok(Record::all(&bytes).collect())
    }
}

pub async fn serve(
    mut events: UnboundedReceiver<Event>,
    meeting: Meeting,
    hosts: Vec<UnboundedSender<Down>>,
    size: usize,
) {
    let (mut put_off, mut reported) = (VecDeque::new(), BTreeMap::new());
    // Many ranks may wait for one thing. A call is waited for once, and a peer many times.
    let mut is_repeat = |wait: Wait, time: Duration| {
        let holds = |at: &Instant| matches!(wait, Wait::Call { .. }) || at.elapsed() < time;
        let is_repeat = reported.get(&wait).is_some_and(holds);
        if !is_repeat {
            reported.insert(wait, Instant::now());
        }
        is_repeat
    };
    while let Some(event) = match put_off.pop_front() {
        None => events.recv().await,
        event => event,
    } {
        let mut survey = async || {
            let mut asked = hosts.iter().filter(|host| host.send(Down::Survey).is_ok()).count();
            let (mut records, deadline) = (meeting.records(), Instant::now() + PATIENCE);
            while asked > 0 {
                match timeout_at(deadline, events.recv()).await {
                    Ok(Some(Event::Records(more))) => {
                        (asked, ()) = (asked - 1, records.extend(more))
                    }
                    Ok(Some(other)) => put_off.push_back(other),
                    _ => break,
                }
            }
            records
        };
        let mut text = match event {
            Event::Notice(text) => text,
            Event::Asked => everything(&survey().await, size),
            Event::Stalled { wait, time, .. } if is_repeat(wait, time) => continue,
            Event::Stalled { rank, wait: Wait::Peer(peer), time } => {
                format!("rank {rank} has waited {time:?} to exchange a message with rank {peer}")
            }
            Event::Stalled { rank, wait: Wait::Call { lane, number }, time } => format!(
                "rank {rank} has waited {time:?}{}",
                absentees(&survey().await, rank, lane, number)
            ),
            Event::Records(_) => continue,
        };
        let joining = meeting.joining();
        if !joining.is_empty() {
            text += &format!("\n  waiting for all ranks to join a world: {}", name_ranks(&joining));
        }
        tokio::task::spawn_blocking(|| crate::report(text));
    }
}

/// Which ranks have not entered the call that `waiter` is in, or else have not finished it.
fn absentees(records: &Records, waiter: usize, lane: u64, number: u64) -> String {
    let pages: BTreeMap<_, _> = records
        .iter()
        .filter_map(|(&rank, pages)| Some((rank, pages.iter().find(|page| page.lane == lane)?)))
        .collect();
    let Some(own) = pages.get(&waiter) else { return format!(" in collective {number}") };
    let those = |chosen: &dyn Fn(&Record) -> bool| {
        Vec::from_iter(pages.iter().filter(|one| chosen(one.1)).map(|one| *one.0))
    };
    let (late, inside) =
        (those(&|page| page.begun < number), those(&|page| page.finished < number));
    let call = format!(
        " in collective {number} on `{}`, {}",
        own.name,
        own.describe(number).unwrap_or("a call")
    );
    match late.len() {
        0 => {
            format!(
                "{call}: no rank is known to be late, and it is unfinished on {}",
                name_ranks(&inside)
            )
        }
        count => format!(
            "{call}: {} {} not entered it",
            name_ranks(&late),
            if count == 1 { "has" } else { "have" }
        ),
    }
}

/// Each rank's current and recent calls. Ranks that have done the same are shown together.
fn everything(records: &Records, size: usize) -> String {
    let mut groups: Vec<(String, Vec<usize>)> = Vec::new();
    for rank in 0..size {
        let open = records
            .get(&rank)
            .into_iter()
            .flatten()
            .filter(|page| page.standing != Standing::Closed);
        let text = open.map(history).reduce(|all, one| all + &one);
        let text =
            text.unwrap_or("\n    no communicator: not joined, gone, or out of reach".into());
        match groups.iter_mut().find(|group| group.0 == text) {
            Some((_, ranks)) => ranks.push(rank),
            None => groups.push((text, vec![rank])),
        }
    }
    let groups = groups.iter().map(|(text, ranks)| format!("\n  {}:{text}", name_ranks(ranks)));
    format!("the ranks' collectives, the latest first:{}", groups.collect::<String>())
}

fn history(page: &Record) -> String {
    let mut text = format!("\n    `{}`: ", page.name);
    text += &match page.standing {
        Standing::Failed => "failed".into(),
        _ if page.finished < page.begun => format!("in collective {}", page.begun),
        _ => format!("outside, after {}", page.finished),
    };
    let mut last = page.begun;
    for (first, call) in page.recent.iter().rev() {
        let numbers = if *first < last { format!("{first}-{last}") } else { first.to_string() };
        text += &format!("\n      {numbers}: {call}");
        last = first.saturating_sub(1);
    }
    text
}
