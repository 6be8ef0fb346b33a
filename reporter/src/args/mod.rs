//! Flags and value parsers that several commands share.

pub mod filters;
pub mod keys;
pub mod output;
pub mod sluid;
pub mod timespec;
