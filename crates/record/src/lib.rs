//! What nodes report, and how it is written down.
//!
//! These types are a stored format: spool files of every release must decode in every later one.
//! A field may be added if it has a default; none may be removed or change its meaning.
//! A record with a field that the reader lacks does not decode, so it waits in its node's spool
//! until the reader has been upgraded.

#![forbid(unsafe_code)]

mod card_fault;
mod card_state;
mod delta;
mod device;
pub mod doctor;
pub mod envelope;
mod fraction;
mod host;
pub mod idle_card;
mod job;
mod limits;
mod made_up;
mod metrics;
mod outside_jobs;
pub mod power_cap;
mod progress;
mod record;
mod segment;
mod shares;
mod step;
mod timeline;

pub use card_fault::{CardFault, Cleared, FaultCause, KnownFaults, Remedy};
pub use card_state::{CardFigures, CardState, Throttling};
pub use device::{Device, Heartbeat, InventoryItem, NodeReport};
pub use fraction::{Fraction, portion};
pub use host::{HostUsage, InputUsage};
pub use job::{
    Allocation, CLOCK_SLACK_S, ExitCode, FactsSource, GpuCount, JobFacts, Member, Provenance,
    Summary, Tres,
};
pub use limits::Implausible;
pub use metrics::{ActiveTime, Metrics, Part};
pub use outside_jobs::{CardEnergy, OutsideEnergy, OutsideProcess};
pub use power_cap::{CapTrouble, PowerCap};
pub use progress::{Progress, ProgressReply, ProgressUpdate};
pub use record::Record;
pub use segment::{
    BusySources, EnergyMethod, Gauges, GpuSegment, IdleStretches, NodeSize, OwnPart, Segment,
    Status, Stay, Xid, XidClass,
};
pub use shares::{ShareKind, Shares, SharesPerCard};
pub use step::{NoStepId, Step, StepGpu, StepId, Steps};
pub use timeline::{Point, Timeline};
