//! Chooses how to show runs in full: in the terminal, as a page or as rows. `run` uses it too.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::Group;

use super::named::Named;
use super::terminal::TerminalView;
use super::{array, fields, page};
use crate::app::App;
use crate::args::output::{OutputArgs, TableSpec};
use crate::output::{self, Footer, common_fields, field};

/// The flags that choose how runs are shown.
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
        let fields = fields::run(&app.pricing);
        self.output.open(TableSpec::new(&fields, &fields::IN_TABLE, &app.clock.zone))?;
        Ok(())
    }

    /// Shows what each id names. The terminal view goes to `terminal`, and other formats go to stdout.
    pub fn show(&self, found: Vec<Named>, app: &App, terminal: &mut dyn Write) -> Result<()> {
        if let Some(path) = &self.html {
            return page::write(found, path, app);
        }
        if self.output.asked_format().is_some() || self.output.names_fields() {
            return self.write_rows(found, app);
        }
        let mut view = TerminalView::new(terminal, &app.clock.zone, &app.pricing, self.verbose);
        for named in found {
            view.job(named)?;
        }
        Ok(terminal.flush()?)
    }

    fn write_rows(&self, found: Vec<Named>, app: &App) -> Result<()> {
        let fields = fields::run(&app.pricing);
        let mut writer =
            self.output.open(TableSpec::new(&fields, &fields::IN_TABLE, &app.clock.zone))?;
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
