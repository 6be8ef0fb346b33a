//! Checks what systemd or cron should run on the database's host.

use std::path::Path;

use gpuacct_config::Config;
use gpuacct_record::doctor::Diagnosis;

use super::running::processes_named;
use crate::commands::setup;
use crate::commands::setup::collector::{has_systemd, properties};
use crate::commands::setup::services::{OPTIONAL_TIMERS, Service};

const SETUP_FIX: &str = "run `gpuacct setup`, unless the site does this in a way of its own";

/// Checks that each of the `needed` services is scheduled, and that no timer's last run has failed.
/// Returns whether the backup is scheduled.
pub fn check(diagnosis: &mut Diagnosis, needed: &[Service]) -> bool {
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
    is_backup_on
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

/// Checks that the files which setup wrote for systemd or cron still fit this host.
pub fn check_files(diagnosis: &mut Diagnosis, config: &Config, config_path: Option<&Path>) {
    // Other checks tell of whatever keeps setup from looking at the host.
    for file in setup::outdated_files(config, config_path).unwrap_or_default() {
        let is_broken = !file.fits && !file.is_edited;
        let report = if is_broken { Diagnosis::fail } else { Diagnosis::warn };
        let fix = match file.is_edited {
            true => "correct it, or delete it and run `gpuacct setup`",
            false => "run `gpuacct setup`",
        };
        report(diagnosis, "schedule", file.problem(), fix);
    }
}
