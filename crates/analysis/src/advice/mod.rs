//! What a job's next run should ask for, from the runs like it that have completed.
//!
//! [`Needs`] keeps the most that any of them used. [`advise`] holds that against what is [`Asked`]
//! for. A line is given only if every completed run is known to fit it, with a margin.

mod lines;
mod needs;
#[cfg(test)]
mod tests;

pub use lines::{Advice, Asked, Change, GpuOption, advise};
pub use needs::{Needs, Peak};
