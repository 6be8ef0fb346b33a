//! `gpuacct reclaim --history`: what has been done, and what it won back.

use anyhow::Result;
use gpuacct_analysis::reclaim::{Action, Event, cancellations};
use gpuacct_protocol::query::Reclaims;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::text;

use crate::app::App;
use crate::args::filters::WindowArgs;
use crate::args::output::{OutputArgs, TableSpec};
use crate::clock::DAY_MS;
use crate::output::{Cell, Footer, reclaims};

pub fn list(window: &WindowArgs, output: &OutputArgs, app: &App) -> Result<()> {
    let fields = reclaims::fields();
    let in_table = ["time", "job_id", "user", "account", "action", "gpus", "idle_seconds"];
    let writer = output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?;
    let window = window.resolve(app.clock.now_ms - 30 * DAY_MS, &app.clock)?;
    let events = app.backend.ask(Reclaims { window })?;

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
