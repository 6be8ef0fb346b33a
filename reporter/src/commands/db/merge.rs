//! `gpuacct db merge`: adds other databases to this one.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gpuacct_protocol::merge::{Merge, Merged, Part};
use gpuacct_store::{Error, ReadOnlyFile};
use gpuacct_units::text;
use indicatif::{ProgressBar, ProgressStyle};

use crate::app::App;
use crate::backend::WriteSession;
use crate::messages::note;

#[derive(clap::Args)]
pub struct Options {
    /// The other databases, of this release or any earlier one. Keep each one's -wal file beside it
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Only say what would be added
    #[arg(long)]
    pub dry_run: bool,
}

pub fn run(Options { files, dry_run }: &Options, app: &App, out: &mut dyn Write) -> Result<()> {
    // A mistyped name changes nothing.
    files.iter().try_for_each(|file| check(file))?;
    let mut session = match dry_run {
        true => app.backend.open_for_dry_run()?,
        false => app.backend.open_for_changes()?,
    };
    // A private copy can keep the changes, so that each file meets those before it.
    let is_local = matches!(session, WriteSession::File { .. });
    let rolls_back = *dry_run && !is_local;
    let mut months = BTreeSet::new();
    let mut refused = 0;
    for file in files {
        let name = text::printable(&file.display().to_string()).into_owned();
        if is_local && identity(file) == identity(app.backend.file()) {
            writeln!(out, "{name}: it is this database itself, so there is nothing to add")?;
            continue;
        }
        let merged = send(file, |part| session.apply(Merge { part, dry_run: rolls_back }))
            .with_context(|| format!("{name} was not merged in full, and can be merged again"))?;
        writeln!(out, "{name}: {}", summary(&merged))?;
        out.flush()?;
        remarks(&merged).iter().for_each(|remark| note(format_args!("{name}: {remark}")));
        for month in merged.months.into_iter().filter(|&month| !months.insert(month)) {
            note(format_args!(
                "{name}: an earlier file has closed {month} too; if their statements differ, this one would be left behind"
            ));
        }
        refused += merged.refused;
    }
    if *dry_run {
        writeln!(out, "this was a dry run (nothing was changed)")?;
    } else {
        session.refresh_derived(app.clock.now())?;
        session.close()?;
    }
    out.flush()?;
    ensure!(refused == 0, "all was merged but {}", text::count(refused as usize, "run"));
    Ok(())
}

fn check(file: &Path) -> Result<()> {
    match ReadOnlyFile::new(file).check_format() {
        Err(Error::Missing(_)) => {
            bail!("there is no database at {}; check the name", file.display())
        }
        Err(Error::Io { cause, .. }) => bail!("cannot read {}: {cause}", file.display()),
        checked => Ok(checked?),
    }
}

fn identity(file: &Path) -> Option<(u64, u64)> {
    file.metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// The file's host and path, by which an admin finds it later.
pub fn origin(file: &Path) -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("{host}:{}", std::path::absolute(file).unwrap_or_else(|_| file.into()).display())
}

/// Gives `apply` each part of the file, with a bar on a terminal.
pub fn send(file: &Path, mut apply: impl FnMut(Part) -> Result<Merged>) -> Result<Merged> {
    let source = ReadOnlyFile::untouched(file).private_copy()?;
    let style = ProgressStyle::with_template("{wide_bar} {pos} of {len} runs, {eta} left")?;
    let bar = ProgressBar::new(source.count_runs()?).with_style(style);
    let merged = source.send_to(&origin(file), &mut |part| {
        apply(part).inspect(|done| bar.inc(done.added + done.updated + done.unchanged))
    });
    bar.finish_and_clear();
    merged
}

pub fn summary(merged: &Merged) -> String {
    let Merged { added, updated, unchanged, months, credits, .. } = merged;
    let runs = text::count(*added as usize, "run");
    let mut line = format!("{runs} added, {updated} updated, {unchanged} unchanged");
    if !months.is_empty() {
        let names = Vec::from_iter(months.iter().map(ToString::to_string));
        let count = text::count(names.len(), "closed month");
        line += &format!("; {count} taken over ({})", text::some_of(&names));
    }
    if *credits > 0 {
        line += &format!("; {} taken over", text::count(*credits as usize, "credit"));
    }
    line
}

/// What the admin should know beyond the summary.
pub fn remarks(merged: &Merged) -> Vec<String> {
    let runs = |count: u64| text::count(count as usize, "run");
    let mut lines = merged.remarks.clone();
    if merged.corrected > 0 {
        lines.push(format!(
            "closed months may not have billed {} in full; any difference is a correction on the next open statement",
            runs(merged.corrected)
        ));
    }
    if merged.uncorrected > 0 {
        lines.push(format!(
            "no correction is made for {} in closed months whose jobs were pruned; if their statements lack any, settle that outside gpuacct",
            runs(merged.uncorrected)
        ));
    }
    lines.extend(merged.refusals.iter().cloned());
    if let more @ 1.. = merged.refused - merged.refusals.len() as u64 {
        lines.push(format!("and so on for {}", runs(more)));
    }
    lines
}
