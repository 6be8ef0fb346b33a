//! What an account owes: prices, rounding, corrections, credits, budgets, and who pays.
//! No I/O and no clock.

#![forbid(unsafe_code)]

pub mod allowance;
pub mod awards;
pub mod bill;
pub mod budget;
pub mod charge;
pub mod classes;
pub mod closing;
pub mod corrections;
pub mod credit;
pub mod currency;
pub mod mapping;
pub mod price;
pub mod price_list;
pub mod review;
pub mod rounding;
pub mod selectors;
mod spreadsheet;
pub mod tariff;

/// Property tests run on a fixed seed, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, ..Default::default() }
}
