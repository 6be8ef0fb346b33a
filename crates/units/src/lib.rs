//! Periods, durations and quantities, and how they are read from and written as text.

#![forbid(unsafe_code)]

pub mod clock;
pub mod coverage;
pub mod decode;
pub mod duration;
pub mod known;
pub mod millis;
pub mod name;
pub mod order;
pub mod parallel;
pub mod period;
pub mod text;
pub mod usage;
pub mod zone_files;

/// Property tests run on a fixed seed, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, ..Default::default() }
}
