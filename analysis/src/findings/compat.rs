//! Names of earlier releases, for programs that were written against them. Nothing here uses them.

pub use super::judge::StoredFindings as Verdict;
