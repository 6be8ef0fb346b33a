//! Chooses how to show runs in full: in the terminal, as a page or as rows. `run` uses it too.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::Group;

use super::named::Named;
use super::tensorboard::{Board, view};
use super::terminal::TerminalView;
use super::{array, fields, page};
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

    pub(super) fn check_with(&self, board: Option<&Rc<Board>>, app: &App) -> Result<()> {
        self.output.open(Columns::new(board, app).spec(app))?;
        Ok(())
    }

    /// Shows what each id names. The terminal view goes to `terminal`, and other formats go to stdout.
    pub fn show(&self, found: Vec<Named>, app: &App, terminal: &mut dyn Write) -> Result<()> {
        self.show_with(found, None, app, terminal)
    }

    /// The same, with each run's throughput if there is a `board`.
    pub(super) fn show_with(
        &self,
        found: Vec<Named>,
        board: Option<&Rc<Board>>,
        app: &App,
        terminal: &mut dyn Write,
    ) -> Result<()> {
        if let Some(path) = &self.html {
            return page::write(found, board.map(Rc::as_ref), path, app);
        }
        if self.output.asked_format().is_some() || self.output.names_fields() {
            return self.write_rows(found, &Columns::new(board, app), app);
        }
        let mut view = TerminalView::new(terminal, &app.clock.zone, &app.pricing, self.verbose)
            .with_board(board.map(Rc::as_ref));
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
    fn new(board: Option<&Rc<Board>>, app: &App) -> Self {
        let mut columns =
            Self { fields: fields::run(&app.pricing), in_table: fields::IN_TABLE.into() };
        if let Some(board) = board {
            columns.fields.extend(view::fields(board));
            columns.in_table.extend(view::IN_TABLE);
        }
        columns
    }

    fn spec<'a>(&'a self, app: &'a App) -> TableSpec<'a, RunDetail> {
        TableSpec::new(&self.fields, &self.in_table, &app.clock.zone)
    }
}

/// Each run once. An array's id and the id of one of its tasks both name that task's runs.
pub fn distinct_runs(found: Vec<Named<'_>>) -> impl Iterator<Item = Result<RunDetail>> {
    let may_repeat = found.len() > 1;
    let mut seen = HashSet::new();
    found.into_iter().flat_map(|named| named.runs).filter(move |run| match run {
        Ok(RunDetail { summary: run, .. }) if may_repeat => {
            seen.insert((run.job.cluster.clone(), run.job.job_id, run.span.start_ms))
        }
        _ => true,
    })
}
