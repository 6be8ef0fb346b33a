//! Which idle jobs to warn and to cancel. Whatever is in doubt spares the job.

mod decide;
mod event;
mod policy;
mod replay;
#[cfg(test)]
mod tests;

pub use decide::{Decision, Spared, decide};
pub use event::{Action, Event, Evidence, cancellations};
pub use policy::{Limits, Never, Policy, PolicyTable};
pub use replay::{Replayed, last_work_ms, quiet_stretches, replay};
