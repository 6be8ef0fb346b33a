//! From readings of cards to segments of jobs. Pure: time and readings are passed in.
//!
//! Two [`Reading`]s of a card make an interval. The interval is shared out among the jobs on the
//! card, and each job's [`StayMeter`] adds up its part. The daemon's readings first pass through
//! `backfill`, which supplies what the sampler had no time or no chance to read.

mod activity;
mod backfill;
mod baselines;
mod binding;
mod cap;
mod exported;
mod gpu_meter;
mod idle;
mod interval;
mod reading;
mod share;
mod stay_meter;
mod steps;
mod timeline;
mod utilization;

pub use baselines::Baselines;
pub use binding::Binding;
pub use cap::Cap;
pub use gpu_meter::GpuMeter;
pub use reading::{
    Card, Counters, Exported, GaugeSample, Gpm, GpuProcess, Instance, InstanceReading, Owner,
    Reading, RingSample, TICK_MS, Throttle, Traffic, XidEvent,
};
pub use share::Presence;
pub(crate) use stay_meter::PROMPT_MS;
pub use stay_meter::StayMeter;
pub use steps::Launch;

/// The run of a job that only this meter has measured.
#[cfg(test)]
fn as_run(meter: &StayMeter) -> gpuacct_analysis::run::RunDetail {
    gpuacct_analysis::own_part::as_run(&gpuacct_record::OwnPart {
        whole: meter.whole(),
        facts: None,
    })
}

#[cfg(test)]
mod backfill_tests;
#[cfg(test)]
mod cap_tests;
#[cfg(test)]
mod exported_tests;
#[cfg(test)]
mod finding_tests;
#[cfg(test)]
mod tests;
