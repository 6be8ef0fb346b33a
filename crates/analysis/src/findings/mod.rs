//! Why a run wasted its GPUs, how much time that affected, and what to do.
//!
//! A finding needs its evidence: a rule whose figures are unknown stays silent.

mod advice;
mod bottleneck;
mod case;
mod ending;
mod finding;
mod fit;
mod hardware;
mod host;
mod id;
mod idle;
mod jobstats;
mod judge;
mod margins;
mod rules;
mod site;
mod starvation;
mod steps;
mod straggler;
mod stretches;
#[cfg(test)]
pub(crate) mod tests;
mod unjudged;
mod working;

pub use finding::{Actor, Finding, NamedStep, Severity, covers, efficiency_caveat};
pub use host::stranded_gpus;
pub use id::{Id, Ids};
pub use jobstats::jobstats;
pub use judge::{EDITION, StoredFindings, judge};
pub use margins::{Edit, Margins};
pub use rules::{Exempt, Rules};
pub use site::{Offer, Precedent, Site};
pub use unjudged::Unjudged;
pub use working::working_gpus;
