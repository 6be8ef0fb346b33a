//! What users and the database agree on.
//!
//! A [`query::Question`] reads and a [`change::Change`] writes. Each is a type that names the type of
//! its reply, and a local file and a collector take the same ones. `link` carries them between hosts.

#![forbid(unsafe_code)]

pub mod change;
pub mod merge;
pub mod query;
