//! Work done, from a counter that a training program logged over time, such as its step.

mod join;
#[cfg(test)]
mod tests;
mod track;

pub use join::{Doubt, Joined, join};
pub use track::{Reading, Track};
