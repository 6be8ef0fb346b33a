//! Chooses how to show runs in full: in the terminal, as a page or as rows. `run` uses it too.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use gpuacct_analysis::run::RunDetail;
use gpuacct_pages::Links;
use gpuacct_protocol::query::Group;
use gpuacct_units::text;
use gpuacct_view::job::{array, fields, steps, timeline};
use gpuacct_view::throughput::{self, Lookup};

use super::chosen_steps::ChosenSteps;
use super::named::{Named, distinct_runs};
use super::page;
use super::terminal::TerminalView;
use crate::app::App;
use crate::args::output::{OutputArgs, TableSpec};
use crate::messages::note;
use crate::output::{self, Field, Footer, Format, common_fields, field};

// The flags that choose how runs are shown.
#[derive(clap::Args)]
pub struct ShowArgs {
    /// Show every measurement of every GPU, and every task of an array
    #[arg(short, long)]
    verbose: bool,
    /// Write a page with findings and timelines to this file, or to standard output with -
    #[arg(long, value_name = "FILE", conflicts_with_all = ["style", "format"])]
    html: Option<PathBuf>,
    /// Print each GPU's utilisation, memory, power and temperature over time, as CSV by default
    #[arg(long, conflicts_with_all = ["html", "verbose"])]
    timeline: bool,
    #[command(flatten)]
    output: OutputArgs,
}

impl ShowArgs {
    /// Checks the flags, so that a mistake is found before there is anything to show.
    pub fn check(&self, app: &App) -> Result<()> {
        self.check_with(None, app)
    }

    pub(super) fn check_with(&self, logged: Option<&Lookup>, app: &App) -> Result<()> {
        if self.timeline {
            self.output.open(timeline_spec(&timeline::fields(), app))?;
        } else {
            self.output.open(Columns::new(logged, app).spec(app))?;
        }
        Ok(())
    }

    /// Shows what each id names. The terminal view goes to `terminal`, and other formats go to stdout.
    pub fn show(&self, found: Vec<Named>, app: &App, terminal: &mut dyn Write) -> Result<()> {
        self.show_with(found, None, &Arc::default(), app, terminal)
    }

    /// The same, with each run's throughput if it is `logged`, and narrowed to the `chosen` steps.
    pub(super) fn show_with(
        &self,
        found: Vec<Named>,
        logged: Option<&Lookup>,
        chosen: &Arc<ChosenSteps>,
        app: &App,
        terminal: &mut dyn Write,
    ) -> Result<()> {
        let wants_rows = self.output.asked_format().is_some() || self.output.names_fields();
        if !chosen.is_empty() && (self.html.is_some() || self.timeline) {
            note("this is the whole job, with all its steps");
        } else if !chosen.is_empty() && wants_rows {
            note("a row is the whole job; the step's own figures are under `steps` in --json");
        }
        if let Some(path) = &self.html {
            return output::save(&page::render(found, logged, Links::default(), app)?, path);
        }
        if self.timeline {
            return self.write_timelines(found, app);
        }
        if wants_rows {
            return self.write_rows(found, &Columns::new(logged, app).narrowed(chosen), app);
        }
        let mut view = TerminalView::new(terminal, &app.clock.zone, &app.pricing, self.verbose)
            .with_throughput(logged)
            .with_steps(chosen);
        for named in found {
            view.job(named)?;
        }
        Ok(terminal.flush()?)
    }

    fn write_timelines(&self, found: Vec<Named>, app: &App) -> Result<()> {
        let fields = timeline::fields();
        let mut writer = self.output.open(timeline_spec(&fields, app))?;
        let mut lacking = Vec::new();
        for run in distinct_runs(found).take_while(|_| !output::reader_has_left()) {
            let run = run?;
            timeline::rows(&run).try_for_each(|row| writer.row(&row))?;
            let is_whole = run.gpus().all(|gpu| gpu.whole.timeline.is_some());
            if !is_whole || run.nodes.is_empty() || !run.unreported.is_empty() {
                lacking.push(run.summary.id().to_string());
            }
        }
        let notes = (!lacking.is_empty()).then(|| {
            format!(
                "Some or all GPUs of job {} have no timeline, because it was not measured or has been pruned.",
                text::some_of(&lacking)
            )
        });
        Ok(writer.finish(Footer { notes: Vec::from_iter(notes), ..Footer::default() })?)
    }

    fn write_rows(&self, found: Vec<Named>, columns: &Columns, app: &App) -> Result<()> {
        let mut writer = self.output.open(columns.spec(app))?;
        let arrays: Vec<_> =
            found.iter().filter_map(|named| named.array.as_deref()).map(array::json).collect();
        let mut total = Group::default();
        for run in distinct_runs(found).take_while(|_| !output::reader_has_left()) {
            let run = run?;
            total.add(run.summary.usage.unwrap_or_default(), run.summary.cost);
            writer.row(&run)?;
        }
        let total = field::cells(&common_fields::group(&app.pricing), &total);
        Ok(writer.finish(Footer { total, ..Footer::default() }.with_json("arrays", arrays))?)
    }
}

fn timeline_spec<'a>(
    fields: &'a [Field<timeline::Row>],
    app: &'a App,
) -> TableSpec<'a, timeline::Row> {
    const IN_TABLE: [&str; 7] = [
        "time",
        "node",
        "gpu",
        "gpu_util_percent",
        "memory_bytes",
        "power_watts",
        "temperature_celsius",
    ];
    TableSpec { default_format: Format::Csv, ..TableSpec::new(fields, &IN_TABLE, &app.clock.zone) }
}

/// The fields of a row, and those of them that a table shows.
struct Columns {
    fields: Vec<Field<RunDetail>>,
    in_table: Vec<&'static str>,
}

impl Columns {
    fn new(logged: Option<&Lookup>, app: &App) -> Self {
        let mut columns =
            Self { fields: fields::run(&app.pricing), in_table: fields::IN_TABLE.into() };
        if let Some(logged) = logged {
            columns.fields.extend(throughput::fields(logged));
            columns.in_table.extend(throughput::IN_TABLE);
        }
        columns
    }

    /// Leaves only the chosen steps in the field `steps`.
    fn narrowed(mut self, chosen: &Arc<ChosenSteps>) -> Self {
        let chosen = Arc::clone(chosen);
        let narrow = steps::field(move |run: &RunDetail| match chosen.of(run) {
            Some(ids) => ids.into_iter().flat_map(|id| run.step(id)).map(steps::Row::of).collect(),
            None => steps::rows(&run.steps()),
        });
        if let Some(field) = self.fields.iter_mut().find(|field| field.name == narrow.name) {
            *field = narrow;
        }
        self
    }

    fn spec<'a>(&'a self, app: &'a App) -> TableSpec<'a, RunDetail> {
        TableSpec::new(&self.fields, &self.in_table, &app.clock.zone)
    }
}
