//! Finds a few runs among millions, without an index entry for each run.
//!
//! Runs are taken in blocks of 256 ids. `summary` stores what the finished runs of each block have:
//! their times, and `bloom` filters of their names. A `sieve` is a question's predicate in the form
//! that tells from a summary whether a block can have a match. `search` then reads only those blocks,
//! the blocks without a summary, and the open runs.
//!
//! Summaries are far smaller than an index for each of user, account, node and name, and they find
//! any part of a name too.

mod bloom;
mod search;
mod sieve;
mod summary;

pub use search::{Candidate, Search};
pub use summary::summarise_some;

/// The migration's triggers have the same number.
const BLOCK_RUNS: i64 = 256;
