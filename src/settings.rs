//! The choices that a job can make. None is needed.

use crate::Error;
use crate::signature::AlgorithmId;
use raben_algorithms::Algorithm;
use std::fmt;
use std::str::FromStr;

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
    pub(crate) transport: TransportChoice,
    pub(crate) algorithm: Option<AlgorithmId>,
    pub(crate) without_progress_thread: bool,
}

/// What carries messages between ranks. It never changes a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransportChoice {
    /// The fastest that reaches the peer.
    #[default]
    Auto,
    /// Shared memory.
    Shm,
    /// TCP.
    Tcp,
}

impl Settings {
    /// The variable that [`from_env`](Self::from_env) reads the transport from.
    pub const TRANSPORT_VARIABLE: &str = "RABEN_TRANSPORT";
    /// The variable that [`from_env`](Self::from_env) reads the algorithm from.
    pub const ALGORITHM_VARIABLE: &str = "RABEN_ALGORITHM";
    /// The variable that [`from_env`](Self::from_env) reads `on` or `off` from.
    pub const PROGRESS_THREAD_VARIABLE: &str = "RABEN_PROGRESS_THREAD";

    /// The defaults, changed by the variables above where they are set.
    pub fn from_env() -> Result<Self, Error> {
        let mut settings = Self::default();
        if let Some(name) = variable(Self::TRANSPORT_VARIABLE) {
            settings.transport = name.parse()?;
        }
        if let Some(name) = variable(Self::ALGORITHM_VARIABLE) {
            settings.algorithm = algorithm(&name)?;
        }
        Ok(match variable(Self::PROGRESS_THREAD_VARIABLE).as_deref() {
            None | Some("on" | "1") => settings,
            Some("off" | "0") => settings.progress_thread(false),
            Some(other) => return Err(invalid(Self::PROGRESS_THREAD_VARIABLE, other, "on or off")),
        })
    }

    /// Whether a thread advances started calls while their caller is away. It is on by default,
    /// and starts with the first such call. Without it, calls advance when any is waited for,
    /// tested or awaited, and when an [`Engine`](crate::Engine) is polled.
    #[must_use]
    pub fn progress_thread(self, on: bool) -> Self {
        Self { without_progress_thread: !on, ..self }
    }

    /// Chooses the transport. All ranks must choose the same.
    #[must_use]
    pub fn transport(self, transport: TransportChoice) -> Self {
        Self { transport, ..self }
    }

    /// Forces an algorithm on the collectives that have one of this name, or none with `auto`.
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

/// An empty variable counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value.map(|value| value.to_string_lossy().into_owned())
}

pub(crate) fn invalid(setting: &str, value: &str, expected: &str) -> Error {
    Error::InvalidSetting {
        setting: setting.into(),
        value: value.into(),
        expected: expected.into(),
    }
}

impl FromStr for TransportChoice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let named =
            [Self::Auto, Self::Shm, Self::Tcp].into_iter().find(|one| one.to_string() == name);
        named.ok_or_else(|| invalid("transport", name, "auto, shm or tcp"))
    }
}

impl fmt::Display for TransportChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Shm => "shm",
            Self::Tcp => "tcp",
        })
    }
}
