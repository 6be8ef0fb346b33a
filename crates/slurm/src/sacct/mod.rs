//! sacct's output, as text or JSON, read as a stream into Slurm's facts about runs.

mod entry;
mod fields;
mod fixed;
mod foreign;
mod header;
pub mod jobstats;
mod json;
mod json_job;
mod layout;
mod limits;
mod lines;
mod quoted;
mod row;
mod text;
mod times;
mod unescaped;

use std::io::{self, BufRead, Read};

pub use entry::{Entry, Options, Place};
use entry::{Sink, invalid};

/// How much of a file its format is told by.
const HEAD_BYTES: u64 = 1024;

/// Gives each entry of a dump to `sink`. An error means that the dump was not read in full, or is
/// itself incomplete. A bad row is only an [`Entry::Bad`].
pub fn read(mut input: impl BufRead, options: &Options, sink: Sink) -> io::Result<()> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    if let Some(why) = foreign::refusal(&head) {
        return Err(invalid(why));
    }
    let whole = head.as_slice().chain(input);
    if json::starts(&head) {
        json::read(whole, options, sink)
    } else {
        text::read(whole, options, sink)
    }
}

#[cfg(test)]
mod tests;
