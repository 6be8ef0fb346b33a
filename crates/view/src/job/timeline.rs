//! A run's timelines as a table, with a row for each GPU and time.

use gpuacct_analysis::run::RunDetail;
use gpuacct_analysis::timeline::{TimedPoint, points};
use gpuacct_record::Point;

use crate::{Cell, Field, Unit};

/// One point of one GPU, with what its percentages are of.
pub struct Row {
    job_id: String,
    attempt: Option<u32>,
    node: String,
    number: u32,
    memory_bytes: Option<u64>,
    power_limit_mw: Option<u32>,
    at: TimedPoint,
}

/// The rows of each GPU in turn, from its first time to its last.
pub fn rows(run: &RunDetail) -> impl Iterator<Item = Row> {
    run.gpus().flat_map(move |gpu| {
        let device = gpu.whole.device.as_ref();
        let points = points(run, gpu).into_iter().filter(|at| at.span.length_ms() > 0);
        points.map(move |at| Row {
            job_id: run.summary.id().to_string(),
            attempt: run.summary.attempt(),
            node: gpu.node.clone(),
            number: gpu.whole.number,
            memory_bytes: device.and_then(|device| device.memory_bytes),
            power_limit_mw: device.and_then(|device| device.usual_power_limit_mw()),
            at,
        })
    })
}

impl Row {
    /// A stored power in watts. `at_limit` is the value that stands for the power limit.
    fn watts(&self, stored: Option<u8>, at_limit: f64) -> Cell {
        let of_limit =
            |(stored, limit_mw)| f64::from(stored) / at_limit * f64::from(limit_mw) / 1e3;
        Unit::Rounded.of(stored.zip(self.power_limit_mw).map(of_limit).map(f64::round))
    }

    fn is_throttled(&self, bits: u8) -> Cell {
        self.at.point.throttle_bits.map(|all| Cell::Flag(all & bits != 0)).into()
    }
}

pub fn fields() -> Vec<Field<Row>> {
    type F = Field<Row>;
    let percent = |value: Option<u8>| Unit::Percent.of(value.map(f64::from));
    vec![
        F::new("time", "Time", |row| Cell::Time(row.at.span.start_ms)),
        F::new("node", "Node", |row| row.node.clone()),
        F::new("gpu", "GPU", |row| Unit::Integer.of_integer(Some(row.number))),
        F::new("seconds", "Length", |row| Cell::seconds(Some(row.at.span.length_ms()))),
        F::new("gpu_util_percent", "Busy", move |row| percent(row.at.point.busy_percent)),
        F::new("memory_bytes", "Memory", |row| {
            let percent = row.at.point.peak_memory_percent.map(u64::from);
            Unit::Bytes.of_integer(percent.zip(row.memory_bytes).map(|(it, all)| all / 100 * it))
        }),
        F::new("power_watts", "Mean W", |row| {
            row.watts(row.at.point.mean_power, Point::AT_POWER_LIMIT)
        }),
        F::new("temperature_celsius", "Peak C", |row| {
            Unit::Integer.of_integer(row.at.point.peak_temperature_c)
        }),
        F::new("peak_power_watts", "Peak W", |row| {
            row.watts(row.at.point.peak_power_percent, 100.0)
        }),
        F::new("sm_activity_percent", "SM", move |row| percent(row.at.point.sm_percent)),
        F::new("peak_traffic_bytes_per_second", "Traffic", |row| {
            Unit::BytesPerSecond.of(row.at.point.peak_traffic_bytes_per_s())
        }),
        F::new("power_capped", "Capped", |row| row.is_throttled(Point::BY_POWER)),
        F::new("too_hot", "Too hot", |row| row.is_throttled(Point::THERMAL)),
        F::new("job_id", "JobID", |row| row.job_id.clone()),
        F::new("attempt", "Attempt", |row| Unit::Integer.of_integer(row.attempt)),
    ]
}
