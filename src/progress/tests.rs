use super::{Bell, Hub, Load, Look, Status, Work};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Bad news that shows at a thorough look, once the bell has been slept on.
#[derive(Default)]
struct News {
    has_come: AtomicBool,
    is_heard: AtomicBool,
}

/// It has something to do whenever it is looked at, until the news is heard.
struct Stream(Arc<News>, Instant);

impl Bell for News {
    fn arm(&self) {}

    fn sleep(&self, _: Option<Duration>) {
        self.has_come.store(true, Relaxed);
    }

    fn wake(&self) {}
}

impl News {
    fn listen(&self, look: Look) {
        self.is_heard.fetch_or(look == Look::Thorough && self.has_come.load(Relaxed), Relaxed);
    }
}

impl Work for Stream {
    type Job = ();

    fn accept(&mut self, (): ()) {}

    fn advance(&mut self, look: Look) -> Status {
        self.0.listen(look);
        Status::MOVED
    }

    fn load(&self) -> Load {
        let over = self.0.is_heard.load(Relaxed) || self.1.elapsed() > Duration::from_secs(30);
        Load { jobs: usize::from(!over), heavy: false, over }
    }
}

#[test]
fn work_that_never_pauses_hides_no_bad_news() {
    for (has_thread, has_waiter) in [(false, true), (true, false)] {
        let news = Arc::new(News::default());
        let hub = Hub::new(news.clone(), has_thread);
        let desk = hub.add(Stream(news.clone(), Instant::now()));
        hub.submit(&desk, ());
        if has_waiter {
            hub.wait(|_| if desk.backlog() == 0 { Break(()) } else { Continue(Status::STILL) });
        }
        while desk.backlog() > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        assert!(news.is_heard.load(Relaxed), "with a waiter: {has_waiter}");
    }
}
