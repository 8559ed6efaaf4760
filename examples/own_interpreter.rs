//! Schedules without the engine. This uses only `raben-algorithms`, and moves values by channels.

use raben_algorithms::tree::Node;
use raben_algorithms::{Algorithm, Collective, Operand, Placement, Schedule, Shape};
use std::sync::mpsc::{Receiver, Sender, channel};

const RANKS: usize = 6;
const LEN: usize = 10;

/// The values are strings, so a result shows the order in which it was combined.
type Values = Vec<String>;

fn interpret(
    schedule: &Schedule,
    input: Values,
    to: &[Sender<Values>],
    from: &[Receiver<Values>],
) -> Values {
    let mut buffers = [input, vec![String::new(); LEN], vec![String::new(); schedule.scratch]];
    for step in schedule.steps() {
        let fetch = |operand: &Operand| match *operand {
            Operand::Local(span) => buffers[span.buffer as usize][span.range()].to_vec(),
            Operand::Peer(rank) => from[rank].recv().expect("the peer runs its schedule"),
        };
        let operands: Vec<_> = step.operands.iter().map(fetch).collect();
        let result = combine(&Node::root(operands.len()), &operands);
        for &rank in &step.send {
            to[rank].send(result.clone()).expect("the peer runs its schedule");
        }
        if let Some(span) = step.store {
            buffers[span.buffer as usize][span.range()].clone_from_slice(&result);
        }
    }
    let [_, output, _] = buffers;
    output
}

fn combine(node: &Node, operands: &[Values]) -> Values {
    let Some(children) = node.children() else { return operands[node.members().start].clone() };
    let [left, right] = children.map(|child| combine(&child, operands));
    left.iter().zip(right).map(|(left, right)| format!("({left}+{right})")).collect()
}

fn results() -> Vec<Values> {
    let rabenseifner = Algorithm::find(Collective::Allreduce, "rabenseifner").expect("it is there");
    let placement = Placement::one_host(RANKS);
    let shape = Shape::new(&placement, LEN);
    let mut senders = vec![Vec::new(); RANKS];
    let mut inbox = || {
        let link = |from: &mut Vec<_>| {
            let (sender, receiver) = channel();
            from.push(sender);
            receiver
        };
        senders.iter_mut().map(link).collect::<Vec<_>>()
    };
    let inboxes: Vec<_> = (0..RANKS).map(|_| inbox()).collect();

    let start = |(rank, (to, from)): (usize, (Vec<_>, Vec<_>))| {
        // A schedule is plain data, so it can be made in one place and run in another.
        let bytes = postcard::to_vec(&rabenseifner.schedule(&shape, rank)).expect("it encodes");
        std::thread::spawn(move || {
            let schedule = postcard::from_bytes(&bytes).expect("it decodes");
            interpret(&schedule, vec![rank.to_string(); LEN], &to, &from)
        })
    };
    let ranks: Vec<_> = senders.into_iter().zip(inboxes).enumerate().map(start).collect();
    ranks.into_iter().map(|rank| rank.join().expect("no rank panics")).collect()
}

fn main() {
    println!("{}", results()[0][0]);
}

#[test]
fn every_element_on_every_rank_is_the_reduction_tree() {
    assert_eq!(results().concat(), ["(((0+1)+(2+3))+(4+5))"; RANKS * LEN]);
}
