//! One job in full, as the terminal and the job's page both show it.
//!
//! [`fields`] has the figures of a run and of each GPU, and [`mod@array`] those of a whole array.
//! [`steps`] breaks a run down by step and program.
//! [`wording`] has the headings and phrases, and [`notes`] what a reader must know to trust the
//! figures. [`over_time`] puts the GPUs on one time axis, for sparklines, charts and the [`timeline`]'s table,
//! and [`together`] makes one timeline of them all.

pub mod array;
pub mod fields;
pub mod notes;
pub mod over_time;
pub mod steps;
pub mod timeline;
pub mod together;
pub mod wording;
