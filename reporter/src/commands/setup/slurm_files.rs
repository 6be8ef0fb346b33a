//! The edits of Slurm's own files. Each host makes the same bytes from the same file, because
//! slurmctld complains of a node whose slurm.conf differs from its own.

use std::path::{Path, PathBuf};

use gpuacct_slurm::conf_edit::{self, Place};

use super::host::{Host, Plugin, Slurm, SlurmFiles};
use crate::commands::doctor::implies_alloc;
use crate::plugstack::{self, DROP_IN, PACKAGED};

const PROLOG_COMMENT: &str = "# For gpuacct: each node hears of a job as it starts.";
pub const PLUGIN_COMMENT: &str = "# gpuacct measures the GPUs of each job.";
/// Under configless Slurm, slurmctld reads each `include` that starts a line, and waits a minute
/// for a file that it lacks. The nodes take an indented one all the same.
const INDENT_COMMENT: &str =
    "# Keep the space before `include`: without it, slurmctld may wait for the file.";

pub struct Edit {
    pub purpose: &'static str,
    pub path: PathBuf,
    pub text: Vec<u8>,
}

/// Turns `Alloc` on, in the file that has the site's flags or else in slurm.conf.
pub fn add_prolog_flag(host: &Host, slurm: &Slurm, files: &SlurmFiles) -> Vec<Edit> {
    let purpose = "Have Slurm tell each node when a job starts";
    let Some(flags) = slurm.conf.value("PrologFlags") else {
        let old = host.file(&files.conf[0]).unwrap_or_default();
        let lines = [PROLOG_COMMENT, "PrologFlags=Alloc"];
        let text = conf_edit::append(old, &lines, conf_edit::line_end(old));
        return vec![Edit { purpose, path: files.conf[0].clone(), text }];
    };
    if implies_alloc(&flags.to_ascii_lowercase(), slurm.release) {
        return vec![];
    }
    edit_setting(host, files, "PrologFlags", purpose, |old, Place { value, .. }| {
        let added = if value.is_empty() { "Alloc" } else { "Alloc," };
        let own = String::from_utf8_lossy(&old[value.clone()]).to_ascii_lowercase();
        (!implies_alloc(&own, slurm.release))
            .then(|| conf_edit::replace(old, value.start..value.start, added))
    })
}

/// Makes plugstack.conf load the plugin, unless it does.
pub fn add_plugin(host: &Host, files: &SlurmFiles) -> Option<Edit> {
    let stack = &files.plugstack;
    if !stack.plugin_lines.is_empty() || stack.includes_package && host.plugin.is_none() {
        return None;
    }
    let lines = match &host.plugin {
        Some(Plugin::Elsewhere { library, sampler }) => {
            let config = host.unusual_config.iter().map(|it| format!(" config={}", it.display()));
            let (library, sampler) = (library.display(), sampler.display());
            vec![format!("optional {library} sampler={sampler}{}", String::from_iter(config))]
        }
        Some(Plugin::Packaged) | None => {
            vec![INDENT_COMMENT.into(), format!(" include {PACKAGED}")]
        }
    };
    let lines =
        Vec::from_iter([PLUGIN_COMMENT].into_iter().chain(lines.iter().map(String::as_str)));
    let path = stack.files[0].clone();
    // Never CRLF, since Slurm would take the CR for a part of the path.
    let text = conf_edit::append(host.file(&path).unwrap_or_default(), &lines, "\n");
    Some(Edit { purpose: "Have Slurm load the plugin", path, text })
}

/// Takes out the lines that load the plugin, or include it by name. The package's own file stays.
pub fn remove_plugin(host: &Host, files: &SlurmFiles) -> Vec<Edit> {
    edit_plugstack(host, files, "Have Slurm no longer load the plugin", |file, line| {
        let words = plugstack::words(line);
        let is_include = matches!(words[..], ["include", PACKAGED]) && file != Path::new(DROP_IN);
        let is_comment = [PLUGIN_COMMENT, INDENT_COMMENT].contains(&line.trim_end());
        (is_include || is_comment || plugstack::loads_plugin(&words)).then(String::new)
    })
}

/// slurmd does not start without a `required` plugin.
pub fn make_plugin_optional(host: &Host, files: &SlurmFiles) -> Vec<Edit> {
    edit_plugstack(host, files, "Let slurmd start without the plugin", |_, line| {
        let words = plugstack::words(line);
        (plugstack::loads_plugin(&words) && words[0] == "required")
            .then(|| line.replacen("required", "optional", 1))
    })
}

pub fn is_our_mail_prog(program: &str) -> bool {
    program.ends_with("/gpuacct-mail")
}

/// Makes `former` the MailProg in place of ours, or without one Slurm's default.
pub fn restore_mail_prog(host: &Host, files: &SlurmFiles, former: Option<&str>) -> Vec<Edit> {
    let purpose = "Have Slurm send its mail without gpuacct";
    edit_setting(host, files, "MailProg", purpose, |old, Place { whole, value }| {
        is_our_mail_prog(&String::from_utf8_lossy(&old[value.clone()])).then(|| match former {
            Some(program) => conf_edit::replace(old, value, program),
            None => conf_edit::replace(old, whole, ""),
        })
    })
}

/// Offers `change` each of slurm.conf's files that sets `key`.
fn edit_setting(
    host: &Host,
    files: &SlurmFiles,
    key: &str,
    purpose: &'static str,
    change: impl Fn(&[u8], Place) -> Option<Vec<u8>>,
) -> Vec<Edit> {
    edit_each(host, &files.conf, purpose, |_, old| change(old, conf_edit::find(old, key)?))
}

/// Offers `change` each line of the site's plugstack files, with its line end.
fn edit_plugstack(
    host: &Host,
    files: &SlurmFiles,
    purpose: &'static str,
    change: impl Fn(&Path, &str) -> Option<String>,
) -> Vec<Edit> {
    edit_each(host, &files.plugstack.files, purpose, |file, old| {
        let changed = |line: &[u8]| {
            change(file, &String::from_utf8_lossy(line)).map_or(line.to_vec(), String::into_bytes)
        };
        let new = Vec::from_iter(old.split_inclusive(|byte| *byte == b'\n').flat_map(changed));
        (new != old && file != Path::new(PACKAGED)).then_some(new)
    })
}

fn edit_each(
    host: &Host,
    paths: &[PathBuf],
    purpose: &'static str,
    change: impl Fn(&Path, &[u8]) -> Option<Vec<u8>>,
) -> Vec<Edit> {
    let texts = host.files.iter().filter(|(path, _)| paths.contains(path));
    let edit = |(path, old): (&PathBuf, &Vec<u8>)| {
        Some(Edit { purpose, path: path.clone(), text: change(path, old)? })
    };
    texts.filter_map(edit).collect()
}
