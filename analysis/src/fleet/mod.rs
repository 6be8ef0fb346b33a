//! How the cards are doing: each by itself, added up, and over time.

mod compat;
mod load;
mod remarks;
mod totals;

pub use compat::*;
pub use load::{CardLoad, Errors};
pub use remarks::Remark;
pub use totals::{Fleet, FleetCard, FleetPeriod, Pool};
