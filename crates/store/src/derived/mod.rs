//! What is worked out from the tables, for both the write side and the read side.
//!
//! `scan` streams runs with their ledger rows. Their usage is added up in `cells`, each with a
//! `cell_key` of the names that it keeps apart. `roll_up` stores each finished day's runs, and the cells
//! of days and months, in the form that `packed` reads. `totals` takes the smallest of those that will
//! do, and scans the rest. The `pricer` gives a cell its cost.
//!
//! `open_month` gathers a statement from `month_sums` or `run_items`, `corrections` and `allowances`.
//! That is done afresh, both to answer and to close the month. Rollups, each run's `findings` and
//! the summaries of `blocks` are stored, as caches that `refresh` can always make again.

pub mod allowances;
pub mod blocks;
pub mod card_loads;
pub mod cell_key;
pub mod cells;
pub mod close_review;
pub mod context;
pub mod corrections;
mod doubt;
pub mod findings;
pub mod hours;
mod month_sums;
pub mod names;
pub mod offers;
pub mod open_month;
pub mod packed;
pub mod payers;
pub mod pricer;
mod projects;
pub mod refresh;
pub mod refund;
pub mod roll_up;
pub mod run_items;
pub mod scan;
mod spread;
pub mod totals;
pub mod unknown_shares;
pub mod verify;
