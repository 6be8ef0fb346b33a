//! Plain words for pages, whose readers may know neither Slurm nor gpuacct.

use gpuacct_analysis::findings::{Finding, Id};
use gpuacct_units::clock::{self, Clock};
use gpuacct_units::period::{Window, Zone};
pub use gpuacct_units::text::length;
use gpuacct_view::pricing::Pricing;

/// The heading of a field's column. `short_title` is the one for a terminal, which has less room.
pub fn column_title(field_name: &str, short_title: &str, pricing: &Pricing) -> String {
    if let ("cost" | "wasted_cost", Some(currency)) = (field_name, &pricing.currency) {
        return format!("{short_title}, {currency}");
    }
    let title = match field_name {
        "job_id" => "Job",
        "name" => "Name",
        "nodes" if short_title == "NodeList" => "Nodes",
        "elapsed_seconds" => "Run time",
        "coverage_percent" => "Time measured",
        "idle_gpu_hours" => "Idle GPU-hours",
        "wasted_gpu_hours" => "Wasted GPU-hours",
        "energy_kwh" => "Energy, kWh",
        "least_allocated_percent" => "Least allocated card",
        "most_allocated_percent" => "Most allocated card",
        "sm_activity_percent" => "SM activity",
        "mean_power_watts" => "Mean power, W",
        "peak_memory_percent" => "Peak memory",
        "peak_temperature_celsius" => "Peak heat, °C",
        "throttled_thermal_percent" => "Slowed by heat",
        "throttled_power_percent" => "Slowed by power limit",
        _ => short_title,
    };
    title.into()
}

/// What one run's finding is called.
pub fn title(finding: &Finding) -> &'static str {
    if finding.is_about_idle_steps() { "A step left GPUs idle" } else { meaning(finding.id) }
}

/// What a finding means, in a few words.
pub fn meaning(id: Id) -> &'static str {
    match id {
        Id::NeverUsed => "No GPU was used",
        Id::UnusedGpus => "Some GPUs were not used",
        Id::IdleLoaded => "Loaded, but left idle",
        Id::IdleStart => "Idle before the work",
        Id::IdleTail => "Idle after the work",
        Id::LowUtilization => "Idle most of the time",
        Id::InputBound => "Waiting for data",
        Id::Shallow => "Little of the GPU was used",
        Id::PossiblyStuck => "Possibly stuck",
        Id::CommunicationBound => "Limited by communication",
        Id::MemoryBound => "Limited by memory speed",
        Id::Straggler => "A GPU was out of step",
        Id::MemoryRisk => "GPU memory was nearly full",
        Id::Oversized => "A smaller GPU would do",
        Id::Thermal => "Slowed by heat",
        Id::PowerCapped => "Slowed by the power limit",
        Id::HardwareFault => "Hardware fault",
        Id::TimeLimit => "The time limit was far too long",
        Id::OutOfGpuMemory => "Ran out of GPU memory",
        Id::TimedOutBusy => "Ran out of time while working",
        Id::TooManyCpus => "Asked for too many CPUs",
        Id::TooMuchMemory => "Asked for too much memory",
        Id::StrandedGpus => "Kept free GPUs from others",
    }
}

/// A span of time, as in `from 2026-03-01 to 2026-03-31`. A day without a time is a whole day. If
/// the start has a time, so does the end.
pub fn span(Window { start_ms, end_ms }: Window, zone: &Zone) -> String {
    let day = |time_ms| zone.local(time_ms).date().to_string();
    let time = |time_ms| clock::to_the_minute(time_ms, zone);
    // Times are shown to the minute, so the whole first minute counts as midnight.
    let starts_with_day = start_ms == 0 || start_ms - zone.day_window(start_ms).start_ms < 60_000;
    let ends_with_day = zone.day_window(end_ms).start_ms == end_ms;
    let end = if starts_with_day && ends_with_day { day(end_ms - 1) } else { time(end_ms) };
    match start_ms {
        0 => format!("up to {end}"),
        _ if starts_with_day => format!("from {} to {end}", day(start_ms)),
        _ => format!("from {} to {end}", time(start_ms)),
    }
}

/// The part of a period that has passed, as a [`span`].
pub fn so_far(period: Window, clock: &Clock) -> String {
    let has_begun = period.start_ms < clock.now_ms;
    let end_ms = if has_begun { period.end_ms.min(clock.now_ms) } else { period.end_ms };
    span(Window { end_ms, ..period }, &clock.zone)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_has_its_largest_units() {
        let lengths = [0, 119, 7200, 1_087_560].map(length);
        assert_eq!(lengths, ["0 seconds", "1 minute", "2 hours", "12 days 14 hours"]);
    }

    #[test]
    fn a_month_that_has_not_begun_is_named_whole() {
        let month = Zone::UTC.month_window("2190-01".parse().unwrap());
        assert_eq!(so_far(month, &Clock::start(Zone::UTC)), "from 2190-01-01 to 2190-01-31");
    }

    #[test]
    fn a_month_ends_on_its_last_day() {
        let march = Zone::UTC.month_window("2026-03".parse().unwrap());
        assert_eq!(span(march, &Zone::UTC), "from 2026-03-01 to 2026-03-31");
        let so_far = Window { end_ms: march.start_ms + 90_000_000, ..march };
        assert_eq!(span(so_far, &Zone::UTC), "from 2026-03-01 to 2026-03-02 01:00");
        let from_noon = Window { start_ms: march.start_ms + 43_200_000, ..march };
        assert_eq!(span(from_noon, &Zone::UTC), "from 2026-03-01 12:00 to 2026-04-01 00:00");
        let from_first_job = Window { start_ms: march.start_ms + 20_000, ..march };
        assert_eq!(span(from_first_job, &Zone::UTC), "from 2026-03-01 to 2026-03-31");
    }
}
