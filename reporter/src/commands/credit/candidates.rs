//! `gpuacct credit --candidates`: the jobs that a hardware fault ended.

use anyhow::Result;
use gpuacct_analysis::run::RunSummary;
use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::Credits;
use gpuacct_protocol::query::{Faulty, Filter};
use gpuacct_units::period::Month;

use crate::app::App;
use crate::args::filters::ClusterArgs;
use crate::args::output::{OutputArgs, TableSpec};
use crate::args::period::PeriodArgs;
use crate::output::{Field, Footer, common_fields, scope};

struct Candidate {
    run: RunSummary,
    fault: &'static str,
}

pub fn list(
    period: &PeriodArgs,
    clusters: &ClusterArgs,
    output: &OutputArgs,
    app: &App,
) -> Result<()> {
    let zone = &app.clock.zone;
    let last_month = zone.month_window(Month::of(app.clock.today()).previous());
    let window = period.window(last_month.start_ms, app)?;
    let filter = Filter { window, clusters: clusters.names(app)?, ..Filter::default() };
    let credits = app.backend.ask(Credits {})?;

    let mut found = Vec::new();
    for run in app.backend.ask(Faulty { filter: filter.clone() })?.into_iter().map(|it| it.summary)
    {
        if run.status.is_over() && !matches!(run.state(), Some("COMPLETED" | "NODE_FAIL")) {
            found.push(Candidate { run, fault: "gpu" });
        }
    }
    for run in app.backend.runs(&Filter { states: vec!["NODE_FAIL".into()], ..filter.clone() }) {
        // The list has only what lies in the window, and a refund is for the whole run.
        let run = run?;
        let is_whole = run.span.clamp(window) == run.span;
        let whole = Filter { window: run.span, job_ids: vec![run.id()], ..filter.clone() };
        let is_it = |it: &RunSummary| it.span == run.span && it.job.cluster == run.job.cluster;
        let longer =
            if is_whole { vec![] } else { app.backend.runs(&whole).collect::<Result<_>>()? };
        found.push(Candidate { run: longer.into_iter().find(is_it).unwrap_or(run), fault: "node" });
    }
    found.retain(|Candidate { run, .. }| {
        let (job, id) = (&run.job, run.id().to_string());
        run.cost != Some(Cost::default())
            && !credits.iter().any(|credit| credit.refunds(&job.cluster, &id, job.job_id, run.span))
    });
    found.sort_by_key(|it| it.run.span.start_ms);

    let of_run = common_fields::run(&app.pricing).into_iter();
    let mut fields: Vec<_> =
        of_run.map(|field| field.within(|it: &Candidate| Some(&it.run))).collect();
    fields.push(Field::new("fault", "Fault", |it: &Candidate| it.fault));
    let in_table =
        ["job_id", "user", "account", "state", "start", "end", "gpu_hours", "cost", "fault"];
    let advice = "To refund one: gpuacct credit --job ID --reason TEXT. For only one attempt of a requeued job, add -S and -E.";
    let none = format!(
        "no job that a hardware fault ended is left to refund {}",
        scope::describe(&filter, zone)
    );
    let if_empty = found.is_empty().then(|| scope::with_advice(none, &filter, app)).transpose()?;
    let notes = Vec::from_iter(scope::pruned(filter.window, app)?);
    let footer = Footer { caption: vec![advice.into()], notes, if_empty, ..Footer::default() };
    Ok(output.open(TableSpec::new(&fields, &in_table, zone))?.write_all(&found, footer)?)
}
