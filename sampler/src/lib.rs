//! Binds each job on a node to its GPUs, measures them, writes records durably and hands them on.
//!
//! The plugin runs [`hook`], which passes an event to the node's one [`daemon`]. That asks Slurm
//! what the job holds, reads the cards, lets [`measure`] do the arithmetic, and spools the result.

mod bind;
pub mod checkup;
pub mod clock;
pub mod daemon;
mod deliver;
mod event;
pub mod hook;
mod host;
mod logger;
pub mod measure;
mod nvml;
mod slurm;
mod spool;
pub mod standalone;
mod state_dir;
mod summary;
mod trust;
