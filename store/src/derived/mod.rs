//! What is worked out from the tables, for both the write side and the read side.
//!
//! Rollups and each run's findings are stored, as caches that `refresh` can always make again. The
//! items of an open month are worked out afresh, both to answer and to close the month.

pub mod allowances;
pub mod card_loads;
pub mod cell_key;
pub mod cells;
pub mod context;
pub mod corrections;
pub mod findings;
mod month_sums;
pub mod open_month;
pub mod pricer;
pub mod refresh;
pub mod roll_up;
pub mod run_items;
pub mod scan;
mod spread;
pub mod totals;
pub mod verify;
