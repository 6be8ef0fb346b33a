//! Checks what the mail and `reclaim` depend on: the mail command, and the names in exemptions.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use gpuacct_config::{Config, Notify};
use gpuacct_record::doctor::Diagnosis;

use crate::app::App;
use crate::commands::reclaim::exemptions;

pub fn check(diagnosis: &mut Diagnosis, app: &App) {
    check_mail_command(diagnosis, &app.config);
    match exemptions::mistakes(app) {
        Ok(mistakes) => {
            // Slurm's `PrivateData` can hide names from other users.
            let report =
                if uzers::get_effective_uid() == 0 { Diagnosis::fail } else { Diagnosis::warn };
            for mistake in mistakes {
                report(diagnosis, "exemptions", mistake, exemptions::FIX);
            }
        }
        Err(error) => diagnosis.warn(
            "exemptions",
            format!("{error:#}"),
            "run this on the host that runs `gpuacct reclaim`",
        ),
    }
}

/// It only warns, and only if the site relies on mail, since most hosts send none.
fn check_mail_command(diagnosis: &mut Diagnosis, config: &Config) {
    let command = &config.notify.command;
    let is_relied_on = *command != Notify::default().command || config.reclaim.cancels();
    let program = command.first().map_or("", String::as_str);
    if is_relied_on && !can_run(program) {
        diagnosis.warn(
            "mail",
            format!("there is no program `{program}` here, so this host can send no mail"),
            "install it where `notify` and `reclaim` run, or correct `command` under [notify]",
        );
    }
}

fn can_run(program: &str) -> bool {
    let is_program = |path: &Path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if program.contains('/') {
        return is_program(Path::new(program));
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|dir| is_program(&dir.join(program)))
}
