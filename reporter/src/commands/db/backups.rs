//! `gpuacct db backup`: one copy of the database, or a directory with the copies of the last days.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gpuacct_store::ReadOnlyFile;
use gpuacct_units::text;
use time::Date;
use time::macros::format_description;

use super::loss::Loss;

/// Where the nightly backup puts its copies.
pub const NIGHTLY_DIR: &str = "/var/backups/gpuacct";
/// What a daily copy leaves free. The disk may also hold Slurm's state, and slurmctld stops if
/// that is full.
pub const SPARE_BYTES: u64 = 256 << 20;
/// In the directory of the copies, it says why the last one failed. cron keeps no record of that.
const FAILURE_FILE: &str = ".last-failure";

#[derive(clap::Args)]
#[command(after_help = format!("`gpuacct setup` schedules a nightly backup, into {NIGHTLY_DIR}."))]
pub struct Options {
    /// The copy, which must not exist. With --keep, the directory of the copies
    file: PathBuf,
    /// Name the copy after today, and then remove all but this many days' copies
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,
    /// Go on although the database has lost records that the last copy has. That copy is set aside
    #[arg(long, requires = "keep")]
    accept_loss: bool,
    /// Only check the database's file and the new name
    #[arg(long)]
    dry_run: bool,
}

pub fn run(options: &Options, database: &Path, today: Date, out: &mut dyn Write) -> Result<()> {
    let outcome = back_up(options, database, today, out);
    if options.keep.is_some() && !options.dry_run {
        let note = options.file.join(FAILURE_FILE);
        let _ = fs::remove_file(&note);
        if let Err(error) = &outcome {
            // On a full disk it stays empty, which still tells of the failure.
            let _ = fs::File::create_new(note).and_then(|mut file| write!(file, "{error:#}"));
        }
    }
    outcome
}

/// Why the last daily copy into `directory` failed, if it did.
pub fn last_failure(directory: &Path) -> Option<String> {
    let why = fs::read_to_string(directory.join(FAILURE_FILE)).ok()?;
    Some(if why.is_empty() { "its disk was full".into() } else { why })
}

fn back_up(options: &Options, database: &Path, today: Date, out: &mut dyn Write) -> Result<()> {
    let source = ReadOnlyFile::new(database);
    let (copy, mut surplus) = match options.keep {
        Some(keep) => {
            let surplus = surplus(days_in(&options.file), today, keep.into());
            let path = |day| options.file.join(name_of(day));
            (path(today), Vec::from_iter(surplus.into_iter().map(path)))
        }
        None => (options.file.clone(), vec![]),
    };
    match (options.keep, options.dry_run) {
        (None, true) => source.check_backup(&copy)?,
        (None, false) => source.back_up(&copy)?,
        (Some(_), is_dry) => {
            source.check_readable()?;
            if !is_dry {
                remove_partial_copies(&options.file);
            }
            require_room(database, &options.file)?;
            if let Some(loss) = Loss::find(database, &options.file, today)? {
                if !options.accept_loss {
                    bail!("{}, so no copy was made or removed; {}", loss.problem, loss.fix());
                }
                set_aside(&loss.copy, is_dry, out)?;
                surplus.retain(|file| *file != loss.copy);
            }
            if !is_dry {
                make_private_directory(&options.file)?;
                source.back_up_over(&copy)?;
            }
        }
    }
    let (name, database) = (copy.display(), database.display());
    if options.dry_run {
        writeln!(out, "would copy {database} to {name} (nothing was changed)")?;
    } else {
        writeln!(out, "{name} is a copy of {database}")?;
    }
    for file in surplus {
        if !options.dry_run {
            fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))?;
        }
        let verb = if options.dry_run { "would remove" } else { "removed" };
        writeln!(out, "{verb} {}", file.display())?;
    }
    Ok(())
}

/// Gives a daily copy a name that no backup replaces or removes.
fn set_aside(copy: &Path, dry_run: bool, out: &mut dyn Write) -> Result<()> {
    let mut names = (1..).map(|number| copy.with_extension(format!("before-loss{number}.db")));
    let name = names.find(|name| !name.exists()).expect("they never end");
    if !dry_run {
        fs::rename(copy, &name).with_context(|| format!("cannot rename {}", copy.display()))?;
    }
    let verb = if dry_run { "would keep" } else { "keeps" };
    Ok(writeln!(out, "{} {verb} what the database has lost", name.display())?)
}

/// The days of which `directory` has a copy, in no order. Files with other names do not count.
pub fn days_in(directory: &Path) -> Vec<Date> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| day_of(entry.file_name().to_str()?)).collect()
}

pub fn name_of(day: Date) -> String {
    format!("gpuacct-{day}.db")
}

fn day_of(name: &str) -> Option<Date> {
    let day = Date::parse(name, format_description!("gpuacct-[year]-[month]-[day].db")).ok()?;
    (name_of(day) == name).then_some(day)
}

/// The days whose copies go once today's is made. Today's stays even if the clock has gone back.
fn surplus(mut days: Vec<Date>, today: Date, keep: usize) -> Vec<Date> {
    days.retain(|day| *day != today);
    days.sort();
    days.truncate(days.len().saturating_sub(keep - 1));
    days
}

/// Removes what killed backups have left. Their days are over, so no backup would replace it.
fn remove_partial_copies(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name.to_string_lossy().split_once(".partial").is_some_and(|it| day_of(it.0).is_some()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn make_private_directory(directory: &Path) -> Result<()> {
    let make = || {
        directory.parent().map(fs::create_dir_all).transpose()?;
        DirBuilder::new().recursive(true).mode(0o700).create(directory)
    };
    make().with_context(|| format!("cannot make the directory {}", directory.display()))
}

/// The room that users other than root have on the disk of `path`, which need not exist.
pub fn free_bytes(path: &Path) -> Option<u64> {
    let absolute = std::path::absolute(path).ok()?;
    let disk = absolute.ancestors().find_map(|place| rustix::fs::statvfs(place).ok())?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

fn require_room(database: &Path, directory: &Path) -> Result<()> {
    let needed_bytes = fs::metadata(database)?.len() + SPARE_BYTES;
    let free_bytes = free_bytes(directory).unwrap_or(u64::MAX);
    ensure!(
        free_bytes >= needed_bytes,
        "{} has {} free, and a backup needs {}; make room, or keep fewer copies",
        directory.display(),
        text::bytes(free_bytes as f64),
        text::bytes(needed_bytes as f64)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    #[test]
    fn only_the_oldest_copies_go_and_never_todays() {
        let [first, second, third] = [1, 2, 3].map(|day| date!(2026 - 03 - 01).replace_day(day));
        let [first, second, third] = [first, second, third].map(Result::unwrap);
        assert_eq!(surplus(vec![second, first], third, 2), [first]);
        assert_eq!(surplus(vec![third, second, first], third, 3), []);
        assert_eq!(surplus(vec![third, second, first], first, 1), [second, third]);
    }

    #[test]
    fn other_files_are_no_copies() {
        assert_eq!(day_of("gpuacct-2026-03-01.db"), Some(date!(2026 - 03 - 01)));
        for name in ["gpuacct.db", "gpuacct-2026-03-01.db.partial7", "gpuacct-+2026-03-01.db"] {
            assert_eq!(day_of(name), None, "{name}");
        }
    }
}
