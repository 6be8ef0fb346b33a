//! `gpuacct db`: looks after the database. All of it is safe while the collector serves.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use gpuacct_store::Store;
use gpuacct_store::change::{Change, Prunable};
use gpuacct_store::query::{Check, PruneCount};
use gpuacct_units::text;

use crate::output::{self, clock_time};
use crate::source::Source;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy the database to a new file. Run it on the host that has the database
    Backup { file: PathBuf },
    /// Check the file, and that every total follows from the stored records
    Check,
    /// Remove old timelines or old jobs, for good
    Prune(Prune),
    /// Judge every job and make every rollup again. No record changes
    Rebuild,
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
}

/// Neither minutes nor months, which `m` would confuse.
fn age_ms(text: &str) -> Result<i64, &'static str> {
    let count = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[count.len()..];
    let units = [("days", 1), ("weeks", 7), ("years", 365)];
    let days = units.into_iter().find(|(name, _)| !unit.is_empty() && name.starts_with(unit));
    let age = count
        .parse::<u16>()
        .ok()
        .zip(days)
        .map(|(count, (_, days))| i64::from(count) * days * 86_400_000);
    age.ok_or("write an age in days, weeks or years, such as 90d, 12w or 5y")
}

pub fn run(command: &Command, source: &Source) -> Result<()> {
    let mut out = output::stdout();
    match command {
        Command::Backup { file } => {
            Store::back_up(&source.config.database, file)?;
            writeln!(out, "{} is a copy of {}", file.display(), source.config.database.display())?;
        }
        Command::Check => {
            let health = source.ask(Check {})?;
            health
                .problems
                .iter()
                .try_for_each(|problem| writeln!(out, "{}", text::printable(problem)))?;
            if !health.problems.is_empty() {
                out.flush()?;
                bail!("the database is damaged; keep the file, and restore a backup");
            }
            writeln!(out, "ok: {} checked", text::count(health.runs as usize, "run"))?;
        }
        Command::Rebuild => {
            source.require_database()?;
            let mut writer = source.writer()?;
            writer.tidy(source.now_ms, true)?;
            writer.close()?;
            writeln!(out, "the verdicts and rollups are rebuilt")?;
        }
        Command::Prune(options) => prune(options, source, &mut out)?,
    }
    Ok(out.flush()?)
}

fn prune(options: &Prune, source: &Source, out: &mut dyn Write) -> Result<()> {
    for (what, noun, age_ms) in [
        (Prunable::Jobs, "run", options.jobs),
        (Prunable::Timelines, "timeline", options.timelines),
    ] {
        let Some(before_ms) = age_ms.map(|age_ms| source.now_ms - age_ms) else { continue };
        // Asked first, so that a mistyped path is not created.
        let mut count = source.ask(PruneCount { what, before_ms })?;
        if !options.dry_run {
            let mut writer = source.writer()?;
            count = 0;
            while let removed @ 1.. = writer.apply(&Change::Prune { what, before_ms })?.count {
                count += removed;
            }
            writer.tidy(source.now_ms, false)?;
            writer.close()?;
        }
        let verb = if options.dry_run { "would remove" } else { "removed" };
        let before = clock_time(before_ms, source.zone());
        writeln!(out, "{verb} {} that ended before {before}", text::count(count as usize, noun))?;
    }
    Ok(())
}
