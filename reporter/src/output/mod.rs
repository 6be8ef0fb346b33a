//! Turns answers into tables, CSV, JSON and HTML. Several commands use each part of it.

mod cell;
pub mod common_fields;
pub mod field;
pub mod findings;
pub mod html;
pub mod pricing;
pub mod reclaims;
pub mod scope;
mod stdout;
pub mod table;
mod writer;

pub use cell::{Cell, Unit, hours};
pub use field::Field;
pub use stdout::{print, reader_has_left, stdout};
pub use writer::{Footer, Format, RowWriter, WriterSettings};
