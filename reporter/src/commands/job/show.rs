//! Shows runs in full, for `job` and `run`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use gpuacct_analysis::run::RunDetail;

use super::{array, fields, terminal};
use crate::output::{self, Field, Footer, Format, Output, Sheet, Writer};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Presentation {
    /// Show every measurement of every GPU, and every task of an array
    #[arg(short, long)]
    verbose: bool,
    /// Write a page with findings and timelines to this file, or to standard output with -
    #[arg(long, value_name = "FILE", conflicts_with_all = ["style", "format"])]
    html: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Presentation {
    fn writer<'a>(
        &self,
        fields: &'a [Field<RunDetail>],
        source: &'a Source,
    ) -> Result<Writer<'a, RunDetail>> {
        self.output.open(Sheet {
            fields,
            in_table: &fields::IN_TABLE,
            default_format: Format::Table,
            zone: source.zone(),
        })
    }

    /// Finds mistakes in the flags before there is anything to show.
    pub fn check(&self, source: &Source) -> Result<()> {
        self.writer(&fields::run(source), source).map(drop)
    }

    /// `found` has the runs of each id. Pages go to `page_out`, and other formats to stdout.
    pub fn show(
        &self,
        found: &[Vec<RunDetail>],
        source: &Source,
        page_out: &mut dyn Write,
    ) -> Result<()> {
        if self.html.is_none()
            && self.output.asked_format().is_none()
            && !self.output.names_fields()
        {
            let mut page = terminal::Page::new(page_out, source, self.verbose);
            found.iter().try_for_each(|runs| page.job(runs))?;
            return Ok(page_out.flush()?);
        }
        // An array's id and one of its tasks name the same run.
        let mut seen = std::collections::HashSet::new();
        let is_new = |run: &&RunDetail| {
            let job = &run.summary.job;
            seen.insert((job.cluster.clone(), job.job_id, run.summary.span.start_ms))
        };
        let runs: Vec<&RunDetail> = found.iter().flatten().filter(is_new).collect();
        if let Some(path) = &self.html {
            return super::page::write(runs.into_iter().cloned().collect(), path, source);
        }

        let fields = fields::run(source);
        let mut writer = self.writer(&fields, source)?;
        runs.iter().try_for_each(|run| writer.row(run))?;
        let total = crate::output::common_fields::total_of(runs.iter().map(|run| &run.summary));
        let arrays: Vec<_> =
            found.iter().filter_map(|runs| array::Array::of(runs)).map(|a| a.json()).collect();
        Ok(writer.finish(Footer {
            total: output::cells(&crate::output::common_fields::group(source), &total),
            extra: vec![("arrays", arrays.into())],
            ..Footer::default()
        })?)
    }
}
