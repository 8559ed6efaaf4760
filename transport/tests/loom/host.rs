//! The real board, over a model of the doorbells.

#[path = "../../src/host/board.rs"]
pub mod board;

pub struct Host {
    pub rank: usize,
    pub size: usize,
    pub board: board::Board,
}

pub mod doorbell {
    use loom::sync::{Condvar, Mutex};
    use std::sync::Arc;

    #[derive(Clone)]
    pub struct Doorbells {
        rank: usize,
        rung: Arc<Vec<(Mutex<bool>, Condvar)>>,
    }

    impl Doorbells {
        pub fn all(size: usize) -> Vec<Self> {
            let rung = Arc::new((0..size).map(|_| Default::default()).collect());
            (0..size).map(|rank| Self { rank, rung: Arc::clone(&rung) }).collect()
        }

        pub fn ring(&self, rank: usize) {
            *self.rung[rank].0.lock().unwrap() = true;
            self.rung[rank].1.notify_one();
        }

        pub fn clear(&self) {
            *self.rung[self.rank].0.lock().unwrap() = false;
        }

        /// With no timeout, so that loom reports a lost wake-up as a deadlock.
        pub fn sleep(&self) {
            let (rung, changed) = &self.rung[self.rank];
            let mut rung = rung.lock().unwrap();
            while !*rung {
                rung = changed.wait(rung).unwrap();
            }
        }
    }
}
