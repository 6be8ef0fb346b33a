//! How the cards are doing: each by itself, added up, and over time.

mod demand;
mod load;
mod remarks;
mod totals;

pub use demand::{Demand, Need, Waits, rounded_wait_s};
pub use load::{CardLoad, Errors};
pub use remarks::{MANY_CORRECTED_ERRORS, Remark};
pub use totals::{Fault, Fleet, FleetCard, FleetPeriod, Pool};
