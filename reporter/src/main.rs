//! The `gpuacct` command: flags → question → answer → table, CSV or JSON.
//!
//! `cli` reads the command line and builds the `app`, which it gives to one of the `commands`. The
//! command turns its flags, of which `args` has the shared ones, into a question for the `backend`.
//! `output` prints the answer. Pages and mail are made by crates of their own.

#![forbid(unsafe_code)]

mod app;
mod args;
mod backend;
mod cli;
mod commands;
mod direct_file;
mod help;
mod messages;
mod names;
mod output;
mod plugstack;

use std::process::ExitCode;

use gpuacct_view::field::UnknownField;

use crate::cli::Cli;
use crate::messages::{UsageError, note};

/// The allocator. With the C library's, the two threads of an import wait for each other.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let words = args::shortcuts::written_out(std::env::args_os().collect());
    let error = match Cli::read(words).run() {
        Ok(status) => return status,
        Err(error) => error,
    };
    note(format_args!("{error:#}"));
    let is_usage = error.is::<UsageError>() || error.is::<UnknownField>();
    if is_usage { ExitCode::from(2) } else { ExitCode::FAILURE }
}
