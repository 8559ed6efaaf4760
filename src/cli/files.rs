//! The files that commands write.

use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// The same for all names of a file that exists. A device or a pipe has none.
pub fn identity(path: &Path) -> Option<PathBuf> {
    let named = path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    named.filter(|_| !path.exists() || path.is_file())
}

pub fn check_writable(path: &Path) -> Result<()> {
    let outcome = match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        // Opening a pipe would tell its reader that all has been written.
        Err(_) if path.metadata().is_ok_and(|it| it.file_type().is_fifo()) => Ok(()),
        Err(_) => File::options().create(true).append(true).open(path).map(drop),
    };
    named(path, outcome)
}

/// A full disk leaves the old file as it was, if that is one that can be replaced.
pub fn write(path: &Path, text: &str) -> Result<()> {
    check_writable(path)?;
    let draft = path.with_added_extension(format!("{}.part", std::process::id()));
    if let Some(old) = path.symlink_metadata().ok().filter(|it| it.is_file())
        && File::create_new(&draft).is_ok()
    {
        let written =
            fs::write(&draft, text).and_then(|()| fs::set_permissions(&draft, old.permissions()));
        if written.is_ok() && fs::rename(&draft, path).is_ok() {
            return Ok(());
        }
        let _ = fs::remove_file(&draft);
        named(path, written)?;
    }
    named(path, fs::write(path, text))
}

fn named(path: &Path, outcome: io::Result<()>) -> Result<()> {
    outcome.with_context(|| format!("cannot write `{}`", path.display()))
}
