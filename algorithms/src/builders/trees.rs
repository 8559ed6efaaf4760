//! Reduces that walk the reduction tree itself, and differ in which rank holds each node.
//!
//! Cost: ceil(log2 p) hops. The binomial root receives and reduces n at every hop. In the
//! pipelined tree no rank receives or sends more than 2n, so segments stream through it at a rate
//! that does not depend on p.

use crate::builder::Builder;
use crate::group::{Group, Vector};
use crate::tree::{self, Node};

/// The root holds every node above it, and any other node is held by its first member.
pub(crate) fn binomial(schedule: &mut Builder, group: Group, vector: Vector, root: usize) {
    walk(schedule, group, vector, |node| {
        if node.members().contains(&root) { root } else { node.members().start }
    });
}

/// The root holds the top node. Any other is held by a member next to its split, on the side
/// away from the root, so that no rank holds two.
pub(crate) fn pipelined(schedule: &mut Builder, group: Group, vector: Vector, root: usize) {
    walk(schedule, group, vector, |node| match node.children() {
        None => node.members().start,
        Some(_) if node.members().len() == group.size => root,
        Some([_, right]) => right.members().start - usize::from(right.members().start <= root),
    });
}

/// Each node is held by a member under it, so only the nodes above this rank's leaf concern it.
fn walk(schedule: &mut Builder, group: Group, vector: Vector, holder: impl Fn(&Node) -> usize) {
    let path = group.me.map_or(Vec::new(), |me| path_to(me, group.size));
    let holds = |node: &Node| group.me == Some(holder(node));
    let value = |node: &Node| if node.children().is_some() { vector.target } else { vector.source };

    for depth in (0..tree::height(group.size)).rev() {
        let family = path.get(depth).and_then(|node| Some((node, node.children()?)));
        if let Some((parent, children)) = family.as_ref().filter(|(parent, _)| !holds(parent)) {
            for child in children.iter().filter(|child| holds(child)) {
                schedule.send(value(child), group.rank(holder(parent)));
            }
        }
        schedule.next_round();
        if let Some((_, children)) = family.filter(|(parent, _)| holds(parent)) {
            let operands = children.map(|child| group.operand(holder(&child), value(&child)));
            schedule.combine(vector.target, operands);
        }
    }
}

/// The nodes from the top of the tree down to the leaf of `member`.
fn path_to(member: usize, members: usize) -> Vec<Node> {
    let towards =
        |node: &Node| node.children()?.into_iter().find(|c| c.members().contains(&member));
    std::iter::successors(Some(Node::root(members)), towards).collect()
}
