//! Builds segments for the tests and benchmarks of every crate. No program calls this.

use std::ops::Range;

use crate::{Fraction, GpuSegment, Metrics, Segment, Status, Stay, Step, StepGpu, StepId, portion};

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

    /// Adds a step that has all its GPUs during `span_ms`, at their mean power. It is named after its program.
    pub fn with_step(
        mut self,
        id: StepId,
        program: Option<&str>,
        span_ms: Range<i64>,
        busy_percent: u64,
    ) -> Self {
        let held_ms = span_ms.end.abs_diff(span_ms.start);
        let part = |GpuSegment { number, metrics, .. }: &GpuSegment| StepGpu {
            number: *number,
            held_ms,
            util_ms: Some(held_ms),
            busy_ms: Some(held_ms * busy_percent / 100),
            energy_mj: metrics
                .energy_mj
                .zip(metrics.energy_ms)
                .map(|(mj, ms)| portion(mj, held_ms, ms)),
            peak_memory_bytes: metrics.peak_memory_bytes,
        };
        self.steps.kept.push(Step {
            id,
            name: program.filter(|_| !id.is_by_program()).map(Into::into),
            program: program.map(Into::into),
            start_ms: span_ms.start,
            end_ms: span_ms.end,
            is_running: false,
            is_estimate: false,
            gpus: self.gpus.iter().map(part).collect(),
        });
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
