//! The daemon's state machine. It takes inputs and the time, and returns actions.
//!
//! It reads no clock, starts no process and writes no file. It reads cards through
//! [`crate::gpus::Gpus`] and looks at processes through [`crate::host::Host`], so tests can run
//! hours of a node's life in milliseconds.
//!
//! [`Engine::handle`] only takes note of an input. [`Engine::advance`] then does, in a fixed order,
//! whatever has become due.

mod advance;
mod answer;
mod cards;
mod causes;
mod checkpoint;
mod events;
mod hardware;
mod holding;
mod hooks;
mod inquiry;
mod io;
mod job;
mod looks;
mod power;
mod script;
mod scripts;
mod state;
mod steps;
mod strays;
#[cfg(test)]
mod tests;

pub use checkpoint::Checkpoint;
pub use io::{Action, CallerId, Input, LoadedTable, Settings};
pub use looks::{Errand, LookOrder, Tidings};
pub use state::Engine;
