//! Checks what systemd or cron should run on the database's host, and the age of the last backup.

use std::path::Path;

use gpuacct_record::doctor::Diagnosis;
use gpuacct_units::text;
use time::Date;

use super::running::processes_named;
use crate::commands::db::backups::{self, NIGHTLY_DIR};
use crate::commands::setup::collector::{has_systemd, properties};
use crate::commands::setup::services::{BACKUP, OPTIONAL_TIMERS, Service};

/// Until the night's backup has run, the newest is yesterday's.
const MAX_BACKUP_AGE_DAYS: i64 = 1;
const SETUP_FIX: &str = "run `gpuacct setup`, unless the site does this in a way of its own";

/// Checks that each of the `needed` services is scheduled, and that no timer's last run has failed.
pub fn check(diagnosis: &mut Diagnosis, needed: &[Service], today: Date) {
    let mut is_backup_on = false;
    for &service in needed {
        let name = service.units()[0].0.trim_end_matches(".service");
        match scheduler_of(service) {
            Ok(scheduler) => {
                is_backup_on |= service == Service::Backup;
                diagnosis.ok("schedule", format!("{scheduler} starts {name}"));
            }
            Err(why) => {
                diagnosis.warn("schedule", format!("nothing starts {name}: {why}"), SETUP_FIX)
            }
        }
    }
    let timers = needed.iter().map(|service| service.switch()).chain(OPTIONAL_TIMERS);
    for name in timers.filter_map(|unit| unit.strip_suffix(".timer")).filter(|_| has_systemd()) {
        if property(&format!("{name}.service"), "ActiveState") == "failed" {
            let fix = format!("see `journalctl -u {name}`, and then run `systemctl start {name}`");
            diagnosis.fail("schedule", format!("the last run of {name} failed"), fix);
        }
    }
    let last = backups::days_in(Path::new(NIGHTLY_DIR)).into_iter().max();
    check_backup(diagnosis, last, today, is_backup_on);
}

/// What starts a service, or else why nothing does.
fn scheduler_of(service: Service) -> Result<&'static str, String> {
    let (unit, cron_file) = (service.switch(), service.cron_file());
    if cron_file.exists() {
        let runs = ["cron", "crond"].into_iter().flat_map(processes_named).next().is_some();
        return if runs { Ok("cron") } else { Err("cron is not running".into()) };
    }
    if !has_systemd() {
        return Err(format!("there is no {}", cron_file.display()));
    }
    if property(unit, "UnitFileState") != "enabled" {
        return Err(format!("{unit} is not enabled"));
    }
    let is_active = property(unit, "ActiveState") == "active";
    if is_active { Ok("systemd") } else { Err(format!("{unit} is stopped")) }
}

fn property(unit: &str, name: &str) -> String {
    properties(unit).remove(name).unwrap_or_default()
}

/// An old backup is a problem if it `is_scheduled`, because the nightly one must then be failing.
fn check_backup(diagnosis: &mut Diagnosis, last: Option<Date>, today: Date, is_scheduled: bool) {
    let fix = format!("run `gpuacct {}`", BACKUP.join(" "));
    let Some(day) = last else {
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
