//! Typed questions and their answers. A local file and a collector take the same questions.

mod dimension;
mod figures;
mod filter;
mod group;
mod job_runs;
mod predicate;
mod questions;
mod request;

pub use dimension::{Attribute, Dimension, Origin};
pub use figures::{RunFigures, Work};
pub use filter::{Filter, Person, Viewer};
pub use group::{Group, Groups, Loss};
pub use job_runs::{
    ArraySummary, Found, JobLookup, JobRuns, JobStanding, RunPage, Spread, Standing, WorstTask,
};
pub use predicate::{Predicate, RunTest, Subject};
pub use questions::*;
pub use request::{Question, Reply, Request};
