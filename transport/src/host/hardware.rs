//! What this rank has to run on.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::LazyLock;

/// Assumed where the kernel does not describe its caches.
pub(crate) const USUAL_CACHE: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hardware {
    /// The bytes of a core's L2 cache.
    pub cache: usize,
    cores: Vec<usize>,
    /// How many cores' worth of time a cgroup allows, if that is fewer than `cores`.
    quota: Option<usize>,
}

impl Hardware {
    pub fn probe() -> Self {
        let cores: Vec<_> = crate::system::allowed_cores().collect();
        let usable = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
        let cache = cores.first().and_then(|&core| cache_of(core, 2)).unwrap_or(USUAL_CACHE);
        Self { cache, quota: (usable < cores.len()).then_some(usable), cores }
    }

    /// How many of a kernel's ranks take turns on one core.
    pub fn crowding(ranks: &[&Self]) -> usize {
        ranks.len().div_ceil(Self::all_cores(ranks).len().max(1))
    }

    /// How many of so many ranks share one core's worth of this quota.
    pub fn sharing(&self, ranks: usize) -> usize {
        self.quota.map_or(1, |quota| ranks.div_ceil(quota.max(1)))
    }

    /// The core for `rank`, if ranks have to share. They are dealt out in turn, so that one which
    /// hands work to the next runs beside it.
    pub fn home(ranks: &[&Self], rank: usize) -> Option<usize> {
        let cores = Self::all_cores(ranks);
        let home = cores.iter().nth(rank % cores.len().max(1));
        home.copied().filter(|home| ranks.len() > cores.len() && ranks[rank].cores.contains(home))
    }

    fn all_cores(ranks: &[&Self]) -> BTreeSet<usize> {
        ranks.iter().flat_map(|rank| rank.cores.iter().copied()).collect()
    }
}

/// The bytes of L3 cache for each of a host's `ranks`, of which `crowding` take turns on a core.
/// It is `usize::MAX` if that is not known.
pub fn cache_share(ranks: usize, crowding: usize) -> usize {
    static CACHE: LazyLock<Option<(usize, usize)>> = LazyLock::new(|| {
        let map = cache_fact(0, 3, "shared_cpu_map")?;
        let cores = map.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones);
        Some((cache_of(0, 3)?, cores.sum::<u32>() as usize))
    });
    CACHE.map_or(usize::MAX, |(bytes, cores)| bytes / ranks.min(cores * crowding).max(1))
}

fn cache_of(core: usize, level: usize) -> Option<usize> {
    let kibibytes: usize =
        cache_fact(core, level, "size")?.trim().strip_suffix('K')?.parse().ok()?;
    (kibibytes > 0).then_some(kibibytes << 10)
}

fn cache_fact(core: usize, level: usize, name: &str) -> Option<String> {
    // Indices 0 and 1 are the two halves of L1.
    let path = format!("/sys/devices/system/cpu/cpu{core}/cache/index{level}/{name}");
    std::fs::read_to_string(path).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crowding_counts_the_cores_of_all_ranks_and_the_quota() {
        let on = |cores: &[usize], quota| Hardware { cache: 1, cores: cores.into(), quota };
        assert_eq!(Hardware::crowding(&[&on(&[0], None), &on(&[1], None)]), 1);
        assert_eq!(Hardware::crowding(&[&on(&[0, 1], None); 5]), 3);
        assert_eq!(on(&[0, 1, 2, 3, 4, 5], Some(2)).sharing(5), 3);
    }

    #[test]
    fn only_ranks_that_must_share_have_homes() {
        let one = Hardware { cache: 1, cores: vec![4, 9], quota: None };
        assert_eq!(Hardware::home(&[&one; 2], 1), None);
        let homes = [0, 1, 2, 3, 4].map(|rank| Hardware::home(&[&one; 5], rank).unwrap());
        assert_eq!(homes, [4, 9, 4, 9, 4]);
    }
}
