//! Pure functions over records: no I/O and no clock.

#![forbid(unsafe_code)]

pub mod bill;
pub mod checkup;
pub mod decode;
pub mod findings;
pub mod fleet;
#[cfg(test)]
mod fuzz;
pub mod gather;
pub mod hostlist;
pub mod job_id;
pub mod ledger;
pub mod length;
pub mod mapping;
pub mod period;
pub mod price;
pub mod progress;
pub mod run;
pub mod sacct;
pub mod state;
pub mod text;
pub mod tres;
pub mod usage;

/// Property tests run on a fixed seed, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, ..Default::default() }
}
