//! Keeps one run one, however it is described.
//!
//! sacct gives a resized job several rows, `sacct -T` cuts a run at the edges of its window, and a
//! dump can be read in the wrong time zone. [`relate`] says what a row is to a stored run, and
//! [`combine`] joins the two.

mod combine;
mod joining;
mod relate;
mod resizes;
#[cfg(test)]
mod tests;

pub use combine::{combine, fit_to_stays, with_own_allocation};
pub use joining::{Joining, joining};
pub use relate::{Relation, RunningShift, Shape, looks_the_same, relate, running_shift};
pub use resizes::{has_doubtful_resize, without_wrong_resizes};
