//! Flags and value parsers that several commands share.

pub mod filters;
pub mod job_ids;
pub mod keys;
pub mod output;
pub mod period;
pub mod refusal;
pub mod shortcuts;
pub mod timespec;
