//! Builds segments for the tests and benchmarks of every crate. No program calls this.

use crate::{Fraction, GpuSegment, Metrics, Segment, Status, Stay};

impl Segment {
    /// The only segment of a stay that has ended, on the cluster `lab`. It has no GPUs yet.
    pub fn made_up(job_id: u32, node: &str, start_ms: i64, end_ms: i64) -> Self {
        let (cluster, node) = ("lab".into(), node.into());
        let stay = Stay { cluster, job_id, node, seen_ms: start_ms, ..Stay::default() };
        Self { stay, revision: 1, start_ms, end_ms, status: Status::Ended, ..Self::default() }
    }

    /// Gives it `count` whole GPUs, which are unmeasured but for what `change` fills in.
    pub fn with_gpus(mut self, count: u32, change: impl FnMut(&mut GpuSegment)) -> Self {
        self.gpus = (0..count).map(|at| GpuSegment::unmeasured(at, None, Fraction::ONE)).collect();
        self.gpus.iter_mut().for_each(change);
        self
    }

    /// Has its GPUs watched throughout. Each is busy for `busy_ms`, and draws `watts` if that is known.
    pub fn watched(mut self, busy_ms: u64, watts: Option<u64>) -> Self {
        let length_ms = self.end_ms.abs_diff(self.start_ms);
        for GpuSegment { metrics, .. } in &mut self.gpus {
            *metrics = Metrics {
                measured_ms: Some(length_ms),
                util_ms: Some(length_ms),
                busy_ms: Some(busy_ms),
                energy_ms: watts.map(|_| length_ms),
                energy_mj: watts.map(|watts| watts * length_ms),
                ..metrics.clone()
            };
        }
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

impl GpuSegment {
    pub fn unmeasured(number: u32, gpu_type: Option<String>, share: Fraction) -> Self {
        Self {
            number,
            gpu_type,
            share,
            device: None,
            metrics: Metrics::default(),
            xids: Vec::new(),
            energy_method: None,
            idle: None,
            lost: false,
            timeline: None,
            gauges: None,
            busy_sources: None,
        }
    }
}
