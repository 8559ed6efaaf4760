//! Which ranks are on one host.

use serde::{Deserialize, Serialize};

/// Ranks whose identities are equal can share memory, wake each other and watch each other's
/// processes. Containers on one kernel mostly cannot, and then count as different hosts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub name: String,
    /// Ranks on one kernel share its cores.
    pub kernel: String,
    network: u64,
    processes: u64,
    user: u32,
}

impl Identity {
    pub fn probe(name: Option<&str>) -> Self {
        let namespace =
            |kind| rustix::fs::stat(format!("/proc/thread-self/ns/{kind}")).map_or(0, |s| s.st_ino);
        let own_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self {
            name: name.map_or_else(own_name, String::from),
            kernel: std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
                .unwrap_or_else(|_| own_name()),
            network: namespace("net"),
            processes: namespace("pid"),
            user: rustix::process::geteuid().as_raw(),
        }
    }

    pub fn shares_loopback(&self, other: &Self) -> bool {
        self.kernel == other.kernel && self.network == other.network
    }
}
