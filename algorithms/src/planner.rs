//! Selection: which algorithm a call gets, and in what segments.

use crate::collective::{Collective, Unit};
use crate::cost::Machine;
use crate::load::Load;
use crate::neighbours::Neighbours;
use crate::placement::Placement;
use crate::plan::{MAX_DEPTH, Plan};
use crate::profile::Profile;
use crate::registry::{ALGORITHMS, Algorithm, Order, Shape};
use crate::regrouping::Regrouping;
use crate::tuning::Rule;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

/// The classes of lengths from one power of two to the next. The model cannot tell finer ones apart.
const CLASSES: usize = 4;
/// A buffer that has to be packed is staged a slice of every block at a time. Those should have no
/// more bytes together than the first of these, unless that leaves each fewer than the second.
const STAGED: usize = 16 << 20;
const WORTH_A_HOP: usize = 128 << 10;

/// Makes the plans of one communicator. Equal planners choose alike on every rank.
#[derive(Debug)]
pub struct Planner {
    placement: Placement,
    machine: Machine,
    /// One for each of [`ALGORITHMS`], made when first needed.
    profiles: Vec<OnceLock<Profile>>,
    rules: Vec<Rule>,
    /// Where hosts take turns, the planner of the calls whose results do not show the ranks' order.
    regrouped: Option<Box<(Regrouping, Planner)>>,
}

/// What selection needs to know about a call.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The kind of call.
    pub collective: Collective,
    /// The elements in the vector or in the longest block, or a bound on them that all ranks share.
    pub len: usize,
    /// The bytes in one element.
    pub element_size: usize,
    /// The root, for the collectives that have one.
    pub root: usize,
    /// Whether the operator is known to commute.
    pub commutes: bool,
    /// Whether it gives the same bits in any order and grouping, as a sum of integers does.
    pub is_exact: bool,
    /// Forces the collective's algorithm of this name, if it has one.
    pub algorithm: Option<&'a str>,
    /// The rank's edges, for the collectives on a graph.
    pub neighbours: Option<&'a Neighbours>,
}

/// Why a call gets its algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The caller named it.
    Forced,
    /// A [`Rule`] names it.
    Tuned,
    /// The cost model expects it to be the fastest.
    Cheapest,
}

/// Why an algorithm cannot run a call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The algorithm reorders operands, and the operator may not commute.
    #[error(
        "`{algorithm}` combines operands out of rank order, so it takes only operators that commute"
    )]
    Reorders {
        /// The algorithm's name.
        algorithm: &'static str,
    },
    /// One element does not fit in a message.
    #[error("`{algorithm}` takes elements of up to {limit} bytes here, and these have {size}")]
    ElementTooLarge {
        /// The algorithm's name.
        algorithm: &'static str,
        /// The bytes in one element.
        size: usize,
        /// The most that there may be.
        limit: usize,
    },
}

impl Planner {
    /// A planner for ranks that are placed so, on such a machine.
    pub fn new(placement: Placement, machine: Machine) -> Self {
        let profiles = ALGORITHMS.iter().map(|_| OnceLock::new()).collect();
        let regrouped = Regrouping::of(&placement)
            .map(|(regrouping, places)| Box::new((regrouping, Self::new(places, machine))));
        Self { placement, machine, profiles, rules: Vec::new(), regrouped }
    }

    /// Follows those of `rules` that are for this placement and network.
    #[must_use]
    pub fn tuned(mut self, rules: &[Rule]) -> Self {
        let shape =
            (self.placement.ranks(), self.placement.runs(), self.machine.network.shares_memory);
        self.rules = rules.iter().filter(|rule| rule.shape == shape).cloned().collect();
        self.regrouped.iter_mut().for_each(|it| it.1.rules.clone_from(&self.rules));
        self
    }

    /// The ranks that it plans for.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// The facts that it goes by.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The algorithm that `call` gets, and why.
    pub fn select(&self, call: &Call) -> (&'static Algorithm, Reason) {
        let (profile, reason) = self.planner_of(call).choose(&self.rounded(call));
        (profile.algorithm, reason)
    }

    /// The algorithm for the shortest blocks, and the length from which blocks get that of `call`,
    /// if it is another. Ranks that do not know each other's lengths can change over there.
    pub fn changeover(&self, call: &Call) -> Option<(&'static Algorithm, usize)> {
        let at = |len: usize| self.select(&Call { len, ..*call }).0;
        let (short, long) = (at(1), at(call.len).name);
        let mut lengths = (0..usize::BITS).map(|power| 1 << power).filter(|_| short.name != long);
        Some((short, lengths.find(|&len| at(len).name == long)?))
    }

    /// The nanoseconds that selection expects of an algorithm, if that can run the call.
    pub fn estimate(&self, call: &Call, algorithm: &str) -> Option<f64> {
        let (planner, call) = (self.planner_of(call), &self.rounded(call));
        planner
            .named(call, Some(algorithm))
            .map(|profile| planner.time(profile, call))
            .filter(|time| time.is_finite())
    }

    /// The part of `rank` in `call`.
    ///
    /// # Panics
    /// If `rank` or the root is not one of the placement's ranks.
    pub fn plan(&self, call: &Call, rank: usize) -> Result<Plan, Refusal> {
        if let Some((regrouping, planner)) = self.regrouped(call) {
            let root = regrouping.place(call.root);
            let mut plan = planner.plan(&Call { root, ..*call }, regrouping.place(rank))?;
            regrouping.undo(&mut plan.outline, call.collective);
            return Ok(plan);
        }
        let (Call { len, root, neighbours, .. }, call) = (*call, &self.rounded(call));
        let (profile, _) = self.choose(call);
        let shape = Shape { placement: &self.placement, len, root, neighbours };
        Ok(Plan::new(profile.algorithm, &shape, rank, self.longest_segment(profile, call)?))
    }

