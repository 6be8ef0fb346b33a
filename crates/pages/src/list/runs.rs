//! The table of jobs that have started. An array has one row.

use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::query::{FoundJob, Tasks};
use gpuacct_units::period::Window;
use gpuacct_units::{clock, text};
use gpuacct_view::scope::Clipped;
use gpuacct_view::{Field, common_fields, findings};

use crate::address::Key;
use crate::context::Context;
use crate::html::table::HtmlTable;
use crate::html::words;
use crate::links::Reader;

/// What went wrong follows the job's name, so that a phone shows both at once.
const COLUMNS: [&str; 13] = [
    "job_id",
    "name",
    "gpu_util_percent",
    "findings",
    "state",
    "start",
    "elapsed_seconds",
    "gpu_hours",
    "cost",
    "user",
    "account",
    "nodes",
    "program",
];
/// These would be true of only an array's latest task.
const OF_ONE_RUN: [&str; 3] = ["elapsed_seconds", "nodes", "program"];
/// A running job's row says how old its data is, from this age on.
const SILENT_MS: i64 = 300_000;

pub fn is_running(row: &FoundJob) -> bool {
    match &row.tasks {
        Some(tasks) => ["RUNNING", "SUSPENDED"].iter().any(|&it| tasks.states.contains_key(it)),
        None => row.listed.run.end_ms().is_none(),
    }
}

/// The run of a row that is not an array's.
fn single(row: &FoundJob) -> Option<&RunSummary> {
    row.tasks.is_none().then_some(&row.listed.run)
}

pub fn table(rows: &[FoundJob], window: Window, context: &Context) -> HtmlTable {
    let links = &context.links;
    let shows_user = links.reader != Reader::User && links.here.route != Default::default();
    let columns = Vec::from_iter(COLUMNS.into_iter().filter(|&it| it != "user" || shows_user));
    let page = |row: &FoundJob| match (&row.tasks, &row.listed.run) {
        (Some(tasks), _) => links.array(tasks.leader_id),
        // The id alone opens the latest run that has it, which can be another attempt or another job.
        (_, run) if run.end_ms().is_some() => links.attempt(run.id(), row.start_ms),
        (_, run) => links.job(run.id()),
    };
    let with = |key, value: fn(&FoundJob) -> Option<&str>| {
        rows.iter().map(move |row| links.jobs_with(key, value(row)))
    };
    let tasks =
        |row: &FoundJob| links.jobs(&[(Key::Array, &row.tasks.as_ref()?.leader_id.to_string())]);
    fn node(row: &FoundJob) -> Option<&str> {
        single(row)?.job.node_list.as_deref().filter(|nodes| !nodes.contains(['[', ',']))
    }
    let has_findings = |row: &FoundJob| row.listed.findings.is_some_and(|ids| ids.0 != 0);
    HtmlTable::new(&fields(context), &columns, rows, rows.len(), context)
        .leading_with(|_| true)
        .with_links("job_id", rows.iter().map(page))
        .with_links("name", rows.iter().map(page))
        .with_links("findings", rows.iter().map(|row| page(row).filter(|_| has_findings(row))))
        .with_links("state", rows.iter().map(tasks))
        .with_links("user", with(Key::User, |row| row.listed.run.job.user.as_deref()))
        .with_links("account", with(Key::Account, |row| row.listed.run.job.account.as_deref()))
        .with_links("nodes", with(Key::Node, node))
        .with_links("program", with(Key::Program, |row| single(row)?.program.as_deref()))
        .with_note(context.pricing.cost_note().map(Into::into))
        .with_note(array_note(rows))
        .with_note(Clipped::note_for(rows.iter().map(|row| &row.listed.run), window))
}

/// The first field with a name is the one that counts.
fn fields(context: &Context) -> Vec<Field<FoundJob>> {
    let now_ms = context.clock.now_ms;
    let zone = context.clock.zone.clone();
    let mut fields = vec![
        Field::new("job_id", "Job", |row: &FoundJob| match &row.tasks {
            Some(tasks) => format!("{} ({})", tasks.leader_id, text::count(tasks.count(), "task")),
            None => row.listed.run.id().to_string(),
        }),
        Field::new("start", "Start", move |row: &FoundJob| {
            clock::to_the_minute(row.start_ms, &zone)
        }),
        Field::new("state", "State", move |row: &FoundJob| state(row, now_ms)),
        Field::new("findings", "Findings", |row: &FoundJob| {
            match findings::of_listed(&row.listed) {
                Some(ids) => Vec::from_iter(ids.iter().map(words::meaning)).join(". "),
                None => "Not measured".into(),
            }
        }),
    ];
    fields.extend(common_fields::run(context.pricing).into_iter().map(|field| {
        let is_of_one_run = OF_ONE_RUN.contains(&field.name);
        field.within(move |row: &FoundJob| {
            (row.tasks.is_none() || !is_of_one_run).then_some(&row.listed.run)
        })
    }));
    fields
}

fn state(row: &FoundJob, now_ms: i64) -> Option<String> {
    let counts = |Tasks { states, .. }: &Tasks| {
        Vec::from_iter(states.iter().map(|(state, count)| format!("{count} {state}"))).join(", ")
    };
    let state = row.tasks.as_ref().map(counts).or(row.listed.run.state().map(Into::into))?;
    let age_ms = now_ms - row.listed.run.span.end_ms;
    Some(match is_running(row) && age_ms >= SILENT_MS {
        true => format!("{state}, but no data for {}", words::length(age_ms as u64 / 1000)),
        false => state,
    })
}

fn array_note(rows: &[FoundJob]) -> Option<String> {
    let arrays = rows.iter().filter_map(|row| row.tasks.as_ref());
    let left_out = match arrays.map(|tasks| tasks.runs_without_usage).reduce(|a, b| a + b)? {
        0 => String::new(),
        runs => format!(" The sums leave out {} whose GPUs are unknown.", text::count(runs, "run")),
    };
    Some(format!(
        "An array's row adds up those of its tasks that belong in this list. It has the start of the \
         latest, and their findings but for a card that was too large or nearly full.{left_out}"
    ))
}
