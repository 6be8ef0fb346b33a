//! The read side: answers the protocol's questions from one snapshot, and changes nothing.
//!
//! `dispatch` hands each question to a file here, with a context that holds the site and the viewer.
//! Answers about single runs (`lists`, `jobs`, `array`) scan the runs and cut them into `pages`.
//! `find` goes the other way, from the latest run back.
//! Answers with sums (`groups`, `waste`, `statement`, `budgets`) price the cells of `derived::totals`.
//! `fleet` is about cards, and gets its further columns from `demand`, `mig` and `unusable`.
//! `node_news` and `failing` say how nodes and cards stand now.

mod array;
mod budgets;
mod cards_now;
mod check;
mod demand;
mod dispatch;
mod failing;
mod find;
mod fleet;
mod full_run;
mod grouping;
mod groups;
mod history;
mod jobs;
mod leaders;
mod lists;
mod mig;
mod node_news;
mod pages;
mod quote;
mod reply_size;
mod site_power;
mod statement;
mod top;
mod unusable;
mod upkeep;
mod waste;
