//! What `gpuacct reclaim` did, as fields and in words.

use gpuacct_analysis::reclaim::{Action, Event};
use gpuacct_units::text;

use crate::cell::{Cell, Unit};
use crate::field::Field;

pub fn fields() -> Vec<Field<Event>> {
    type F = Field<Event>;
    vec![
        F::new("time", "Time", |it| Cell::Time(it.at_ms)),
        F::new("cluster", "Cluster", |it| it.cluster.clone()),
        F::new("job_id", "JobID", |it| it.job_id.clone()),
        F::new("user", "User", |it| it.user.clone()),
        F::new("account", "Account", |it| it.account.clone()),
        F::new("action", "Action", |it| it.action.name()),
        F::new("gpus", "GPUs", |it| Unit::Amount.of(it.evidence.gpus)),
        F::new("idle_seconds", "Idle", |it| Cell::seconds(Some(it.evidence.idle_ms()))),
        F::new("measured", "Measured", |it| Cell::Time(it.evidence.measured_ms)),
        F::new("power_watts", "Power, W", |it| {
            Unit::Rounded.of(it.evidence.power_mw.map(|mw| f64::from(mw) / 1e3))
        }),
        F::new("excuse_seconds", "Excuse", |it| Cell::seconds(Some(it.evidence.excuse_ms))),
        F::new("remaining_gpu_seconds", "Remaining", |it| {
            Cell::seconds(it.evidence.remaining_gpu_ms())
        }),
    ]
}

/// A note for the job's owner.
pub fn describe(Event { action, evidence, .. }: &Event) -> String {
    let duration = |ms: u64| text::duration(ms as f64 / 1e3);
    let what = match action {
        Action::Excused => format!("its comment excused it for {}", duration(evidence.excuse_ms)),
        Action::Warned => "its owner was warned".into(),
        Action::Cancelled => "it was cancelled".into(),
        Action::CancelFailed => "cancelling it failed".into(),
    };
    let power = evidence.power_mw.map_or(String::new(), |mw| format!(", at {} W", mw / 1000));
    format!(
        "reclaim: {what} after {}, when every GPU had been idle for {}{power}",
        duration(evidence.used_s * 1000),
        duration(evidence.idle_ms())
    )
}
