//! `gpuacct reclaim --history`: what has been done, and what it won back.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuacct_analysis::reclaim::{Action, Event, cancellations};
use gpuacct_protocol::query::{Filter, Reclaims};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::clock::DAY_MS;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;
use gpuacct_units::text;

use super::options::Options;
use crate::app::App;
use crate::args::output::TableSpec;
use crate::output::{Cell, Footer, reclaims};

pub fn list(options: &Options, app: &App) -> Result<()> {
    let fields = reclaims::fields();
    let in_table = ["time", "job_id", "user", "account", "action", "gpus", "idle_seconds"];
    let writer = options.output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?;
    let window = options.period.window(app.clock.now_ms - 30 * DAY_MS, app)?;
    let filter = options.filter.of_everyone(window, app)?;
    let events = of_chosen_runs(app.backend.ask(Reclaims { window })?, &filter, app)?;

    let count = |action| events.iter().filter(|event: &&Event| event.action == action).count();
    let left_ms = Vec::from_iter(cancellations(&events).map(|it| it.evidence.remaining_gpu_ms()));
    let won_ms: u64 = left_ms.iter().flatten().sum();
    let without_limit = left_ms.iter().filter(|it| it.is_none()).count();
    let mut caption = vec![format!(
        "{}, {} and {}. The cancelled jobs could have held {} more before their time limits.",
        text::count(count(Action::Warned), "warning"),
        text::count(count(Action::Excused), "excuse"),
        text::count(left_ms.len(), "cancellation"),
        text::gpu_hours(won_ms)
    )];
    if without_limit > 0 {
        let jobs = text::count(without_limit, "job");
        caption.push(format!("That leaves out {jobs} without a time limit."));
    }
    let if_empty = Some("no job was warned, excused or cancelled in that time".into());
    let footer = Footer { caption, if_empty, ..Footer::default() }
        .with_json("cancelled", left_ms.len())
        .with_json("cancelled_without_time_limit", without_limit)
        .with_json("won_back_gpu_hours", Cell::gpu_hours(GpuMs(won_ms)).into_json());
    Ok(writer.write_all(&events, footer)?)
}

/// Keeps the events of the jobs that the filter selects. Its window is that of the events, and a
/// cancellation can be noted just after its job's end, so the jobs can be from any time.
fn of_chosen_runs(mut events: Vec<Event>, filter: &Filter, app: &App) -> Result<Vec<Event>> {
    let mut filter = Filter { window: Window::ALL_TIME, ..filter.clone() };
    if filter == Filter::default() || events.is_empty() {
        return Ok(events);
    }
    if filter.job_ids.is_empty() {
        let ids = BTreeSet::from_iter(events.iter().map(|event| event.job_id_raw));
        filter.job_ids = ids.into_iter().map(JobId::Plain).collect();
    }
    let mut chosen = BTreeSet::new();
    for run in app.backend.runs(&filter) {
        let job = run?.job;
        chosen.insert((Name::new(&job.cluster), job.job_id));
    }
    events.retain(|event| chosen.contains(&(Name::new(&event.cluster), event.job_id_raw)));
    Ok(events)
}
