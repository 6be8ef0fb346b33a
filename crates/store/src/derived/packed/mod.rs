//! The form in which finished runs and their sums are stored for scanning: columns of small numbers.
//!
//! `cell_sheets` is the layout of a list of cells. A rollup is one such list. A `day_pack` is another,
//! with a cell for each ledger row of the runs that started on one day, and with further columns from
//! which those runs can be put together again. A `sieve` picks the rows that a filter selects, and an
//! `adder` adds them up by any attributes.

mod adder;
mod cards;
mod cell_sheets;
mod day_pack;
mod day_writer;
mod further;
mod greatest;
mod sieve;

pub use adder::Adder;
pub use cell_sheets::{CellSource, Rollup, pack_cells};
pub use day_pack::DayPack;
pub use day_writer::DayWriter;
pub use sieve::Sieve;
