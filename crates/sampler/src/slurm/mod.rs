//! Runs Slurm's programs, as root and with deadlines. The `gpuacct-slurm` crate reads what they print.

pub mod gres_query;
mod installation;
pub mod round;
pub mod slurmd;

pub use installation::Slurm;
