//! Chooses how to show runs in full: in the terminal, as a page or as rows. `run` uses it too.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use gpuacct_analysis::run::RunDetail;

use super::array::Array;
use super::terminal::TerminalView;
use super::{fields, page};
use crate::app::App;
use crate::args::output::{OutputArgs, TableSpec};
use crate::output::{Footer, common_fields, field};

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

    /// Shows `found`, which has the runs of each id. The terminal view goes to `terminal`, and
    /// other formats go to stdout.
    pub fn show(
        &self,
        found: &[Vec<RunDetail>],
        app: &App,
        terminal: &mut dyn Write,
    ) -> Result<()> {
        if let Some(path) = &self.html {
            return page::write(
                distinct_runs(found).cloned().collect(),
                path,
                &app.clock,
                &app.pricing,
            );
        }
        if self.output.asked_format().is_some() || self.output.names_fields() {
            return self.write_rows(found, app);
        }
        let mut view = TerminalView::new(terminal, &app.clock.zone, &app.pricing, self.verbose);
        for runs in found {
            view.job(runs)?;
        }
        Ok(terminal.flush()?)
    }

    fn write_rows(&self, found: &[Vec<RunDetail>], app: &App) -> Result<()> {
        let fields = fields::run(&app.pricing);
        let mut writer =
            self.output.open(TableSpec::new(&fields, &fields::IN_TABLE, &app.clock.zone))?;
        for run in distinct_runs(found) {
            writer.row(run)?;
        }
        let total = common_fields::total_of(distinct_runs(found).map(|run| &run.summary));
        let total = field::cells(&common_fields::group(&app.pricing), &total);
        let arrays: Vec<_> =
            found.iter().filter_map(|runs| Some(Array::of(runs)?.json())).collect();
        Ok(writer.finish(Footer { total, ..Footer::default() }.with_json("arrays", arrays))?)
    }
}

/// Each run once. An array's id and the id of one of its tasks both name that task's runs.
fn distinct_runs(found: &[Vec<RunDetail>]) -> impl Iterator<Item = &RunDetail> {
    let mut seen = HashSet::new();
    found.iter().flatten().filter(move |run| {
        let job = &run.summary.job;
        seen.insert((job.cluster.clone(), job.job_id, run.summary.span.start_ms))
    })
}
