//! Why a run wasted its GPUs, what is at stake, and what to do.
//!
//! A finding needs its evidence: a rule whose figures are unknown stays silent.

mod bottleneck;
mod case;
mod compat;
mod finding;
mod fit;
mod hardware;
mod id;
mod idle;
mod judge;
mod rules;
mod straggler;
#[cfg(test)]
mod tests;

pub use compat::*;
pub use finding::{Actor, Finding, Offer, Severity};
pub use id::{Id, Ids, known_only};
pub use judge::{EDITION, StoredFindings, judge};
pub use rules::Rules;
