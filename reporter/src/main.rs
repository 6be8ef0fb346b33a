//! The `gpuacct` command: flags → question → answer → table, CSV or JSON.

#![forbid(unsafe_code)]

mod args;
mod cli;
mod commands;
mod output;
mod source;

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// The C library's allocator makes an import's two threads wait for each other.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A mistake on the command line that clap cannot see. It exits with status 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// Says something on stderr, where it cannot end up in a CSV file.
pub fn note(message: impl fmt::Display) {
    let _ =
        writeln!(io::stderr(), "gpuacct: {}", gpuacct_units::text::printable(&message.to_string()));
}

fn main() -> ExitCode {
    let error = match commands::run(cli::Cli::parse()) {
        Ok(status) => return status,
        Err(error) => error,
    };
    // The reader has what it wanted, as with `| head`.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    note(format_args!("{error:#}"));
    if error.is::<UsageError>() { ExitCode::from(2) } else { ExitCode::FAILURE }
}
