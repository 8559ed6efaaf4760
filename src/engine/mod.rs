//! Runs plans over a transport. The thread that makes a call drives it.

mod plans;
mod run;
mod step;
mod wait;

pub(crate) use run::Data;

use crate::control::{Controller, Stall};
use crate::signature::{Kind, Signature};
use crate::{Departure, Error};
use plans::{Plans, Prepared};
use raben_algorithms::{Machine, Operand, Placement, Planner};
use raben_transport::{Lane, LaneId, Transport};
use run::{Halt, Run, Workspace};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};
use wait::Wait;

/// Most waits on a core of one's own end within this many polls.
const SPINS: u32 = 128;
/// How long a rank that is leaving waits for its goodbyes to go out.
const LINGER: Duration = Duration::from_millis(100);

pub(crate) struct Engine {
    pub rank: usize,
    pub size: usize,
    plans: Plans,
    driver: Driver,
    /// A forked child holds a copy of the engine, and must not speak for the rank.
    process: u32,
}

struct Driver {
    lane: Box<dyn Lane>,
    workspace: Workspace,
    control: Controller,
    transport: Box<dyn Transport>,
    /// Polls of a missing message between two looks at the clock and at who needs the core.
    spins: u32,
}

impl Engine {
    pub fn new(
        transport: Box<dyn Transport>,
        rank: usize,
        size: usize,
        machine: Machine,
    ) -> Result<Self, Error> {
        let plans = Plans::new(Planner::new(Placement::one_host(size), machine), rank, size);
        let control =
            Controller::new(transport.open(LaneId(0))?, rank, size, transport.delivery_lag());
        let (lane, spins) =
            (transport.open(LaneId(1))?, if machine.crowding > 1 { 0 } else { SPINS });
        let driver = Driver { lane, workspace: Workspace::new(), control, transport, spins };
        Ok(Self { rank, size, plans, driver, process: std::process::id() })
    }

    pub fn run(&mut self, signature: &Signature, data: &mut Data) -> Result<(), Error> {
        let call = match self.plans.get(signature) {
            Ok(call) => call,
            Err(refusal) => return Err(self.refuse(*signature, refusal)),
        };
        let sequence = self.driver.control.state.begin(signature)?;
        catch_unwind(AssertUnwindSafe(|| {
            self.driver.complete(Run::new(sequence, call), call, data)
        }))
        .unwrap_or_else(|_| Err(self.driver.control.give_up(Departure::Panicked)))
    }

    /// Counts a call that this rank will not make, so that peers that do make it find out.
    #[cold]
    pub fn refuse(&mut self, signature: Signature, refusal: Error) -> Error {
        self.driver
            .control
            .refuse(Signature { kind: Kind::Refused, ..signature })
            .err()
            .unwrap_or(refusal)
    }

    /// Makes the next call fail if a message from an earlier one lies unread.
    pub fn look_for_strays(&mut self) {
        let Driver { lane, control, .. } = &mut self.driver;
        for peer in lane.senders().unwrap_or_default() {
            if let Ok(Some([sequence, _])) = lane.receive(peer, 0)
                && sequence <= control.state.sequence()
            {
                control.state.dispute(sequence);
            }
        }
    }
}

impl Driver {
    #[inline]
    fn complete(&mut self, mut run: Run, call: &Prepared, data: &mut Data) -> Result<(), Error> {
        let mut wait = Wait::new();
        run.spins = self.spins;
        loop {
            let moves = run.moves;
            match self.advance(&mut run, call, data) {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(halt) => return Err(self.settle(halt)),
            }
            if run.moves != moves {
                wait = Wait::new();
            }
            if !wait.pause(self.transport.company(&mut awaited(&run, call))) {
                if self.sleep_until_progress(&mut run, call, data)? {
                    return Ok(());
                }
                wait = Wait::new();
            }
        }
    }

    /// Returns whether the call is complete.
    #[inline]
    fn advance(&mut self, run: &mut Run, call: &Prepared, data: &mut Data) -> Result<bool, Halt> {
        let done = run.advance(call, data, &mut *self.lane, &mut self.workspace)?;
        Ok(self.lane.flush()? && done)
    }

    /// Returns whether the call is complete.
    #[cold]
    fn sleep_until_progress(
        &mut self,
        run: &mut Run,
        call: &Prepared,
        data: &mut Data,
    ) -> Result<bool, Error> {
        let (moves, mut stall) = (run.moves, Stall::new(Instant::now()));
        loop {
            self.transport.arm();
            // Bad news is taken in before the last look for data, so none of it is premature.
            let gone: Vec<_> =
                (0..self.control.state.size()).filter(|&r| self.transport.is_gone(r)).collect();
            self.control.read();
            let outcome = self.advance(run, call, data);
            if !matches!(outcome, Ok(false)) || run.moves != moves {
                self.transport.disarm();
                return outcome.map_err(|halt| self.settle(halt));
            }
            stall.awaited = match run.pending(call) {
                Some((_, [_, ..])) => {
                    // The first is not polled again: taking in its message now would lose the wake-up.
                    let mut senders = awaited(run, call);
                    let first = senders.next();
                    let rest =
                        senders.filter(|&rank| !matches!(self.lane.receive(rank, 0), Ok(Some(_))));
                    first.into_iter().chain(rest).collect()
                }
                _ => self.lane.laggards(),
            };
            stall.gone = gone;
            self.sleep(&mut stall)?;
        }
    }

    /// Waits for control's verdict on a call that cannot go on.
    #[cold]
    fn settle(&mut self, halt: Halt) -> Error {
        match halt {
            Halt::Mismatch(sequence) => self.control.state.dispute(sequence),
            Halt::Transport(error) => self.control.state.suffer((*error).into()),
        }
        let mut stall = Stall::new(Instant::now());
        loop {
            self.transport.arm();
            stall.gone =
                (0..self.control.state.size()).filter(|&r| self.transport.is_gone(r)).collect();
            self.control.read();
            if let Err(verdict) = self.sleep(&mut stall) {
                return verdict;
            }
        }
    }

    fn sleep(&mut self, stall: &mut Stall) -> Result<(), Error> {
        let now = Instant::now();
        let outcome = self.control.judge(stall, now).map(|deadline| {
            let timeout = deadline.map(|deadline| deadline.saturating_duration_since(now));
            if let Err(error) = raben_transport::sleep(self.transport.descriptor(), timeout) {
                self.control.state.suffer(error.into());
            }
        });
        self.transport.disarm();
        outcome
    }
}

/// The ranks that a call seems to be waiting for: for their messages, or else for room.
fn awaited(run: &Run, call: &Prepared) -> impl Iterator<Item = usize> {
    let (missing, receivers) = match run.pending(call) {
        Some((step, [])) => (&[][..], &step.send[..]),
        Some((_, missing)) => (missing, &[][..]),
        None => Default::default(),
    };
    let senders = missing.iter().filter_map(|operand| match *operand {
        Operand::Peer(rank) => Some(rank),
        Operand::Local(_) => None,
    });
    senders.chain(receivers.iter().copied())
}

impl Drop for Engine {
    fn drop(&mut self) {
        if std::process::id() != self.process {
            return;
        }
        let Driver { control, transport, .. } = &mut self.driver;
        control.leave((0..self.size).filter(|&rank| self.plans.partners[rank]));
        let deadline = Instant::now() + LINGER;
        while !control.write() && Instant::now() < deadline {
            let _ = raben_transport::sleep(transport.descriptor(), Some(LINGER / 100));
            transport.disarm();
        }
    }
}
