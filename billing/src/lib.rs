//! What an account owes: rates, rounding, corrections, and who pays. No I/O and no clock.

#![forbid(unsafe_code)]

pub mod bill;
pub mod closing;
mod compat;
pub mod corrections;
pub mod mapping;
pub mod price;
pub mod rounding;
pub mod tariff;

/// Property tests run on a fixed seed, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, ..Default::default() }
}
