//! Checks what the mail and `reclaim` depend on: the mail command, and the names in exemptions.

use gpuacct_config::{Config, Notify};
use gpuacct_record::doctor::Diagnosis;

use crate::app::App;
use crate::commands::reclaim::exemptions;
use crate::names::missing_program;

/// Returns whether Slurm could be asked about the exemptions.
pub fn check(diagnosis: &mut Diagnosis, app: &App) -> bool {
    check_mail(diagnosis, &app.config);
    match exemptions::mistakes(app) {
        Ok(mistakes) => {
            // Slurm's `PrivateData` can hide names from other users.
            let report =
                if uzers::get_effective_uid() == 0 { Diagnosis::fail } else { Diagnosis::warn };
            for mistake in mistakes {
                report(diagnosis, "exemptions", mistake, exemptions::FIX);
            }
            true
        }
        Err(error) => {
            let fix = "run this on the host that runs `gpuacct reclaim`";
            diagnosis.warn("exemptions", format!("{error:#}"), fix);
            false
        }
    }
}

/// It only warns, and only if the site relies on mail, since most hosts send none.
fn check_mail(diagnosis: &mut Diagnosis, Config { notify, job_mail, reclaim, .. }: &Config) {
    let is_relied_on = notify.command != Notify::default().command || reclaim.cancels();
    if let Some(problem) = missing_program(&notify.command).filter(|_| is_relied_on) {
        diagnosis.warn(
            "mail",
            format!("{problem}, so this host can send no mail"),
            "install it where `notify` and `reclaim` run, or correct `command` under [notify]",
        );
    }
    if let Some(problem) = missing_program(&job_mail.chain) {
        let fix = "install it where slurmctld runs, or correct `chain` under [job_mail]";
        diagnosis.warn("mail", format!("{problem}, so Slurm's other mails would be lost"), fix);
    }
    if let Some(dir) = notify.no_digest_dir.as_ref().filter(|dir| !dir.is_dir()) {
        diagnosis.warn(
            "mail",
            format!("there is no directory {} here, so this host sends no digest", dir.display()),
            "make it where `notify` runs, or correct `no_digest_dir` under [notify]",
        );
    }
}
