//! Turns what nodes measured and what Slurm says into the entries that reports add up.
//!
//! Slurm's start, end and suspended time replace the node's, so GPU-seconds equal sacct's.
//! Measurements stay on the day on which they were taken.

mod entry;
mod measured;
#[cfg(test)]
mod tests;
mod unreported;

pub use entry::Entry;
pub use measured::settle_node;
pub use unreported::{Reported, ppm, settle_unreported};
