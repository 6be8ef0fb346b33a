//! Whether Slurm is set up to load the plugin and tell it of every job.

use std::fs;
use std::path::{Path, PathBuf};

use gpuacct_record::doctor::Diagnosis;
use gpuacct_slurm::conf;

/// Those in the plugin's own table.
const RELEASES: [&str; 8] =
    ["22.05", "23.02", "23.11", "24.05", "24.11", "25.05", "25.11", "26.05"];
/// The plugin loads here too, since the SPANK source was unchanged before the release.
const UNTESTED_RELEASE: &str = "26.11";
const LINE: &str = "optional /usr/lib/gpuacct/libgpuacct_spank.so";
const MAX_DEPTH: usize = 8;

/// What plugstack.conf tells the plugin.
#[derive(Default)]
pub struct Arguments {
    pub sampler: Option<PathBuf>,
    pub config: Option<PathBuf>,
}

/// None on a host without Slurm, or whose plugstack.conf lacks the plugin.
pub fn check(checkup: &mut Diagnosis, is_node: bool) -> Option<Arguments> {
    let Some(conf) = conf::conf_file(None) else {
        let (message, fix) =
            ("there is no slurm.conf here", "set SLURM_CONF if this host is part of the cluster");
        if is_node {
            checkup.fail("slurm", message, fix)
        } else {
            checkup.warn("slurm", message, fix)
        }
        return None;
    };
    let version = super::programs::ask(&["scontrol", "--version"])
        .and_then(|text| Some(text.split_whitespace().last()?.to_owned()));
    match &version {
        Some(version) if RELEASES.iter().any(|release| version.starts_with(release)) => {
            checkup.ok("slurm", format!("release {version}"))
        }
        Some(version) if version.starts_with(UNTESTED_RELEASE) => checkup.warn(
            "slurm",
            format!("release {version} loads the plugin, but gpuacct is untested on it"),
            "try it on one node first",
        ),
        Some(version) => checkup.fail(
            "slurm",
            format!("release {version} will not load the plugin, which knows 22.05 to {UNTESTED_RELEASE}"),
            "use a gpuacct that knows this Slurm",
        ),
        None => checkup.warn(
            "slurm",
            "its release is unknown, since scontrol did not run",
            "put Slurm's commands on the PATH",
        ),
    }
    let Some(flags) = conf::setting(Some(&conf), "PrologFlags") else {
        checkup.fail(
            "slurm",
            format!("{} or a file that it includes cannot be read", conf.display()),
            "run it as root",
        );
        return None;
    };
    match flags.filter(|flags| implies_alloc(flags, version.as_deref())) {
        Some(flags) => checkup.ok("prolog", format!("PrologFlags={flags}")),
        None => checkup.fail(
            "prolog",
            "without PrologFlags=Alloc, a node hears of a job only at its first step there",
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
        checkup.warn(
            "slurm",
            "sacct does not count GPUs, so import and reconcile cannot either",
            "add gres/gpu to AccountingStorageTRES",
        );
    }
    let named = conf::exact_setting(Some(&conf), "PlugStackConfig").flatten();
    plugstack(
        checkup,
        &conf.with_file_name("").join(named.as_deref().unwrap_or("plugstack.conf")),
        is_node,
    )
}

/// Whether PrologFlags, in lower case, turn Alloc on in this release of Slurm.
pub(super) fn implies_alloc(flags: &str, version: Option<&str>) -> bool {
    flags.split(',').any(|flag| match flag {
        "alloc" | "contain" | "runinjob" | "x11" | "forcerequeueonfail" => true,
        "deferbatch" => version >= Some("26.05"),
        _ => false,
    })
}

/// The lines that load a plugin, with those of included files.
fn plugin_lines(path: &Path, depth: usize) -> Vec<String> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let lines = text.lines().filter_map(|line| line.split('#').next()).map(str::trim);
    let expand = |line: &str| match (line.strip_prefix("include"), depth.checked_sub(1)) {
        (Some(pattern), Some(depth)) => {
            let files = glob::glob(&path.with_file_name("").join(pattern.trim()).to_string_lossy())
                .into_iter()
                .flatten()
                .flatten();
            files.flat_map(|file| plugin_lines(&file, depth)).collect()
        }
        _ => vec![line.to_owned()],
    };
    lines.flat_map(expand).collect()
}

fn plugstack(checkup: &mut Diagnosis, path: &Path, is_node: bool) -> Option<Arguments> {
    let mut lines = plugin_lines(path, MAX_DEPTH);
    lines.retain(|line| {
        line.split_whitespace().nth(1).is_some_and(|plugin| plugin.contains("gpuacct"))
    });
    let [line] = &lines[..] else {
        let drop_in = path.with_file_name("plugstack.conf.d/gpuacct.conf");
        let wanted = if drop_in.exists() {
            format!("include {}", drop_in.with_file_name("*.conf").display())
        } else {
            LINE.into()
        };
        let (message, fix) = match lines.len() {
            0 => (
                format!("{} does not load the plugin", path.display()),
                format!("add the line `{wanted}`"),
            ),
            count => (
                format!("{} loads the plugin {count} times", path.display()),
                "keep one line".into(),
            ),
        };
        if is_node {
            checkup.fail("plugin", message, fix)
        } else {
            checkup.warn("plugin", message, format!("on the nodes, {fix}"))
        }
        return None;
    };
    let words: Vec<&str> = line.split_whitespace().collect();
    let (plugin, before) = (Path::new(words[1]), checkup.checks.len());
    if words[0] != "optional" {
        checkup.fail(
            "plugin",
            "it is not `optional`, so a plugin that cannot load would stop slurmd",
            format!("start its line in {} with `optional`", path.display()),
        );
    }
    if is_node && plugin.is_absolute() && !plugin.exists() {
        checkup.fail(
            "plugin",
            format!("{} does not exist", plugin.display()),
            "install gpuacct-node, or mend the path",
        );
    }
    let mut arguments = Arguments::default();
    for word in &words[2..] {
        match word.split_once('=') {
            Some(("sampler", path)) => arguments.sampler = Some(path.into()),
            Some(("config", path)) => arguments.config = Some(path.into()),
            Some(("timeout_ms", ms)) if ms.parse().is_ok_and(|ms| (100..=30_000).contains(&ms)) => {
            }
            _ => checkup.fail(
                "plugin",
                format!("it ignores `{word}`"),
                "its arguments are sampler=PATH, config=PATH and timeout_ms=100..30000",
            ),
        }
    }
    if checkup.checks.len() == before {
        checkup.ok("plugin", plugin.display());
    }
    Some(arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_imply_alloc_as_slurm_has_it() {
        assert!(implies_alloc("serial,forcerequeueonfail", None));
        assert!(implies_alloc("deferbatch", Some("26.05.1")));
        assert!(!implies_alloc("deferbatch,nohold", Some("24.11.5")));
    }
}
