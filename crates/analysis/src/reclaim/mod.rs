//! Which idle jobs to warn and to cancel. Whatever is in doubt spares the job.
//!
//! `idle` says whether a job is idle, and `decide` what is due under the site's `policy`. `pass` is
//! the state machine that carries this out. It waits until the job's data is `fresh`, decides again,
//! and then goes through an `act`. All of it is pure: the reporter runs each step, and tells the outcome.

mod act;
mod decide;
mod event;
mod excuse;
pub mod exemptions;
mod fresh;
mod idle;
mod pass;
mod policy;
mod replay;
mod spared;
#[cfg(test)]
mod tests;

pub use act::{Deed, Outcome, reminder_key};
pub use decide::{Decision, Judged, Queue, Role, Terms};
pub use event::{Action, Event, Evidence, cancellations};
pub use idle::idleness;
pub use pass::{Now, Pass, Step, preview};
pub use policy::{Limits, Never, Policy, PolicyTable};
pub use replay::{Replayed, last_work_ms, quiet_stretches, replay};
pub use spared::Spared;
