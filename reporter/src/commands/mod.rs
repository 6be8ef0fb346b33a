//! One module for each command.
//!
//! Each has its flags in an `Options`, and a `run` that asks the backend and prints the answer. The
//! words and fields that a command shares with pages or mail are in `gpuacct_view`.

pub mod advise;
pub mod budget;
pub mod chargeback;
pub mod compare;
pub mod credit;
pub mod dashboard;
pub mod db;
pub mod doctor;
pub mod fleet;
pub mod flush;
pub mod import;
pub mod job;
pub mod job_summary;
pub mod jobs;
mod jobstats;
pub mod mail_prog;
pub mod manual;
pub mod nodes;
pub mod notify;
mod other_columns;
pub mod progress;
pub mod reclaim;
pub mod reconcile;
pub mod repairs;
pub mod report;
pub mod run;
pub mod send_database;
pub mod serve;
pub mod session_summary;
pub mod setup;
pub mod store_records;
pub mod top;
pub mod underused;
pub mod web;
mod wrapped;
