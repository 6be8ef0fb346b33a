//! Turns records into runs, the ledger, findings and the fleet's figures. No I/O and no clock.

#![forbid(unsafe_code)]

pub mod advice;
pub mod alert;
pub mod best_limit;
pub mod brief;
pub mod findings;
pub mod fleet;
pub mod gather;
pub mod ledger;
pub mod logged;
pub mod own_part;
pub mod power_cap;
pub mod progress;
pub mod reclaim;
pub mod revise;
pub mod run;
pub mod site_power;
pub mod steps;
pub mod timeline;

/// Property tests run on a fixed seed, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, ..Default::default() }
}
