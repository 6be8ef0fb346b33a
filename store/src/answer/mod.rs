//! The read side: answers the protocol's questions from one snapshot, and changes nothing.

mod array;
mod budgets;
mod check;
mod demand;
mod dispatch;
mod fleet;
mod full_run;
mod groups;
mod jobs;
mod lists;
mod mig;
mod pages;
mod reply_size;
mod statement;
mod unusable;
mod upkeep;
mod waste;
