//! `gpuacct db backup`: one copy of the database, or a directory with the copies of the last days.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuacct_store::ReadOnlyFile;
use gpuacct_units::text;
use time::Date;
use time::macros::format_description;

/// Where the nightly backup puts its copies.
pub const NIGHTLY_DIR: &str = "/var/backups/gpuacct";
/// What a daily copy leaves free. The disk may also hold Slurm's state, and slurmctld stops if
/// that is full.
const SPARE_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
#[command(after_help = format!("`gpuacct setup` schedules a nightly backup, into {NIGHTLY_DIR}."))]
pub struct Options {
    /// The copy, which must not exist. With --keep, the directory of the copies
    file: PathBuf,
    /// Name the copy after today, and then remove all but this many days' copies
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,
    /// Only check the database's file and the new name
    #[arg(long)]
    dry_run: bool,
}

pub fn run(options: &Options, database: &Path, today: Date, out: &mut dyn Write) -> Result<()> {
    let source = ReadOnlyFile::new(database);
    let (copy, surplus) = match options.keep {
        Some(keep) => {
            let surplus = surplus(days_in(&options.file), today, keep.into());
            let path = |day| options.file.join(name_of(day));
            (path(today), surplus.into_iter().map(path).collect())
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
            if !is_dry {
                make_private_directory(&options.file)?;
                source.back_up_over(&copy)?;
            }
        }
    }
    let (copy, database) = (copy.display(), database.display());
    if options.dry_run {
        writeln!(out, "would copy {database} to {copy} (nothing was changed)")?;
    } else {
        writeln!(out, "{copy} is a copy of {database}")?;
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

/// The days of which `directory` has a copy, in no order. Files with other names do not count.
pub fn days_in(directory: &Path) -> Vec<Date> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| day_of(entry.file_name().to_str()?)).collect()
}

fn name_of(day: Date) -> String {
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

fn require_room(database: &Path, directory: &Path) -> Result<()> {
    let needed_bytes = fs::metadata(database)?.len() + SPARE_BYTES;
    let absolute = std::path::absolute(directory)?;
    let disk = absolute.ancestors().find_map(|place| rustix::fs::statvfs(place).ok());
    let free_bytes = disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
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
