//! The files that commands write. One that fails leaves the old file as it was.

use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// The same for all names of a file, whether or not it exists yet. A device or a pipe has none.
pub fn identity(path: &Path) -> Option<PathBuf> {
    let named = path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    named.filter(|_| !path.exists() || path.is_file())
}

pub fn check_writable(path: &Path) -> Result<()> {
    let check = || {
        // Opening a pipe would tell its reader that all has been written.
        if path.is_file() || path.is_dir() {
            File::options().append(true).open(path)?;
        }
        draft_of(path)
            .map_or(Ok(()), |draft| File::create_new(&draft).and_then(|_| fs::remove_file(draft)))
    };
    named(path, check())
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    let Some(draft) = draft_of(path) else { return named(path, fs::write(path, text)) };
    let replace = || {
        fs::write(&draft, text)?;
        path.metadata().map_or(Ok(()), |old| fs::set_permissions(&draft, old.permissions()))?;
        fs::rename(&draft, path)
    };
    named(path, replace().inspect_err(|_| drop(fs::remove_file(&draft))))
}

/// Where the text goes first. A link, a device or a pipe cannot be replaced, and has none.
fn draft_of(path: &Path) -> Option<PathBuf> {
    let is_plain = path.symlink_metadata().ok().is_none_or(|it| it.is_file());
    is_plain.then(|| path.with_added_extension(format!("{}.part", std::process::id())))
}

fn named(path: &Path, outcome: io::Result<()>) -> Result<()> {
    outcome.with_context(|| format!("cannot write `{}`", path.display()))
}
