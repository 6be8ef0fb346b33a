//! sacct's output, as text or JSON, read as a stream into Slurm's facts about runs.

mod entry;
mod jobstats;
mod json;
mod layout;
mod row;
mod text;

use std::io::{self, BufRead};

use entry::Sink;
pub use entry::{Entry, Options, Place};

/// Gives each entry of a dump to `sink`. An error means that the rest of the input cannot be read.
/// A bad row is only an [`Entry::Bad`].
pub fn read(mut input: impl BufRead, options: &Options, sink: Sink) -> io::Result<()> {
    if input.fill_buf()?.trim_ascii_start().starts_with(b"{") {
        json::read(input, options, sink)
    } else {
        text::read(input, options, sink)
    }
}

#[cfg(test)]
mod tests;
