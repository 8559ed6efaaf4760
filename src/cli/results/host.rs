//! A description of the machine.

use crate::size;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub processor: String,
    /// Those that this process may use.
    pub cores: usize,
    pub vector_level: String,
    /// Such as `L2 1 MiB`, as one core sees them.
    pub caches: Vec<String>,
    pub memory_bytes: u64,
    pub system: String,
}

impl Host {
    pub fn here() -> Self {
        let (system, memory) = (rustix::system::uname(), rustix::system::sysinfo());
        let read =
            |path: String| std::fs::read_to_string(path).map(|text| text.trim().to_owned()).ok();
        let processors = read("/proc/cpuinfo".into()).unwrap_or_default();
        let model =
            processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let cache = |index| {
            let field =
                |name| read(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}"));
            let bytes = size::parse(&field("size")?)
                .ok()
                .filter(|_| field("type").as_deref() != Some("Instruction"))?;
            Some(format!("L{} {}", field("level")?, size::bytes(bytes as f64)))
        };
        let quota = read("/sys/fs/cgroup/memory.max".into()).and_then(|bytes| bytes.parse().ok());
        Self {
            name: system.nodename().to_string_lossy().into(),
            processor: model
                .map_or(system.machine().to_string_lossy().into(), |(_, name)| name.into()),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            vector_level: raben::vector_level().into(),
            caches: (0..5).filter_map(cache).collect(),
            memory_bytes: quota
                .unwrap_or(u64::MAX)
                .min(memory.totalram * u64::from(memory.mem_unit)),
            system: [system.sysname(), system.release()]
                .map(|word| word.to_string_lossy())
                .join(" "),
        }
    }

    pub fn facts(&self) -> [(&'static str, String); 6] {
        [
            ("Host", self.name.clone()),
            ("System", self.system.clone()),
            ("Processor", format!("{}, {} cores to use", self.processor, self.cores)),
            ("Vectors", self.vector_level.clone()),
            ("Caches", self.caches.join(", ")),
            ("Memory", size::bytes(self.memory_bytes as f64)),
        ]
    }
}
