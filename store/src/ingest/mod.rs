//! The write side: records from nodes, and the changes that admins make.

mod changes;
mod close;
mod import;
mod prune;
mod records;
mod settle;

pub use records::IngestResults;
pub use settle::rederive_shares;
