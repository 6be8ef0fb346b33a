//! Typed questions and their answers.
//!
//! `request` has the table of all questions, with the type of each one's answer and who may ask it.
//! They are about runs (`jobs`), about sums of runs (`sums`), or for admins (`upkeep`). Most hold a
//! [`Filter`]. Together with the [`Viewer`] it becomes a [`Predicate`], which the store applies
//! before it adds anything up.

mod card_name;
mod dimension;
mod encoding;
mod filter;
mod find;
mod group;
mod jobs;
mod name_patterns;
mod names;
mod next_job;
mod predicate;
mod request;
mod sums;
mod top;
mod upkeep;

pub use card_name::CardName;
pub use dimension::{Attribute, Dimension, Origin};
pub use filter::{Filter, Person, Viewer};
pub use find::*;
pub use group::{Group, Groups, Keys, Loss};
pub use jobs::*;
pub use name_patterns::NamePatterns;
pub use names::*;
pub use next_job::*;
pub use predicate::{Predicate, RunTest, Subject};
pub use request::{Audience, Question, Reply, Request};
pub use sums::*;
pub use top::{Figure, Ranked, Shortlist, TopRuns};
pub use upkeep::*;
