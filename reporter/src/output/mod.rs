//! Prints answers as tables, CSV and JSON.
//!
//! A command hands its rows to a [`RowWriter`], with the fields that were chosen. `rows` gets a
//! [`Cell`] from each field, and turns it into the chosen format; `table` pads the columns for a
//! terminal. All of it goes through `stdout`. The cells and fields are those of `gpuacct_view`.

pub mod privacy;
mod rows;
pub mod scope;
mod stdout;
pub mod table;
mod writer;

pub use gpuacct_view::{Cell, Field, Unit, common_fields, field, findings, pricing, reclaims};
pub use rows::{Format, WriterSettings};
pub use stdout::{print, reader_has_left, save, stdout};
pub use writer::{Footer, RowWriter};
