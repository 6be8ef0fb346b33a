//! Notices that a job starts or ends, and runs the sampler program to say so.
//!
//! A crash or a hang in a hook drains the node, even for an `optional` plugin. So every hook
//! catches panics, waits a bounded time and returns success. Nothing here loads NVML, starts a
//! thread or writes to stdout, which is slurmstepd's pipe to slurmd.

#[allow(unsafe_code)]
mod child;
#[allow(unsafe_code)]
mod exports;
mod guard;
mod hooks;
#[allow(unsafe_code)]
mod power;
mod session;
#[allow(unsafe_code)]
mod spank;
mod step;
#[allow(unsafe_code)]
mod streams;
