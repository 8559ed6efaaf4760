//! What this process holds.

use std::os::unix::fs::MetadataExt;

pub fn entries(directory: &str) -> impl Iterator<Item = std::path::PathBuf> {
    std::fs::read_dir(directory).unwrap().flatten().map(|entry| entry.path())
}

pub fn field(file: impl AsRef<std::path::Path>, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next().map(String::from))
}

/// Private memory, and shared memory whether it is mapped or not.
pub fn memory() -> u64 {
    let private: u64 = field("/proc/self/status", "RssAnon:").unwrap().parse().unwrap();
    private * 1024 + shared_memory()
}

pub fn shared_memory() -> u64 {
    let is_ours = |fd: &std::path::PathBuf| {
        fd.read_link().is_ok_and(|to| to.to_string_lossy().contains("memfd:raben"))
    };
    let shared = entries("/proc/self/fd").filter(is_ours).filter_map(|fd| fd.metadata().ok());
    shared.map(|file| file.blocks() * 512).max().unwrap_or(0)
}
