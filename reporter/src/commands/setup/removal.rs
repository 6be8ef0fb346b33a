//! Works out how to undo setup, so that Slurm starts and sends its mail without gpuacct. No plan here
//! touches a database, a spool or a backup.

use std::path::{Path, PathBuf};

use gpuacct_config::{JobMail, Notify};

use super::host::{Host, Scheduler, Slurm};
use super::plan::{is_own, leave_restarts};
use super::services::{self, Service};
use super::slurm_files::{self, is_our_mail_prog};
use super::step::{Action, Plan, words};
use crate::plugstack::{self, DROP_IN, PACKAGED};

/// Once the package's files are gone, its script moves this to where `gpuacct-mail` was.
const STAND_IN: &str = "/var/lib/misc/gpuacct-mail.stand-in";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Package {
    Gpuacct,
    GpuacctNode,
}

/// The plan of `setup --remove`.
pub fn plan(host: &Host) -> Plan {
    let mut plan = Plan::default();
    if let Some(slurm) = &host.slurm {
        edit_slurm(&mut plan, host, slurm);
    }
    if let Scheduler::Systemd(units) = &host.scheduler {
        let switches =
            Service::ALL.map(Service::switch).into_iter().chain(services::OPTIONAL_TIMERS);
        let is_on = |name: &&str| units.get(*name).is_some_and(|it| it.is_enabled || it.is_active);
        let on = Vec::from_iter(switches.filter(is_on));
        if !on.is_empty() {
            let command = [&["systemctl", "disable", "--now"], &on[..]].concat();
            plan.add("Turn the services off", Action::Run(words(&command)));
        }
    }
    remove_own_files(&mut plan, host);
    plan.leave("Remove the packages, or the programs. The database and its backups stay.", &[]);
    plan
}

/// The plan for just before a package's files go. Other hosts may share Slurm's files and still have
/// the package, so those keep what they do.
pub fn before_package(host: &Host, package: Package) -> Plan {
    let mut plan = Plan::default();
    match package {
        Package::Gpuacct => {
            remove_own_files(&mut plan, host);
            let names_us = |slurm: &Slurm| {
                let programs = [slurm.conf.value("MailProg"), slurm.running_mail_prog.as_deref()];
                programs.into_iter().flatten().any(is_our_mail_prog)
            };
            if host.is_controller() && host.slurm.as_ref().is_some_and(names_us) {
                let script = mail_stand_in(&host.job_mail, &host.notify).into_bytes();
                plan.write("Keep Slurm's mail working", Path::new(STAND_IN), script, host);
                let text = "Slurm's MailProg is still gpuacct-mail, so a small script of that name stays. Change MailProg, restart slurmctld, and then delete the script.";
                plan.leave(text, &[]);
            }
        }
        Package::GpuacctNode => {
            let Some(files) = host.slurm.as_ref().and_then(|it| it.files.as_ref()) else {
                return plan;
            };
            for edit in slurm_files::make_plugin_optional(host, files) {
                plan.write(edit.purpose, &edit.path, edit.text, host);
            }
            let is_the_sites =
                |file: &&PathBuf| ![PACKAGED, DROP_IN].map(Path::new).contains(&file.as_path());
            for file in files.plugstack.files.iter().filter(is_the_sites) {
                let text = String::from_utf8_lossy(host.file(file).unwrap_or_default());
                if text.lines().any(|line| plugstack::loads_plugin(&plugstack::words(line))) {
                    let text = format!(
                        "Delete gpuacct's line from {}. Until then, srun prints errors here.",
                        file.display()
                    );
                    plan.leave(text, &[]);
                }
            }
        }
    }
    plan
}

pub fn stand_in_file() -> PathBuf {
    STAND_IN.into()
}

fn edit_slurm(plan: &mut Plan, host: &Host, slurm: &Slurm) {
    let Some(files) = &slurm.files else { return };
    let mut edits = slurm_files::remove_plugin(host, files);
    if slurm.conf.value("MailProg").is_some_and(is_our_mail_prog) {
        match &host.job_mail.chain[..] {
            [former] if former.starts_with('/') && !former.contains([' ', '#']) => {
                edits.extend(slurm_files::restore_mail_prog(host, files, Some(former)));
            }
            [] if host.has_mail_program => {
                edits.extend(slurm_files::restore_mail_prog(host, files, None))
            }
            _ => plan.leave("Give MailProg in slurm.conf another program than gpuacct-mail.", &[]),
        }
    }
    let edited = Vec::from_iter(edits.iter().map(|edit| edit.path.clone()));
    for edit in edits {
        plan.write(edit.purpose, &edit.path, edit.text, host);
    }
    if !edited.is_empty() {
        leave_restarts(plan, host, slurm, &edited);
    }
}

/// Removes what setup has written for systemd and cron, and then stops a collector that cron kept running.
fn remove_own_files(plan: &mut Plan, host: &Host) {
    let own = Vec::from_iter(
        Service::ALL.into_iter().flat_map(Service::files).filter(|path| is_own(host, path)),
    );
    let has_systemd = matches!(host.scheduler, Scheduler::Systemd(_));
    let needs_reload = has_systemd && !own.is_empty();
    for path in own {
        plan.add("Remove a file that setup wrote", Action::Delete(path));
    }
    if needs_reload {
        plan.add("Have systemd forget them", Action::Run(words(&["systemctl", "daemon-reload"])));
    }
    if let Some(running) = host.collector().and_then(|it| it.running).filter(|it| !it.is_unit) {
        plan.add("Stop the collector", Action::Stop(running));
    }
}

/// A MailProg that sends Slurm's mail the way gpuacct did, without the summary. A user chooses the
/// subject and the addresses, so the one loses its control characters and the others must be plain.
pub fn mail_stand_in(job_mail: &JobMail, notify: &Notify) -> String {
    let quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let command = |words: &[String]| Vec::from_iter(words.iter().map(|it| quoted(it))).join(" ");
    let send = if job_mail.chain.is_empty() {
        let from = String::from_iter(notify.from.iter().map(|from| format!("From: {from}\n")));
        let domain = String::from_iter(notify.domain.iter().map(|domain| format!("@{domain}")));
        format!(
            r#"to=
for name in $names; do
    case $name in *@*) ;; *) name=$name{} ;; esac
    to=${{to:+$to, }}$name
done
printf '%sTo: %s\nSubject: %s\n\n%s\n' {} "$to" "$subject" "$subject" | {}"#,
            quoted(&domain),
            quoted(&from),
            command(&notify.command)
        )
    } else {
        format!(r#"exec {} -s "$subject" "$(echo $names | tr ' ' ,)""#, command(&job_mail.chain))
    };
    format!(
        r#"#!/bin/sh
# gpuacct was removed while it was Slurm's MailProg. This keeps the mail going, until MailProg is changed.
subject=$(printf %s "$2" | tr '[:cntrl:]' ' ')
names=$(printf '%s\n' "$3" | tr ', ' '\n\n' | LC_ALL=C grep -x '[[:alnum:]_][[:alnum:]._+@-]*') || exit
{send}
"#
    )
}
