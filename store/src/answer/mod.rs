//! The read side: answers the protocol's questions from one snapshot, and changes nothing.

mod check;
mod dispatch;
mod fleet;
mod groups;
mod jobs;
mod statement;
mod waste;