    /// The lengths that get the same algorithm as `len`, and the same bound on their segments. So the
    /// plan of the last serves for all, in a program whose lengths keep changing.
    #[inline]
    pub fn alike(
        &self,
        collective: Collective,
        len: usize,
        element_size: usize,
    ) -> RangeInclusive<usize> {
        let (unit, Some(before)) = (collective.unit(), len.checked_sub(1)) else { return 0..=0 };
        let power = 1 << before.max(1).ilog2();
        let spread = if unit == Unit::KnownBlock { power } else { (power / CLASSES).max(1) } - 1;
        let lengths = (before & !spread) + 1..=(before | spread).saturating_add(1);
        match self.rule(collective) {
            Some(rule) if unit != Unit::KnownBlock => rule.alike(len, element_size, lengths),
            _ => lengths,
        }
    }

    fn regrouped(&self, &Call { collective, is_exact, .. }: &Call) -> Option<&(Regrouping, Self)> {
        let shows_order = collective.is_scan() || collective.reduces() && !is_exact;
        self.regrouped.as_deref().filter(|_| !shows_order && !collective.has_neighbours())
    }

    fn planner_of(&self, call: &Call) -> &Self {
        self.regrouped(call).map_or(self, |(_, planner)| planner)
    }

    /// The call that selection goes by.
    fn rounded<'a>(&self, call: &Call<'a>) -> Call<'a> {
        Call { len: *self.alike(call.collective, call.len, call.element_size).end(), ..*call }
    }

    #[inline]
    fn rule(&self, collective: Collective) -> Option<&Rule> {
        self.rules.iter().rfind(|rule| rule.collective == collective)
    }

    fn choose(&self, call: &Call) -> (&Profile, Reason) {
        let rule = self.rule(call.collective);
        let tuned = rule.and_then(|rule| rule.choice(call.len.saturating_mul(call.element_size)));
        let tuned =
            || self.named(call, tuned).filter(|profile| self.time(profile, call).is_finite());
        let cheapest = || {
            let is_allowed = |&i: &usize| {
                ALGORITHMS[i].collective == call.collective && ALGORITHMS[i].order == Order::Tree
            };
            let profiles = (0..ALGORITHMS.len()).filter(is_allowed).map(|i| self.profile(i));
            let cheapest = least(profiles, |profile| self.time(profile, call));
            (
                cheapest.expect("every collective has an algorithm that keeps the tree"),
                Reason::Cheapest,
            )
        };
        let forced = self.named(call, call.algorithm).map(|profile| (profile, Reason::Forced));
        forced.or_else(|| Some((tuned()?, Reason::Tuned))).unwrap_or_else(cheapest)
    }

    fn named(&self, call: &Call, name: Option<&str>) -> Option<&Profile> {
        let name = name?;
        let is_it = |algorithm: &Algorithm| {
            algorithm.collective == call.collective && algorithm.name == name
        };
        ALGORITHMS.iter().position(is_it).map(|index| self.profile(index))
    }

    fn profile(&self, index: usize) -> &Profile {
        let make = || Profile::new(&ALGORITHMS[index], &self.placement, &self.machine);
        self.profiles[index].get_or_init(make)
    }

    fn time(&self, profile: &Profile, call: &Call) -> f64 {
        self.longest_segment(profile, call).map_or(f64::INFINITY, |longest| {
            profile
                .time(call.len as f64 * call.element_size as f64, call.len.div_ceil(longest).max(1))
        })
    }

    /// In elements.
    fn longest_segment(&self, profile: &Profile, call: &Call) -> Result<usize, Refusal> {
        let of_graph = call.neighbours.map(|graph| Load::of_graph(graph.degree));
        let (load, capacity) = (of_graph.as_ref().unwrap_or(&profile.load), &self.machine.capacity);
        let (algorithm, size, limit) =
            (profile.algorithm.name, call.element_size, load.largest_element(capacity));
        if profile.algorithm.order == Order::Any && !call.commutes {
            return Err(Refusal::Reorders { algorithm });
        }
        if size > limit {
            return Err(Refusal::ElementTooLarge { algorithm, size, limit });
        }
        let best =
            self.machine.best_message(&self.placement, load.fan, call.collective.is_one_way());
        let has_all_blocks = call.collective.unit() != Unit::Element && call.neighbours.is_none();
        let staged = (STAGED / self.placement.ranks()).max(WORTH_A_HOP);
        let best = if has_all_blocks { best.min(staged) } else { best };
        let longest = load.longest_segment(capacity, best, size);
        // Where ranks would wait for each other's copies, a shorter vector is worth cutting too.
        let time = |segments: &usize| profile.time(call.len as f64 * size as f64, *segments);
        let most = (call.len / longest.div_ceil(MAX_DEPTH)).min(MAX_DEPTH);
        let few = least(call.len.div_ceil(longest).max(1)..=most, time);
        Ok(few.map_or(longest, |segments| call.len.div_ceil(segments)))
    }
}

/// The first of those that take the least time.
fn least<T>(choices: impl Iterator<Item = T>, time: impl Fn(&T) -> f64) -> Option<T> {
    let timed = choices.map(|choice| (time(&choice), choice));
    timed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, choice)| choice)
}
