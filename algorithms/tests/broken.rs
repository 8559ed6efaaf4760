//! The checker catches each kind of flaw that it claims to.

use raben_algorithms::*;

fn span(buffer: Buffer, start: usize, len: usize) -> Span {
    Span { buffer, start, len }
}

/// The flaw found in a sound allreduce of four ranks after `damage`.
fn flaw(name: &str, len: usize, in_place: bool, damage: impl FnOnce(&mut [Schedule])) -> String {
    let algorithm = Algorithm::find(Collective::Allreduce, name).unwrap();
    let placement = Placement::one_host(4);
    let shape = Shape::new(&placement, len);
    let mut schedules: Vec<_> = (0..4).map(|rank| algorithm.schedule(&shape, rank)).collect();
    damage(&mut schedules);
    check(&schedules, &algorithm.goal(&shape), in_place)
        .map_or_else(|f| f.to_string(), |()| "none".into())
}

#[test]
fn swapped_operands() {
    let found = flaw("direct", 2, false, |s| s[2].rounds[1][0].operands.swap(0, 1));
    assert_eq!(found, "rank 2 ends with ((1+0)+(2+3)) of inputs 0 in output 0");
}

#[test]
fn the_right_order_in_the_wrong_tree() {
    let found = flaw("direct", 1, false, |s| {
        let output = span(Buffer::Output, 0, 1);
        let last = s[0].rounds[1][0].operands.pop().unwrap();
        let operands = vec![Operand::Local(output), last];
        s[0].rounds[1].push(Step { len: 1, operands, store: Some(output), send: vec![] });
    });
    assert_eq!(found, "rank 0 ends with (((0+1)+2)+3) of inputs 0 in output 0");
}

#[test]
fn the_ring_does_not_keep_the_tree() {
    let ring = Algorithm::find(Collective::Allreduce, "ring").unwrap();
    let placement = Placement::one_host(4);
    let shape = Shape::new(&placement, 4);
    let schedules: Vec<_> = (0..4).map(|rank| ring.schedule(&shape, rank)).collect();
    assert!(check(&schedules, &Goal { order: Order::Tree, ..ring.goal(&shape) }, false).is_err());
}

#[test]
fn an_operand_used_twice_in_the_ring() {
    let found = flaw("ring", 4, false, |s| {
        let operands = &mut s[1].rounds[1][0].operands;
        operands.push(operands[1]);
    });
    assert!(found.contains("ends with ((((0+1)+1)+2)+3)"), "{found}");
}

#[test]
fn a_read_after_an_overwrite_shows_only_in_place() {
    let clobber = |s: &mut [Schedule]| {
        let operands = vec![Operand::Local(span(Buffer::Input, 0, 1))];
        let store = Some(span(Buffer::Output, 1, 1));
        s[3].rounds[0].push(Step { len: 1, operands, store, send: vec![] });
    };
    assert_eq!(flaw("direct", 2, false, clobber), "none");
    assert!(flaw("direct", 2, true, clobber).starts_with("rank 3 combines inputs of different"));
}

#[test]
fn a_block_in_the_wrong_place() {
    let found = flaw("direct-scatter", 4, false, |s| {
        let [a, b, _] = &mut s[0].rounds[2][..] else { panic!("three blocks arrive") };
        std::mem::swap(&mut a.store, &mut b.store);
    });
    assert_eq!(found, "rank 0 ends with ((0+1)+(2+3)) of inputs 2 in output 1");
}

#[test]
fn malformed_steps() {
    type Damage = fn(&mut Step);
    let cases: [(Damage, &str); 8] = [
        (|step| step.store = Some(span(Buffer::Input, 0, 2)), "writes its input"),
        (|step| step.store = Some(span(Buffer::Output, 1, 2)), "overruns its buffer"),
        (|step| step.store = Some(span(Buffer::Output, 0, 1)), "a span of another length"),
        (|step| step.store = None, "never writes output 0"),
        (
            |step| step.operands[0] = Operand::Local(span(Buffer::Output, 0, 2)),
            "nothing has written",
        ),
        (|step| step.operands[0] = Operand::Local(span(Buffer::Input, 0, 1)), "takes 1 elements"),
        (|step| step.operands[0] = Operand::Peer(1), "two messages from one peer"),
        (|step| step.send.push(4), "not a peer"),
    ];
    for (damage, expected) in cases {
        let found = flaw("direct", 2, false, |s| damage(&mut s[0].rounds[1][0]));
        assert!(found.contains(expected), "{found}");
    }
}

#[test]
fn missing_and_surplus_messages() {
    let missing = flaw("direct", 0, false, |s| s[1].rounds[0][0].send.retain(|&peer| peer != 3));
    assert_eq!(missing, "rank 3 waits forever for rank 1, in round 1");
    let surplus = flaw("direct", 0, false, |s| s[1].rounds[1][0].send.push(0));
    assert_eq!(surplus, "rank 0 leaves a message from rank 1 untaken, in round 2");
}

#[test]
fn a_barrier_that_a_rank_can_leave_early() {
    let found = flaw("direct", 0, false, |s| {
        s[1].rounds[0][0].send.retain(|&peer| peer != 0);
        s[0].rounds[1][0].operands.remove(1);
    });
    assert_eq!(found, "rank 0 finishes without hearing from rank 1");
}

#[test]
fn pipelines_that_need_more_buffering_or_lose_their_order() {
    let algorithm = Algorithm::find(Collective::Allreduce, "rabenseifner").unwrap();
    let placement = Placement::one_host(2);
    let shape = Shape::new(&placement, 64);
    let mut plans = [0, 1].map(|rank| Plan::new(algorithm, &shape, rank, 8));
    let ample = Capacity { message: 4, per_peer: 8, window: 64, at_once: 2 };
    let problem =
        |plans: &[Plan], capacity| check_buffering(plans, 1, capacity).unwrap_err().problem;

    assert_eq!(check_buffering(&plans, 1, ample), Ok(()));
    assert!(problem(&plans, Capacity { per_peer: 1, ..ample }).contains("waits forever"));
    assert!(problem(&plans, Capacity { window: 4, at_once: 1, ..ample }).contains("waits forever"));
    assert!(problem(&plans, Capacity { message: 3, ..ample }).contains("4-byte messages"));
    plans[0].stages.reverse();
    assert!(problem(&plans, ample).contains("wrong message"));
}

#[test]
fn a_block_in_a_cell_of_another_length() {
    let bruck = Algorithm::find(Collective::Allgatherv, "bruck").unwrap();
    let placement = Placement::one_host(3);
    let shape = Shape::new(&placement, 0);
    let mut schedules: Vec<_> = (0..3).map(|rank| bruck.schedule(&shape, rank)).collect();
    schedules[1].cells.swap(1, 2);
    let flaw = check(&schedules, &bruck.goal(&shape), false).unwrap_err();
    assert_eq!(flaw.to_string(), "rank 1 puts a block in a cell of another length, in round 1");
}
