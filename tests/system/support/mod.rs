//! What all the tests share.

/// Unwraps what a test needs, or ends the test saying why it cannot run.
macro_rules! need {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(why) => return $crate::support::skip(&why),
        }
    };
}

macro_rules! cluster {
    ($($option:expr),* $(,)?) => { need!($crate::support::Cluster::start(&[$($option),*])) };
}

pub mod browser;
mod checks;
mod cluster;
mod host;
mod machine;
pub mod records;

pub use checks::*;
pub use cluster::{Cluster, slurm_release};
pub use host::*;
pub use machine::Machine;

pub const MIB: f64 = 1024.0 * 1024.0;
