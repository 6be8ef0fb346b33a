//! Paths of earlier releases, for programs that were written against them. Nothing here uses them.

pub use gpuacct_slurm::conf as slurm;
pub use gpuacct_units::zone_files::zone_named;
