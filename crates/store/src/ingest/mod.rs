//! The write side: records from nodes, and the changes that admins make.
//!
//! `records` saves what nodes send, and gathers the `news` of each job id. `import` does the same for
//! sacct's rows, and `undo` takes them back. They end in `settle`, which brings a job's runs and their
//! ledger up to date, so the result does not depend on the order of arrival.
//!
//! `changes` hands each change to its file: `close`, `credit`, `prune`, `merge` and the others.

mod alias;
mod changes;
mod close;
mod credit;
mod differences;
mod import;
mod merge;
mod news;
mod one_node;
mod prune;
mod rebuild;
mod records;
mod remarks;
mod settle;
mod shares;
mod undo;

pub use close::{BegunClose, PreparedClose};
pub use records::IngestResults;
pub use settle::rederive_shares;
