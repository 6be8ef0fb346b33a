//! Checks that Slurm is set up to load the plugin, and to call it for every job.

use std::path::Path;

use gpuacct_record::doctor::Diagnosis;
use gpuacct_slurm::conf::{self, Conf};
use gpuacct_slurm::plugin_arguments::{self, Arguments};
use gpuacct_slurm::release::{self, Release};

use super::programs;
use crate::plugstack::Plugstack;

/// Checks slurm.conf and plugstack.conf, and returns the plugin's arguments. None on a host without
/// Slurm, or whose plugstack.conf does not load the plugin exactly once.
pub fn check(diagnosis: &mut Diagnosis, is_node: bool) -> Option<Arguments> {
    let Some(conf) = conf::conf_file(None) else {
        if !is_node && matches!(conf::Conf::of_this_host(), Ok(Some(_))) {
            diagnosis.ok("slurm", "slurmctld gives this host its config");
            return None;
        }
        let message = "there is no slurm.conf here";
        let fix = "set SLURM_CONF if this host is part of the cluster";
        if is_node {
            diagnosis.fail("slurm", message, fix)
        } else {
            diagnosis.warn("slurm", message, fix)
        }
        return None;
    };
    let release = check_release(diagnosis);
    let Some(flags) = conf::setting(Some(&conf), "PrologFlags") else {
        diagnosis.fail(
            "slurm",
            format!("{} or a file that it includes cannot be read", conf.display()),
            "run it as root",
        );
        return None;
    };
    match flags.filter(|flags| implies_alloc(flags, release)) {
        Some(flags) => diagnosis.ok("prolog", format!("PrologFlags={flags}")),
        None => diagnosis.fail(
            "prolog",
            "without PrologFlags=Alloc, a node learns of a job only when its first step starts there",
            format!(
                "add PrologFlags=Alloc to {}, and restart slurmctld and slurmd",
                conf.display()
            ),
        ),
    }
    let setting = |key| conf::setting(Some(&conf), key).flatten().unwrap_or_default();
    if setting("AccountingStorageType").contains("slurmdbd")
        && !setting("AccountingStorageTRES").contains("gres/gpu")
    {
        diagnosis.warn(
            "slurm",
            "sacct does not count GPUs, so import and reconcile cannot either",
            "add gres/gpu to AccountingStorageTRES",
        );
    }
    check_plugstack(diagnosis, &Plugstack::read(&conf, &Conf::read(&conf).ok()?), is_node)
}

/// Warns if gpuacct is the MailProg, and the collector would hide the jobs from it.
pub fn check_mail_prog(diagnosis: &mut Diagnosis, collector: &gpuacct_config::Collector) {
    let setting = |key| conf::exact_setting(None, key).flatten();
    if !setting("MailProg").is_some_and(|program| program.ends_with("/gpuacct-mail")) {
        return;
    }
    let user = setting("SlurmUser").unwrap_or("root".into());
    let uid = uzers::get_user_by_name(&user).map(|it| it.uid().to_string());
    let mut admins =
        ["root", &collector.user].into_iter().chain(collector.admins.iter().map(|it| &**it));
    if collector.private && !admins.any(|it| it == user || Some(it) == uid.as_deref()) {
        diagnosis.warn(
            "mail",
            format!("Slurm's mail gets no summary, since {user} may not see the jobs"),
            format!("add {user} to `admins` under [collector]"),
        );
    }
}

/// Checks that the plugin knows this host's release of Slurm, and returns that release.
fn check_release(diagnosis: &mut Diagnosis) -> Option<Release> {
    let output = programs::ask_scontrol(&["--version"]).unwrap_or_default();
    let Some(version) = output.split_whitespace().last() else {
        let message = "Slurm's release is unknown, since scontrol did not run";
        diagnosis.warn("slurm", message, "put Slurm's commands on the PATH");
        return None;
    };
    let found = Release::of_version(version);
    match found.filter(|found| release::KNOWN.contains(found)) {
        Some(known) if known <= release::NEWEST_TESTED => {
            diagnosis.ok("slurm", format!("release {version}"))
        }
        Some(_) => diagnosis.warn(
            "slurm",
            format!("release {version} loads the plugin, but gpuacct is untested on it"),
            "try it on one node first",
        ),
        None => {
            let [oldest, .., newest] = release::KNOWN;
            diagnosis.fail(
                "slurm",
                format!(
                    "release {version} will not load the plugin, which knows {oldest} to {newest}"
                ),
                "use a release of gpuacct that supports this Slurm",
            );
        }
    }
    found
}

/// Whether PrologFlags, in lower case, turn Alloc on in this release of Slurm.
pub fn implies_alloc(flags: &str, release: Option<Release>) -> bool {
    flags.split(',').any(|flag| match flag {
        "alloc" | "contain" | "runinjob" | "x11" | "forcerequeueonfail" => true,
        "deferbatch" => release >= Some(Release::new(26, 5)),
        _ => false,
    })
}

fn check_plugstack(
    diagnosis: &mut Diagnosis,
    stack: &Plugstack,
    is_node: bool,
) -> Option<Arguments> {
    let path = &stack.files[0];
    let [words] = &stack.plugin_lines[..] else {
        let (message, fix) = match stack.plugin_lines.len() {
            0 if stack.includes_package && !is_node => {
                diagnosis.ok("plugin", "it is loaded on the hosts that have gpuacct-node");
                return None;
            }
            0 => (
                format!("{} does not load the plugin", path.display()),
                if stack.includes_package { "install gpuacct-node" } else { "run `gpuacct setup`" },
            ),
            count => {
                (format!("{} loads the plugin {count} times", path.display()), "keep one line")
            }
        };
        if is_node {
            diagnosis.fail("plugin", message, fix)
        } else {
            diagnosis.warn("plugin", message, fix)
        }
        return None;
    };
    let plugin = Path::new(&words[1]);
    let before = diagnosis.checks.len();
    if words[0] != "optional" {
        diagnosis.fail(
            "plugin",
            "the plugin is not `optional`, so slurmd would stop if it failed to load",
            format!("start its line in {} with `optional`", path.display()),
        );
    }
    if is_node && plugin.is_absolute() && !plugin.exists() {
        diagnosis.fail(
            "plugin",
            format!("{} does not exist", plugin.display()),
            "install gpuacct-node, or correct the path",
        );
    }
    let arguments = Arguments::parse(&words[2..]);
    for word in &arguments.ignored {
        let fix = format!("its arguments are {}", plugin_arguments::USAGE);
        diagnosis.fail("plugin", format!("the plugin ignores `{word}`"), fix);
    }
    if diagnosis.checks.len() == before {
        diagnosis.ok("plugin", plugin.display());
    }
    Some(arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_imply_alloc_as_slurm_has_it() {
        assert!(implies_alloc("serial,forcerequeueonfail", None));
        assert!(implies_alloc("deferbatch", Release::of_version("26.05.1")));
        assert!(!implies_alloc("deferbatch,nohold", Release::of_version("24.11.5")));
    }
}
