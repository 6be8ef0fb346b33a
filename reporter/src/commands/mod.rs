//! One module for each command. A large one is a folder, with its fields, terminal view and page.

pub mod budget;
pub mod chargeback;
pub mod credit;
pub mod dashboard;
pub mod db;
pub mod doctor;
pub mod fleet;
pub mod import;
pub mod job;
pub mod jobs;
mod jobstats;
pub mod mail_prog;
pub mod manual;
pub mod nodes;
pub mod notify;
mod outages;
pub mod progress;
pub mod reclaim;
pub mod reconcile;
pub mod report;
pub mod run;
pub mod serve;
pub mod session_summary;
pub mod store_records;
pub mod top;
pub mod underused;
mod wrapped;
