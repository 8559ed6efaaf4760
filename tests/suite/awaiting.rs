//! Requests as futures on tokio.

use crate::common::{Deadline, on_both};
use raben::Settings;
use raben::call::Allreduce;
use raben::op::Sum;
use raben::transport::rendezvous::Seat;
use std::sync::Barrier;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const MOMENT: Duration = Duration::from_millis(5);

fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

/// If an await blocked its worker, the other ranks could never run.
#[test]
fn all_ranks_can_be_tasks_on_one_worker() {
    for thread in [true, false] {
        let (_deadline, settings) =
            (Deadline::start(), &Settings::default().progress_thread(thread));
        let worlds: Vec<_> = std::thread::scope(|scope| {
            let join = |mut seat| scope.spawn(move || settings.join(&mut seat).unwrap());
            let ranks: Vec<_> = Seat::table(4).into_iter().map(join).collect();
            ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
        });
        let rank = |mut world: raben::Communicator| async move {
            sleep(MOMENT * world.rank() as u32).await;
            world.start(Allreduce::in_place(vec![1; 1 << 20], Sum)).await
        };
        let sums = one_thread()
            .block_on(async { JoinSet::from_iter(worlds.into_iter().map(rank)).join_all().await });
        assert!(sums.into_iter().all(|sum| sum.unwrap() == vec![4; 1 << 20]));
    }
}

#[test]
fn select_and_timeout_are_harmless() {
    let timed_out = Barrier::new(2);
    on_both(2, |world| {
        one_thread().block_on(async {
            if world.rank() == 1 {
                timed_out.wait();
            }
            let mut kept = world.start(Allreduce::in_place([1], Sum));
            let lost = world.start(Allreduce::in_place([10], Sum));
            if world.rank() == 0 {
                assert!(timeout(MOMENT, lost).await.is_err());
                tokio::select! {
                    _ = &mut kept => panic!("rank 1 has not begun"),
                    () = sleep(MOMENT) => {}
                }
                timed_out.wait();
            }
            assert_eq!(kept.await, Ok([2]));
            assert_eq!(world.start(Allreduce::in_place([100], Sum)).await, Ok([200]));
        });
    });
}

#[test]
fn a_thousand_requests_can_be_spawned_on_many_workers() {
    on_both(2, |world| {
        Builder::new_multi_thread().worker_threads(3).build().unwrap().block_on(async {
            let spawn =
                |n| tokio::spawn(world.start(Allreduce::in_place(vec![n; 1 + 10 * n], Sum)));
            for (n, task) in (0..1000).map(spawn).collect::<Vec<_>>().into_iter().enumerate() {
                assert_eq!(task.await.unwrap().unwrap()[10 * n], 2 * n);
            }
        });
    });
}
