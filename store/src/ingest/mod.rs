//! The write side: records from nodes, and the changes that admins make.

mod alias;
mod changes;
mod close;
mod credit;
mod differences;
mod doubts;
mod final_months;
mod import;
mod news;
mod one_node;
mod prune;
mod rebuild;
mod records;
mod refund;
mod settle;
mod undo;

pub use close::{BegunClose, PreparedClose};
pub use records::IngestResults;
pub use settle::rederive_shares;
