//! `gpuacct db restore` and `gpuacct db rollback`: go back to a copy of the database, and lose nothing.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuacct_protocol::query::{Check, Question, Viewer};
use gpuacct_store::{ReadOnlyFile, Site};
use gpuacct_units::period::Zone;
use gpuacct_units::{clock, text};

use crate::app::App;
use crate::commands::setup::{self, collector::Running};

#[derive(clap::Args)]
pub struct Options {
    /// The backup
    file: PathBuf,
    /// Only check the backup
    #[arg(long)]
    dry_run: bool,
}

pub fn restore(
    options: &Options,
    app: &App,
    config_path: Option<&Path>,
    out: &mut dyn Write,
) -> Result<()> {
    let start_again = |_: Running| setup::start_collector(&app.config, config_path);
    if let Some(kept) = replace(&options.file, options.dry_run, app, out, start_again)? {
        writeln!(
            out,
            "to get back what is newer than the backup, run `gpuacct db merge {}`",
            kept.display()
        )?;
    }
    Ok(())
}

/// Leaves the collector stopped, since this release would migrate the database again.
pub fn roll_back(dry_run: bool, app: &App, out: &mut dyn Write) -> Result<()> {
    let database = app.backend.file();
    let copy = copy_before_migration(database).with_context(|| {
        format!(
            "there is no {}.formatN.backup, so the upgrade did not change the database's format, or its copy is gone; `gpuacct db restore` takes any backup",
            database.display()
        )
    })?;
    if let Some(kept) = replace(&copy, dry_run, app, out, |_| Ok(()))? {
        writeln!(out, "now install the earlier release, and then start its collector")?;
        writeln!(
            out,
            "after the next upgrade, `gpuacct db merge {}` brings the newer jobs back",
            kept.display()
        )?;
    }
    Ok(())
}

/// Checks `backup` and puts it in the database's place. Returns the file that keeps what was there.
/// A collector is stopped only for the last step, and is then given to `afterwards`.
fn replace(
    backup: &Path,
    dry_run: bool,
    app: &App,
    out: &mut dyn Write,
    afterwards: impl FnOnce(Running) -> Result<()>,
) -> Result<Option<PathBuf>> {
    let database = app.backend.file();
    ensure!(
        database.parent().is_some_and(|it| it.as_os_str().is_empty() || it.is_dir()),
        "the directory of {} is missing; run this on the collector's host, after `gpuacct setup`",
        database.display()
    );
    let source = ReadOnlyFile::new(backup);
    let runs = checked_runs(&source, &Site::new(&app.config))
        .with_context(|| format!("{} cannot be restored", backup.display()))?;
    ensure!(
        fs::canonicalize(backup).ok() != fs::canonicalize(database).ok(),
        "{} is the database itself; name a backup",
        backup.display()
    );
    let summary = format!(
        "{} with {}, which has {}",
        database.display(),
        backup.display(),
        text::count(runs, "run")
    );
    if dry_run {
        writeln!(out, "would replace {summary} (nothing was changed)")?;
        return Ok(None);
    }
    let restore = source.prepare_restore(database)?;
    let kept = kept_name(database, app.clock.now_ms);
    let collector = app.backend.has_collector().then(|| Running::find(database)).flatten();
    collector.map(|it| it.stop(database)).transpose()?;
    let outcome = restore.apply(&kept);
    if let Ok(is_kept) = outcome {
        writeln!(out, "replaced {summary}")?;
        if is_kept {
            writeln!(out, "what it held is kept in {}", kept.display())?;
        }
        out.flush()?;
    }
    let resumed = collector.map(afterwards).transpose();
    let is_kept = outcome?;
    resumed.map(|_| is_kept.then_some(kept))
}

/// How many runs a backup has, unless its records are damaged.
fn checked_runs(backup: &ReadOnlyFile, site: &Site) -> Result<usize> {
    let request = Check {}.into_request();
    let reply = backup.read(|store| store.answer(site, &Viewer::Everything, &request))?;
    let health = Check::answer_in(reply).context("the reply does not match the question")?;
    ensure!(health.problems.is_empty(), "it is damaged ({}); try an older one", health.problems[0]);
    Ok(health.runs as usize)
}

fn kept_name(database: &Path, now_ms: i64) -> PathBuf {
    let time = clock::to_the_second(now_ms, &Zone::UTC).replace(' ', "T").replace(':', "");
    database.with_added_extension(format!("replaced-{time}"))
}

/// The copy that the last migration made.
fn copy_before_migration(database: &Path) -> Option<PathBuf> {
    let prefix = format!("{}.format", database.file_name()?.to_str()?);
    let entries = fs::read_dir(std::path::absolute(database).ok()?.parent()?).ok()?.flatten();
    let numbered = entries.filter_map(|entry| {
        let format: u32 = entry
            .file_name()
            .to_str()?
            .strip_prefix(&prefix)?
            .strip_suffix(".backup")?
            .parse()
            .ok()?;
        Some((format, entry.path()))
    });
    Some(numbered.max()?.1)
}
