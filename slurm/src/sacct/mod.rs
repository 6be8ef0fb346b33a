//! sacct's output, as text or JSON, read as a stream into Slurm's facts about runs.

mod jobstats;
mod json;
mod layout;
mod row;
mod text;

use std::io::{self, BufRead};

use gpuacct_record::JobFacts;

use gpuacct_units::period::Zone;

#[derive(Clone, Debug)]
pub struct Options {
    /// What was given to `sacct -o`, for text without a header.
    pub fields: Vec<String>,
    pub delimiter: Option<String>,
    /// Of times that are written out.
    pub zone: Zone,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// Its `gpus` can be empty, and so can its cluster. The text says what was left out of it.
    Run(Box<JobFacts>, Option<String>),
    Step,
    NeverStarted,
    /// A line that was taken for the rest of the name before it.
    Continuation,
    Bad(String),
}

/// Where an entry is in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Line(u64),
    /// In JSON, counted from 1.
    Job(u64),
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Job(number) => write!(f, "entry {number} of `jobs`"),
        }
    }
}

type Sink<'a> = &'a mut dyn FnMut(Place, Entry) -> io::Result<()>;

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

/// An error means that the rest of the input cannot be read. A bad row is only an [`Entry::Bad`].
pub fn read(mut input: impl BufRead, options: &Options, sink: Sink) -> io::Result<()> {
    if input.fill_buf()?.trim_ascii_start().starts_with(b"{") {
        json::read(input, options, sink)
    } else {
        text::read(input, options, sink)
    }
}

#[cfg(test)]
mod tests;
