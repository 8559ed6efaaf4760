//! An event loop of your own: the engine is one more descriptor in it, and starts no thread.
//!
//! ```text
//! cargo build --release --bins --examples
//! target/release/raben run -n 4 target/release/examples/event_loop
//! ```

use raben::call::Allreduce;
use raben::op::Sum;
use raben::{Communicator, Error};
use rustix::event::{PollFd, PollFlags, poll};

fn main() -> Result<(), Error> {
    let mut world = Communicator::from_env()?;
    println!("rank {} has {:?}", world.rank(), sums(&mut world)?);
    world.close()
}

fn sums(world: &mut Communicator) -> Result<Vec<usize>, Error> {
    let engine = world.engine();
    let start = |n| world.start(Allreduce::in_place(vec![n; 100_000], Sum));
    let (mut requests, mut sums): (Vec<_>, _) = ((1..=3).map(start).collect(), Vec::new());
    loop {
        let timeout = engine.poll().and_then(|timeout| timeout.try_into().ok());
        for request in requests.extract_if(.., |request| request.test()) {
            sums.push(request.wait()?[0]);
        }
        if requests.is_empty() {
            sums.sort_unstable();
            return Ok(sums);
        }
        // The loop's other descriptors go here too.
        let _ = poll(&mut [PollFd::new(&engine, PollFlags::IN)], timeout.as_ref());
    }
}

#[test]
fn the_loop_alone_gets_the_calls_done() {
    for transport in [raben::TransportChoice::Shm, raben::TransportChoice::Tcp] {
        let all = raben::Settings::default().transport(transport).threads(3, |mut world| {
            std::thread::sleep(std::time::Duration::from_millis(20 * world.rank() as u64));
            let sums = sums(&mut world)?;
            let name =
                |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).ok();
            let mut names =
                std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
            assert!(names.all(|name| name != "raben progress\n"));
            Ok(sums)
        });
        assert_eq!(all, Ok(vec![vec![3, 6, 9]; 3]));
    }
}
