//! Binds each job on a node to its GPUs, measures them, writes records durably and hands them on.
//!
//! The plugin runs [`hook`], which passes an event to the node's one [`daemon`]. The daemon feeds
//! it to the engine, a state machine that decides what to ask Slurm and which cards to read.
//! [`measure`] does the arithmetic, and the records go to the spool and on to the database.

mod bind;
mod checkup_lock;
pub mod clock;
pub mod daemon;
mod dcgm;
mod deliver;
pub mod doctor;
mod engine;
mod event;
pub mod flush;
mod gpus;
pub mod hook;
mod host;
mod launch;
mod logger;
pub mod look_command;
pub mod measure;
mod nvml;
pub mod power;
pub mod repairs;
mod reporter;
mod site_settings;
mod slurm;
mod spool;
pub mod standalone;
mod state_dir;
mod status;
mod trust;
mod watch;
