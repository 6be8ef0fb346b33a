//! `gpuacct db`: maintains the database. Only `restore` and `rollback` stop the collector.

pub mod backups;
pub mod loss;
pub mod merge;
mod restore;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use gpuacct_protocol::change::{self, DiscardDerived, Prunable};
use gpuacct_protocol::query::{Check, PruneCount};
use gpuacct_units::clock;
use gpuacct_units::duration::HumanDuration;
use gpuacct_units::text;

use crate::app::App;
use crate::backend::Backend;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy the database to a new file. Run it on the host that has the database
    Backup(backups::Options),
    /// Check a backup, and put it in the database's place. What the database held is kept
    Restore(restore::Options),
    /// Go back to the database from before the last upgrade, and stop the collector
    Rollback {
        /// Only check that copy
        #[arg(long)]
        dry_run: bool,
    },
    /// Check the file, and that every total follows from the stored records
    Check,
    /// Add the runs of other databases, with their measurements, closed months and credits
    Merge(merge::Options),
    /// Remove old timelines or old jobs permanently
    Prune(Prune),
    /// Compute the totals and findings again from the stored records. No record changes
    Rebuild {
        /// Only list what `db check` finds wrong
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("age").required(true).multiple(true))]
pub struct Prune {
    /// Remove the timelines of jobs that ended longer ago than this, such as 90d. No figure changes
    #[arg(long, group = "age", value_name = "AGE", value_parser = age_ms)]
    timelines: Option<i64>,
    /// Remove the jobs that ended longer ago than this, such as 5y, from every report
    #[arg(long, group = "age", value_name = "AGE", value_parser = age_ms)]
    jobs: Option<i64>,
    /// Only count what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Remove jobs even from months that have not been closed, and so never bill them
    #[arg(long, requires = "jobs")]
    force: bool,
}

/// Reads an age in days, weeks or years. Shorter units are refused: someone who writes `6m` may
/// mean months, and would remove everything older than six minutes.
fn age_ms(text: &str) -> Result<i64, &'static str> {
    const ADVICE: &str = "write an age in days, weeks or years, such as 90d, 12w or 5y";
    let units: Vec<&str> =
        text.split(|c: char| !c.is_alphabetic()).filter(|unit| !unit.is_empty()).collect();
    if units.is_empty() || !units.iter().all(|unit| unit.starts_with(['d', 'w', 'y'])) {
        return Err(ADVICE);
    }
    let age: HumanDuration = text.parse().map_err(|_| ADVICE)?;
    age.ms.try_into().map_err(|_| ADVICE)
}

pub fn run(command: &Command, app: &App, config_path: Option<&Path>) -> Result<()> {
    let mut out = output::stdout();
    match command {
        Command::Backup(options) => {
            backups::run(options, app.backend.file(), app.clock.today(), &mut out)?
        }
        Command::Restore(options) => restore::restore(options, app, config_path, &mut out)?,
        Command::Rollback { dry_run } => restore::roll_back(*dry_run, app, &mut out)?,
        Command::Check => check(&app.backend, &mut out)?,
        Command::Rebuild { dry_run: true } => {
            let health = app.backend.ask(Check {})?;
            let runs = text::count(health.runs as usize, "run");
            for line in health.lines() {
                writeln!(out, "{}", text::printable(&line))?;
            }
            writeln!(out, "would rebuild the findings and totals of {runs} (nothing was changed)")?;
        }
        Command::Rebuild { .. } => {
            app.backend.require_database()?;
            let mut session = app.backend.open_for_changes()?;
            session.apply(DiscardDerived {})?;
            session.refresh_derived(app.clock.now())?;
            session.close()?;
            writeln!(out, "the stored findings and cached totals are rebuilt")?;
        }
        Command::Merge(options) => merge::run(options, app, &mut out)?,
        Command::Prune(options) => prune(options, app, &mut out)?,
    }
    Ok(out.flush()?)
}

fn check(backend: &Backend, out: &mut dyn Write) -> Result<()> {
    let health = backend.ask(Check {})?;
    let runs = text::count(health.runs as usize, "run");
    let is_damaged = !health.problems.is_empty();
    let lines = health.lines();
    for line in &lines {
        writeln!(out, "{}", text::printable(line))?;
    }
    out.flush()?;
    ensure!(!is_damaged, "the database is damaged; keep the file, and restore a backup");
    ensure!(
        lines.is_empty(),
        "only data that is derived from the records is wrong; run `gpuacct db rebuild`"
    );
    Ok(writeln!(out, "ok: {runs} checked")?)
}

fn prune(options: &Prune, app: &App, out: &mut dyn Write) -> Result<()> {
    for (what, noun, age_ms) in [
        (Prunable::Jobs, "run", options.jobs),
        (Prunable::Timelines, "timeline", options.timelines),
    ] {
        let Some(before) = age_ms.map(|age_ms| app.clock.now() + -age_ms) else { continue };
        // This is asked even when it is not needed, so that a mistyped path is not created.
        let mut count = app.backend.ask(PruneCount { what, before })?;
        let Prune { dry_run, force: is_forced, .. } = *options;
        let change = change::Prune { what, before, is_forced, dry_run };
        if !dry_run {
            count = remove(change, app)?;
        } else if what == Prunable::Jobs && count > 0 {
            // A dry run is refused for the same reasons as the real one.
            app.backend.open_for_dry_run()?.apply(change)?;
        }
        let verb = if options.dry_run { "would remove" } else { "removed" };
        let before = clock::to_the_second(before.0, &app.clock.zone);
        writeln!(out, "{verb} {} that ended before {before}", text::count(count as usize, noun))?;
    }
    Ok(())
}

/// Removes in batches, and returns how many were removed.
fn remove(change: change::Prune, app: &App) -> Result<u64> {
    let mut session = app.backend.open_for_changes()?;
    let mut count = 0;
    while let removed @ 1.. = session.apply(change)?.removed {
        count += removed;
    }
    session.refresh_derived(app.clock.now())?;
    session.close()?;
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_are_in_days_weeks_or_years() {
        for (text, days) in [
            ("0d", 0),
            ("90days", 90),
            ("+1day", 1),
            ("12w", 84),
            ("5y", 1825),
            ("65535y", 23_920_275),
        ] {
            assert_eq!(age_ms(text), Ok(days * clock::DAY_MS), "{text}");
        }
    }

    #[test]
    fn an_age_that_could_mean_months_is_refused() {
        for text in
            ["6m", "6M", "6mo", "6months", "1y6m", "1440m", "12h", "90", "0", "-1d", "d", "1:00:00"]
        {
            assert!(age_ms(text).is_err(), "{text}");
        }
    }
}
