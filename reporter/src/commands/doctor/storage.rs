//! Checks that the database has room and has lost nothing, and that its backup is recent.

use std::path::Path;

use gpuacct_record::doctor::Diagnosis;
use gpuacct_units::text;
use time::Date;

use crate::commands::db::backups::{self, NIGHTLY_DIR, SPARE_BYTES};
use crate::commands::db::loss::Loss;
use crate::commands::setup::services::BACKUP;

/// Until the night's backup has run, the newest is yesterday's.
const MAX_BACKUP_AGE_DAYS: i64 = 1;
/// With less room than this, one batch of records may not fit.
const FULL_BYTES: u64 = 16 << 20;

pub fn check(diagnosis: &mut Diagnosis, database: &Path, today: Date, is_backup_on: bool) {
    if let Some(free_bytes) = backups::free_bytes(database).filter(|it| *it < SPARE_BYTES) {
        let (file, free) = (database.display(), text::bytes(free_bytes as f64));
        let report = if free_bytes < FULL_BYTES { Diagnosis::fail } else { Diagnosis::warn };
        let fix = "make room; while it is full, no job is stored";
        report(diagnosis, "disk", format!("the disk of {file} has {free} free"), fix);
    }
    match Loss::find_quickly(database, today) {
        Ok(None) => check_backup(diagnosis, today, is_backup_on),
        Ok(Some(loss)) => diagnosis.fail("backup", &loss.problem, loss.fix()),
        Err(error) => diagnosis.fail("backup", format!("{error:#}"), "run `gpuacct db check`"),
    }
}

/// An old backup is a problem if it `is_scheduled`, because the nightly one must then be failing.
fn check_backup(diagnosis: &mut Diagnosis, today: Date, is_scheduled: bool) {
    let fix = format!("run `gpuacct {}`", BACKUP.join(" "));
    if let Some(why) = backups::last_failure(Path::new(NIGHTLY_DIR)) {
        let fix = format!("fix the cause, and {fix}");
        return diagnosis.fail("backup", format!("the last one failed: {why}"), fix);
    }
    let Some(day) = backups::days_in(Path::new(NIGHTLY_DIR)).into_iter().max() else {
        return diagnosis.warn("backup", format!("there is no backup in {NIGHTLY_DIR}"), fix);
    };
    let age_days = (today - day).whole_days();
    if age_days <= MAX_BACKUP_AGE_DAYS {
        return diagnosis.ok("backup", format!("the last one is of {day}, in {NIGHTLY_DIR}"));
    }
    let age = text::count(age_days as usize, "day");
    let report = if is_scheduled { Diagnosis::fail } else { Diagnosis::warn };
    report(diagnosis, "backup", format!("the last one, of {day}, is {age} old"), fix);
}
