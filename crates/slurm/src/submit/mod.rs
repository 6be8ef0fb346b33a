//! What a batch job would get from Slurm, before it is submitted.
//!
//! [`trial`] has sbatch itself read the script, the variables and the command line. On a host
//! without a working sbatch, [`script`] reads them by sbatch's rules. Either gives the [`Options`] of
//! each component, and [`request`] turns those into numbers. [`cluster`] has Slurm's defaults and
//! nodes, and [`ceiling`] works out from both the most that the job can be given.

use std::collections::BTreeMap;

pub mod ceiling;
pub mod cluster;
mod getopt;
pub mod request;
pub mod script;
#[cfg(test)]
mod tests;
pub mod trial;
mod weights;

/// The options that are set, by their long names. One that takes no value has `set`.
pub type Options = BTreeMap<String, String>;
