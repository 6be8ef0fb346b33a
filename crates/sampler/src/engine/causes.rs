//! Why some of a job's measurements are missing.

use serde::{Deserialize, Serialize};

use crate::measure::{StayMeter, TICK_MS};

/// What has cost a job measurements, the gravest first.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Causes {
    /// The kernel and Slurm name different GPUs.
    pub disagreement: Option<String>,
    /// The job ran on a card that it was not given, or another job on one of its own.
    pub stray: Option<String>,
    /// Some GPU has no card.
    pub unresolved: Option<String>,
    /// Slurm could no longer say what the job held.
    pub unanswered: Option<String>,
    /// The first thing that kept readings from being taken. It is told only if some are missing.
    gap: Option<String>,
}

impl Causes {
    /// Notes something that may leave a gap in the measurements.
    pub fn note_gap(&mut self, cause: impl Into<String>) {
        self.gap.get_or_insert_with(|| cause.into());
    }

    /// Notes why some GPU has no card, or that all now have one.
    pub fn note_unresolved(&mut self, meter: &StayMeter, cause: impl FnOnce() -> String) {
        if !meter.gpus.iter().any(|gpu| !gpu.provisional && gpu.binding.device.is_none()) {
            self.unresolved = None;
        } else if self.unresolved.is_none() {
            self.unresolved = Some(cause());
        }
    }

    /// The cause to tell the user of, if anything is missing.
    pub fn gravest(&self, meter: &StayMeter, claimed_gpus: usize, is_over: bool) -> Option<String> {
        let certain_gpus = meter.certain_gpus().count();
        let possible_gpus = meter.gpus.iter().filter(|gpu| !gpu.is_alternative).count();
        if let Some(cause) = [&self.disagreement, &self.unresolved, &self.unanswered, &self.stray]
            .into_iter()
            .flatten()
            .next()
        {
            Some(cause.clone())
        } else if is_over && certain_gpus < claimed_gpus.max(possible_gpus) {
            Some("Slurm did not say which GPUs or shares the job held".into())
        } else if self.lacks_readings(meter, is_over) {
            Some(format!(
                "readings are missing: {}",
                self.gap.as_deref().unwrap_or("the driver gave no valid ones")
            ))
        } else {
            None
        }
    }

    /// Whether a GPU has no readings at all, or lacks more than a tick and a hundredth of them.
    fn lacks_readings(&self, meter: &StayMeter, is_over: bool) -> bool {
        let held_ms = meter.held_ms();
        let tolerance_ms = TICK_MS.unsigned_abs().max(held_ms / 100);
        let mut certain =
            meter.gpus.iter().filter(|gpu| !gpu.provisional && gpu.binding.device.is_some());
        certain.any(|gpu| match gpu.total.measured_ms {
            None if is_over => held_ms >= 1000 || self.gap.is_some(),
            measured_ms => held_ms.saturating_sub(measured_ms.unwrap_or(0)) > tolerance_ms,
        })
    }
}
