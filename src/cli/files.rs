//! The files that commands write.

use anyhow::{Context, Result, ensure};
use rustix::fs::{fstat, stat};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

/// Finds out now whether `outputs` can be written without the loss of one of them or of an input.
pub fn check<'a>(outputs: impl IntoIterator<Item = &'a PathBuf>, inputs: &[PathBuf]) -> Result<()> {
    let mut taken = Vec::from_iter(inputs.iter().filter_map(|path| plain_file(path)));
    for path in outputs {
        check_writable(path)?;
        if let Some(file) = plain_file(path) {
            ensure!(!taken.contains(&file), "`{}` is named twice", path.display());
            taken.push(file);
        }
    }
    Ok(())
}

/// A full disk leaves the old file as it was, if that is one that can be replaced.
pub fn write(path: &Path, text: &str) -> Result<()> {
    check_writable(path)?;
    let written = match plain_file(path) {
        Some(file) => replace(&file, text),
        None if is_open_as(io::stdout(), path) => io::stdout().write_all(text.as_bytes()),
        None if is_open_as(io::stderr(), path) => io::stderr().write_all(text.as_bytes()),
        None => fs::write(path, text),
    };
    named(path, written)
}

/// The same for all paths to a file, even of a new one. There is none for a device, a pipe, or where
/// the command's own output goes.
pub fn plain_file(path: &Path) -> Option<PathBuf> {
    if !path.exists() {
        let path = std::path::absolute(path).ok()?;
        return Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    }
    path.canonicalize().ok().filter(|file| file.is_file() && !is_own_output(path))
}

fn is_own_output(path: &Path) -> bool {
    is_open_as(io::stdout(), path) || is_open_as(io::stderr(), path)
}

fn is_open_as(stream: impl AsFd, path: &Path) -> bool {
    let [own, named] = [fstat(stream), stat(path)].map(|it| it.map(|it| (it.st_dev, it.st_ino)));
    own.is_ok() && own == named
}

fn check_writable(path: &Path) -> Result<()> {
    let outcome = match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(_) if is_own_output(path) => Ok(()),
        // Opening a pipe would tell its reader that all has been written.
        Err(_) if path.metadata().is_ok_and(|it| it.file_type().is_fifo()) => Ok(()),
        Err(_) => File::options().create(true).append(true).open(path).map(drop),
    };
    named(path, outcome)
}

/// A file whose folder is closed to it, or which is mounted there, is written where it is.
fn replace(file: &Path, text: &str) -> io::Result<()> {
    let draft = file.with_added_extension(format!("{}.part", std::process::id()));
    if let Ok(mut opened) = File::create_new(&draft) {
        let written = opened.write_all(text.as_bytes()).and_then(|()| opened.sync_data());
        let inherit = |old: fs::Metadata| {
            fchown(&opened, Some(old.uid()), Some(old.gid()))?;
            opened.set_permissions(old.permissions())
        };
        let is_ready = written.is_ok() && file.metadata().map_or(Ok(()), inherit).is_ok();
        if is_ready && fs::rename(&draft, file).is_ok() {
            return Ok(());
        }
        let _ = fs::remove_file(&draft);
        written?;
    }
    fs::write(file, text)
}

fn named(path: &Path, outcome: io::Result<()>) -> Result<()> {
    outcome.with_context(|| format!("cannot write `{}`", path.display()))
}
