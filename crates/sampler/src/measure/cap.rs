//! The lower power limit of one job's card, and what it does to the signs of idleness.

use std::ops::Range;

use gpuacct_record::power_cap::held_back_mw;
use gpuacct_record::{CapTrouble, Device, PowerCap};
use serde::{Deserialize, Serialize};

use super::interval::Interval;

/// A shorter time without the cap is not worth a remark, and nor is a hundredth of the job.
const MAX_LAPSE_MS: i64 = 10_000;

/// The engine keeps this up to date. It is all defaults for a card without a cap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cap {
    pub record: PowerCap,
    /// What is asked for is final, so a change of the config no longer touches it.
    pub is_settled: bool,
    /// The least that the card takes, and the limit that it had. Unknown until the card has been asked.
    pub range_mw: Option<(u32, u32)>,
    enforced_mw: Option<u32>,
    /// When the cap was last known to hold, on the boot clock.
    held_ms: Option<i64>,
    lapsed_ms: i64,
}

impl Cap {
    /// Notes that the cap holds. `is_new` says that it has only just been set, and `job_ms`
    /// runs from the job's start until now.
    pub fn holds(&mut self, enforced_mw: u32, usual_mw: u32, is_new: bool, job_ms: Range<i64>) {
        let Range { start: start_ms, end: now_ms } = job_ms;
        if is_new {
            let is_another = self.enforced_mw.is_some_and(|mw| mw != enforced_mw);
            let since_ms = self.held_ms.filter(|_| !is_another).unwrap_or(start_ms);
            self.lapsed_ms += now_ms - since_ms;
        }
        self.held_ms = Some(now_ms);
        self.enforced_mw = Some(enforced_mw);
        self.record.usual_mw = Some(usual_mw);
        self.set(CapTrouble::Lapsed, self.lapsed_ms > MAX_LAPSE_MS.max((now_ms - start_ms) / 100));
    }

    pub fn set(&mut self, trouble: CapTrouble, is_so: bool) {
        if is_so {
            self.record.troubles.insert(trouble);
        } else {
            self.record.troubles.remove(&trouble);
        }
    }

    /// The device as the job had it.
    pub fn describe(&self, device: Device) -> Device {
        if self.record == PowerCap::default() {
            return device;
        }
        // The timeline is scaled to the limit that the card was bound with.
        let usual_mw = self.record.usual_mw.map(|mw| device.power_limit_mw.unwrap_or(mw));
        Device {
            power_limit_mw: self.enforced_mw.or(device.power_limit_mw),
            power_cap: Some(PowerCap { usual_mw, ..self.record.clone() }),
            ..device
        }
    }

    /// Whether the cap may be what keeps the power low, which then says nothing of the job.
    pub(super) fn explains_power(&self, interval: &Interval) -> bool {
        let mean_watts = interval.metrics.mean_power_watts();
        self.enforced_mw.zip(mean_watts).is_some_and(|(mw, w)| w * 1e3 >= held_back_mw(mw) as f64)
    }
}
