//! `raben._native`: one way to make any call. The package's Python files give it its names.

mod array;
mod bell;
mod call;
#[path = "../../../src/cli/main.rs"]
#[allow(dead_code, reason = "Python has its own `main`")]
mod cli;
mod communicator;
mod export;
mod process;
mod request;

use cli::{
    IS_WITHIN_A_LINE, bench, failure, files, model, own_path, print, report, results, run, size,
};
use pyo3::prelude::*;
use std::ffi::OsString;
use std::process::ExitCode;

/// Runs the `raben` command, whose own path comes first, and returns its status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> u8 {
    let status = py.detach(|| cli::command(arguments.first().map(Into::into), arguments));
    (0..=u8::MAX).find(|&code| ExitCode::from(code) == status).unwrap_or(1)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        bell::Bell,
        call::{Caller, Kind},
        command,
        communicator::{Channel, Edges},
        process::{crashed, is_in_handler},
        request::Request,
    };
}
