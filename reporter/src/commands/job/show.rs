//! Chooses how to show runs in full: in the terminal, as a page or as rows. `run` uses it too.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use gpuacct_analysis::run::RunDetail;
use gpuacct_pages::Links;
use gpuacct_protocol::query::Group;
use gpuacct_view::job::{array, fields};
use gpuacct_view::throughput::{self, Lookup};

use super::named::{Named, distinct_runs};
use super::page;
use super::terminal::TerminalView;
use crate::app::App;
use crate::args::output::{OutputArgs, TableSpec};
use crate::output::{self, Field, Footer, common_fields, field};

// The flags that choose how runs are shown.
#[derive(clap::Args)]
pub struct ShowArgs {
    /// Show every measurement of every GPU, and every task of an array
    #[arg(short, long)]
    verbose: bool,
    /// Write a page with findings and timelines to this file, or to standard output with -
    #[arg(long, value_name = "FILE", conflicts_with_all = ["style", "format"])]
    html: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
}

impl ShowArgs {
    /// Checks the flags, so that a mistake is found before there is anything to show.
    pub fn check(&self, app: &App) -> Result<()> {
        self.check_with(None, app)
    }

    pub(super) fn check_with(&self, logged: Option<&Lookup>, app: &App) -> Result<()> {
        self.output.open(Columns::new(logged, app).spec(app))?;
        Ok(())
    }

    /// Shows what each id names. The terminal view goes to `terminal`, and other formats go to stdout.
    pub fn show(&self, found: Vec<Named>, app: &App, terminal: &mut dyn Write) -> Result<()> {
        self.show_with(found, None, app, terminal)
    }

    /// The same, with each run's throughput if it is `logged`.
    pub(super) fn show_with(
        &self,
        found: Vec<Named>,
        logged: Option<&Lookup>,
        app: &App,
        terminal: &mut dyn Write,
    ) -> Result<()> {
        if let Some(path) = &self.html {
            return output::save(&page::render(found, logged, Links::default(), app)?, path);
        }
        if self.output.asked_format().is_some() || self.output.names_fields() {
            return self.write_rows(found, &Columns::new(logged, app), app);
        }
        let mut view = TerminalView::new(terminal, &app.clock.zone, &app.pricing, self.verbose)
            .with_throughput(logged);
        for named in found {
            view.job(named)?;
        }
        Ok(terminal.flush()?)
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

    fn spec<'a>(&'a self, app: &'a App) -> TableSpec<'a, RunDetail> {
        TableSpec::new(&self.fields, &self.in_table, &app.clock.zone)
    }
}
