//! Answers as cells, fields and words. The terminal, the pages and the mail all show a figure
//! through this crate, so it reads the same in each.
//!
//! A [`Cell`] is one value with its unit, and knows how each format writes it. A [`Field`] has a
//! name, and gets a cell from one kind of row. The other modules each take one subject, such as a
//! job, the fleet or a budget, and give its fields and its sentences. Nothing here asks or prints.
//!
//! A figure that lacks some of its GPU time is a [`Cell::Partial`]. It takes its coverage with it
//! into every row and total, and whatever shows cells gets its notes from [`coverage::Gaps`].

#![forbid(unsafe_code)]

pub mod advice;
pub mod budget;
pub mod budget_row;
mod cell;
pub mod common_fields;
pub mod coverage;
pub mod credits;
pub mod field;
pub mod findings;
pub mod fleet;
pub mod job;
pub mod numbers;
pub mod prices;
pub mod pricing;
pub mod reclaims;
pub mod scope;
pub mod shares;
pub mod site_power;
pub mod throughput;

pub use cell::{Cell, Unit, hours};
pub use field::Field;
