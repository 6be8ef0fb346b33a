//! The rows of each table: how they are written and read, and nothing about why.
//!
//! A node's records are in `stays` and `segments`. A run joins the stays of one attempt with Slurm's
//! facts, in `runs`, and its usage by day is in the `ledger`. Names are stored once, as `labels`, and
//! rows hold their numbers. `condition` turns a filter into SQL on those.

pub mod books;
pub mod card_faults;
pub mod closing;
pub mod columns;
pub mod condition;
pub mod credits;
pub mod detail;
pub mod imports;
pub mod inventory;
pub mod known_names;
pub mod labels;
pub mod ledger;
pub mod loose_rows;
pub mod node_states;
pub mod notices;
pub mod outages;
pub mod outside_jobs;
mod packed_steps;
pub mod precedents;
pub mod prunable;
pub mod reclaims;
pub mod rollups;
pub mod run_search;
pub mod runs;
pub mod scratch;
pub mod segments;
pub mod settings;
pub mod statement_lines;
pub mod statements;
pub mod stays;
pub mod steps;
