//! A rank's threads, as a group of their own and as part of all ranks' teams.

use crate::call::{Allreduce, Broadcast, Reduce};
use crate::op::{BuiltIn, Max, Operator, Sum, Type};
use crate::progress::sync::{Mutex, lock};
use crate::signature::Purpose;
use crate::{BufferMut, Communicator, Departure, Element, Error, Settings};
use std::ops::{Deref, DerefMut};

/// One thread of a rank's team. It is a [`Communicator`] of the team's threads, and can also take
/// part in calls across all teams.
#[derive(Debug)]
pub struct Member<'a> {
    team: Communicator,
    /// The first thread speaks for the team.
    ranks: Option<&'a mut Communicator>,
    everyone: usize,
    /// The error of a call among the ranks.
    theirs: &'a Mutex<Option<Error>>,
}

/// An operator at one tier, where the last step waits for the top and counts every thread.
struct Tier<'a, O, const TOP: bool>(&'a O, usize);

impl Communicator {
    /// Runs `body` on a team of so many threads, and returns their results in order. It is
    /// collective, and teams may differ in size. A team has no timeout of its own, since its threads
    /// wait out whole calls among the ranks.
    ///
    /// ```
    /// use raben::op::Sum;
    ///
    /// raben::threads(2, |mut world| {
    ///     world.team(3, |member| {
    ///         let (mut in_team, mut in_all) = ([1], [1]);
    ///         member.allreduce(&mut in_team, Sum)?;
    ///         member.allreduce_across(&mut in_all, Sum)?;
    ///         assert_eq!((in_team, in_all), ([3], [6]));
    ///         Ok(())
    ///     })
    /// })?;
    /// # Ok::<(), raben::Error>(())
    /// ```
    pub fn team<R: Send>(
        &mut self,
        threads: usize,
        body: impl Fn(&mut Member) -> Result<R, Error> + Sync,
    ) -> Result<Vec<R>, Error> {
        let [everyone] = self.run_for(Purpose::Team, Allreduce::in_place([threads], Sum))?;
        let (rank, theirs) = (self.rank(), &Mutex::new(None));
        let ranks = Mutex::new(Some(&mut *self));
        let outcome =
            Settings { name: Some("team"), ..Settings::default() }.threads(threads, |team| {
                let ranks = lock(&ranks).take_if(|_| team.rank() == 0);
                body(&mut Member { team, ranks, everyone, theirs })
            });
        // In an error of the team's own, the ranks are its threads.
        let outcome = outcome.map_err(|error| match error.culprit() {
            Some(_) if lock(theirs).as_ref() != Some(&error) => {
                let cause = format!("in its team, {error}");
                Error::RankLost { rank, how: Departure::Failed { cause } }
            }
            _ => error,
        });
        // The other teams may be waiting for a call that this one will never make.
        outcome.inspect_err(|error| self.channel.give_up(error))
    }
}

impl Member<'_> {
    /// Replaces `values`, on every thread of every team, by the reduction of all of theirs. Each
    /// team reduces by the tree for its size, and then the ranks by theirs.
    pub fn allreduce_across<T: Element, O: Operator<T>>(
        &mut self,
        values: &mut (impl BufferMut<Element = T> + ?Sized),
        operator: O,
    ) -> Result<(), Error> {
        let everyone = self.everyone;
        let in_team = Reduce::in_place(&mut *values, Tier::<O, false>(&operator, everyone), 0);
        self.team.run_for(Purpose::Across, in_team).inspect_err(|error| self.count(error))?;
        self.share(values, |ranks, values| {
            let call = Allreduce::in_place(values, Tier::<O, true>(&operator, everyone));
            ranks.run_for(Purpose::Across, call).map(drop)
        })
    }

    /// Replaces `values`, on every thread of every team, by those of the first thread of rank `root`.
    pub fn broadcast_across<T: Element>(
        &mut self,
        values: &mut (impl BufferMut<Element = T> + ?Sized),
        root: usize,
    ) -> Result<(), Error> {
        let [most, least] =
            self.team.run_for(Purpose::Across, Allreduce::in_place([root, !root], Max))?;
        if most != !least {
            let problem = format!("a team's threads give roots from {} to {most}", !least);
            return Err(Error::argument(problem)).inspect_err(|error| self.count(error));
        }
        self.share(values, |ranks, values| {
            ranks.run_for(Purpose::Across, Broadcast::in_place(values, root)).map(drop)
        })
    }

    /// A team goes on after a refusal, and its next call must not pair with the other teams' last.
    fn count(&mut self, error: &Error) {
        if let Some(ranks) = self.ranks.as_mut().filter(|_| !error.is_shared()) {
            ranks.refuse(error);
        }
    }

    /// The first thread makes a call among the ranks, and passes on its result or its error.
    fn share<B: BufferMut + ?Sized>(
        &mut self,
        values: &mut B,
        call: impl FnOnce(&mut Communicator, &mut B) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if let Some(ranks) = &mut self.ranks {
            call(ranks, values).inspect_err(|error| {
                *lock(self.theirs) = Some(error.clone());
                self.team.channel.fail(error.clone());
            })?;
        }
        self.team.run_for(Purpose::Across, Broadcast::in_place(values, 0)).map(drop)
    }
}

impl Deref for Member<'_> {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.team
    }
}

impl DerefMut for Member<'_> {
    fn deref_mut(&mut self) -> &mut Communicator {
        &mut self.team
    }
}

impl<T: Element, O: Operator<T>, const TOP: bool> Operator<T> for Tier<'_, O, TOP> {
    const COMMUTES: bool = O::COMMUTES;
    const IS_EXACT: bool = O::IS_EXACT;
    const FINISHES: bool = TOP && O::FINISHES;

    fn name() -> String {
        O::name()
    }

    /// Its own last step would count the ranks of one tier.
    fn built_in() -> Option<(Type, BuiltIn)> {
        O::built_in().filter(|_| !O::FINISHES)
    }

    #[inline(always)]
    fn combine(&self, left: T, right: T) -> T {
        self.0.combine(left, right)
    }

    fn finish(&self, total: T, _: usize) -> T {
        self.0.finish(total, self.1)
    }
}
