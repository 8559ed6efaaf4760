//! The choices that a job can make. None is needed.

use crate::signature::AlgorithmId;
use crate::{Error, Tuning};
use raben_algorithms::Algorithm;
use raben_transport::rendezvous::variable;
use raben_transport::{Options, TransportChoice};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

/// How to form a world. The default is the fast path.
///
/// ```
/// use raben::{Settings, TransportChoice};
///
/// let settings = Settings::default().transport(TransportChoice::Tcp).algorithm("rabenseifner")?;
/// settings.threads(3, |mut world| world.allreduce(&mut [1, 2, 3], raben::op::Max))?;
/// # Ok::<(), raben::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub(crate) options: Options,
    pub(crate) join_timeout: Option<Duration>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) warn_after: Option<Duration>,
    pub(crate) tuning: Tuning,
    pub(crate) has_fabric: bool,
    pub(crate) interrupted_if: Option<fn() -> bool>,
    pub(crate) algorithm: Option<AlgorithmId>,
    pub(crate) without_progress_thread: bool,
    /// What errors call the first communicator, if not `world`.
    pub(crate) name: Option<&'static str>,
}

impl Settings {
    /// The variable that [`from_env`](Self::from_env) reads the transport from.
    pub const TRANSPORT_VARIABLE: &str = "RABEN_TRANSPORT";
    /// The variable that [`from_env`](Self::from_env) reads the algorithm from.
    pub const ALGORITHM_VARIABLE: &str = "RABEN_ALGORITHM";
    /// The variable that [`from_env`](Self::from_env) reads the timeout from.
    pub const TIMEOUT_VARIABLE: &str = "RABEN_TIMEOUT";
    /// The variable that [`from_env`](Self::from_env) reads the path of a tuning file from.
    pub const TUNING_VARIABLE: &str = "RABEN_TUNING";
    /// The variable in which a launcher passes on the text of that file, which takes its place.
    pub const TUNING_TEXT_VARIABLE: &str = "RABEN_TUNING_TEXT";

