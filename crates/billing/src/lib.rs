//! What an account owes. There is no I/O and no clock here: the store feeds these rules with rows.
//!
//! A [`scheme::Scheme`] holds the site's config and its closed months. The [`price_list`] gives usage
//! its price, and the [`mapping`] its payer. That makes an item of the [`bill`], and [`rounding`] has
//! the items add up exactly. Three more kinds of item join them on a statement: [`corrections`] of
//! closed months, each free [`allowance`], and each [`credit`] that an admin has made. [`closing`]
//! freezes a statement, and a [`budget`] counts the same money against [`awards`].

#![forbid(unsafe_code)]

pub mod allowance;
pub mod awards;
pub mod bill;
pub mod budget;
pub mod carbon;
pub mod charge;
pub mod classes;
pub mod closing;
pub mod corrections;
pub mod credit;
pub mod currency;
pub mod days;
pub mod mapping;
pub mod mentions;
pub mod merge;
pub mod other_cells;
pub mod price;
pub mod price_list;
pub mod quote;
pub mod repricing;
pub mod review;
pub mod rounding;
pub mod scheme;
pub mod selectors;
mod spreadsheet;
pub mod tariff;
pub mod tres;

/// Property tests run on a fixed seed, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, ..Default::default() }
}
