//! What the readers of text and of JSON both take and give.

use std::io;

use gpuacct_record::JobFacts;
use gpuacct_units::period::Zone;

/// What a dump does not say about itself.
#[derive(Clone, Debug)]
pub struct Options {
    /// What was given to `sacct -o`, for text without a header.
    pub fields: Vec<String>,
    pub delimiter: Option<String>,
    /// The zone of the times that are not in Unix seconds.
    pub zone: Zone,
}

/// What one row of a dump turned out to be.
#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// A run, and a note of what was left out of it. Its `gpus` and its cluster can be empty.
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
    /// A job in a JSON dump, counted from 1.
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

pub type Sink<'a> = &'a mut dyn FnMut(Place, Entry) -> io::Result<()>;

pub fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

/// How to make a dump that can be read.
pub const ADVICE: &str = "make a dump with `sacct -a -X -D -P -S 2024-01-01 -o JobID,JobIDRaw,Cluster,User,Account,State,\
    Submit,Eligible,Start,End,Timelimit,ElapsedRaw,AllocTRES`";