    /// The defaults, changed by the variable that each method names, where that is set.
    pub fn from_env() -> Result<Self, Error> {
        let switch = |text: &str| {
            [("off", false), ("0", false), ("on", true), ("1", true)]
                .into_iter()
                .find(|one| one.0 == text)
                .map(|one| one.1)
        };
        let ports = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
                .filter(|ports| !ports.is_empty())
        };
        let seconds = |text: &str| {
            Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|time| !time.is_zero())
        };
        let options = Options {
            transport: read(Self::TRANSPORT_VARIABLE, "auto, shm or tcp", |text| {
                text.parse().ok()
            })?
            .unwrap_or_default(),
            host: variable("RABEN_HOST"),
            interface: variable("RABEN_INTERFACE"),
            advertise: read("RABEN_ADVERTISE", "an IP address", |text| text.parse().ok())?,
            ports: read("RABEN_PORTS", "a range such as 40000-40100", ports)?,
        };
        Ok(Self {
            name: None,
            options,
            join_timeout: read("RABEN_JOIN_TIMEOUT", "a number of seconds above 0", seconds)?,
            timeout: read(Self::TIMEOUT_VARIABLE, "a number of seconds above 0", seconds)?,
            warn_after: read("RABEN_WARN_AFTER", "a number of seconds above 0", seconds)?,
            tuning: match (variable(Self::TUNING_TEXT_VARIABLE), variable(Self::TUNING_VARIABLE)) {
                (Some(text), _) => text.parse()?,
                (None, path) => path.map(Tuning::read).transpose()?.unwrap_or_default(),
            },
            has_fabric: false,
            interrupted_if: None,
            algorithm: algorithm(variable(Self::ALGORITHM_VARIABLE).as_deref().unwrap_or("auto"))?,
            without_progress_thread: read("RABEN_PROGRESS_THREAD", "on or off", switch)?
                == Some(false),
        })
    }

    /// `RABEN_HOST`: takes the place of this host's name. Ranks with different names count as on
    /// different hosts, which changes the reduction tree.
    #[must_use]
    pub fn host(self, name: &str) -> Self {
        Self { options: Options { host: Some(name.into()), ..self.options }, ..self }
    }

    /// `RABEN_INTERFACE`: the one interface to listen on, in a job of several hosts.
    #[must_use]
    pub fn interface(self, name: &str) -> Self {
        Self { options: Options { interface: Some(name.into()), ..self.options }, ..self }
    }

    /// `RABEN_ADVERTISE`: the address at which other hosts reach this one.
    #[must_use]
    pub fn advertise(self, address: IpAddr) -> Self {
        Self { options: Options { advertise: Some(address), ..self.options }, ..self }
    }

    /// `RABEN_PORTS`: the ports that ranks may listen on. Each takes one.
    #[must_use]
    pub fn ports(self, ports: RangeInclusive<u16>) -> Self {
        Self { options: Options { ports: Some(ports), ..self.options }, ..self }
    }

    /// Tells selection that the wire of [`join_over`](Self::join_over) bypasses the kernel, as
    /// InfiniBand does. All ranks must say the same.
    #[must_use]
    pub fn fabric(self, has_fabric: bool) -> Self {
        Self { has_fabric, ..self }
    }

    /// `RABEN_JOIN_TIMEOUT`: how long ranks wait for each other to start under another launcher
    /// than raben's. The default is two minutes.
    #[must_use]
    pub fn join_timeout(self, timeout: Duration) -> Self {
        Self { join_timeout: Some(timeout), ..self }
    }

    /// `RABEN_TIMEOUT`: the world's [timeout](crate::Communicator::set_timeout).
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// `RABEN_WARN_AFTER`: how long a rank waits before `raben run` says what for. The default is a
    /// minute.
    #[must_use]
    pub fn warn_after(self, time: Duration) -> Self {
        Self { warn_after: Some(time), ..self }
    }

    /// `RABEN_TUNING`: the choices that selection follows. All ranks must have the same.
    #[must_use]
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// Has whichever thread waits for a call that is stuck ask `check`, at least every 50 ms. If that
    /// returns `true`, the call's communicator is aborted. It lets a runtime act on its signals.
    #[must_use]
    pub fn interrupted_if(self, check: fn() -> bool) -> Self {
        Self { interrupted_if: Some(check), ..self }
    }

    /// `RABEN_PROGRESS_THREAD`: whether a thread advances started calls while their caller is away.
    /// It is on by default, and starts with the first such call. Without it, calls advance when any
    /// is waited for, tested or awaited, and when an [`Engine`](crate::Engine) is polled.
    #[must_use]
    pub fn progress_thread(self, on: bool) -> Self {
        Self { without_progress_thread: !on, ..self }
    }

    /// `RABEN_TRANSPORT`: chooses the transport. All ranks must choose the same.
    #[must_use]
    pub fn transport(self, transport: TransportChoice) -> Self {
        Self { options: Options { transport, ..self.options }, ..self }
    }

    /// `RABEN_ALGORITHM`: forces an algorithm on the collectives that have one of this name, or
    /// none with `auto`.
    pub fn algorithm(self, name: &str) -> Result<Self, Error> {
        Ok(Self { algorithm: algorithm(name)?, ..self })
    }
}

pub(crate) fn algorithm(name: &str) -> Result<Option<AlgorithmId>, Error> {
    match AlgorithmId::of(name) {
        None if name != "auto" => {
            Err(invalid("algorithm", name, &format!("auto, {}", Algorithm::names().join(", "))))
        }
        found => Ok(found),
    }
}

fn read<T>(
    name: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, Error> {
    variable(name)
        .map(|text| parse(&text).ok_or_else(|| invalid(name, &text, expected)))
        .transpose()
}

pub(crate) fn invalid(setting: &str, value: &str, expected: &str) -> Error {
    Error::InvalidSetting {
        setting: setting.into(),
        value: value.into(),
        expected: expected.into(),
    }
}
