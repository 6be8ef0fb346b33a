//! Reads a node's dcgm-exporter, for the activity that NVML lacks on cards older than Hopper.
//!
//! DCGM itself is never loaded: the counters have one owner at a time, and users' profilers need them.

mod exporter;
mod fetch;
mod page;

pub use exporter::Exporter;
pub use fetch::scrape;
pub use page::{Counter, Page};
