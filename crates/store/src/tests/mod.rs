//! Tests of the whole store, on databases in memory.

mod arrays;
mod books;
mod budgets;
mod corrected_dumps;
mod credits;
mod finding_jobs;
mod imports;
mod ingest;
mod merges;
mod money;
mod months;
mod nodes;
mod payers;
mod prices;
mod privacy;
mod repricing;
mod rollups;
mod unsettled_findings;
