//! Names of earlier releases, for programs that were written against them. Nothing here uses them.

pub use super::load::CardLoad as Load;
pub use super::totals::{FleetCard as Card, FleetPeriod as Step};
