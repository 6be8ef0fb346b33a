//! The running slurmd: how it was started, and whether it is running a Prolog or an Epilog.

use std::path::PathBuf;

use crate::host::Process;

/// The options of slurmd's command line that decide which node it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// `-N`
    pub node: Option<String>,
    /// `-f`
    pub conf_file: Option<PathBuf>,
    /// `-Z`: the node is not in slurm.conf.
    pub is_dynamic: bool,
    /// `--conf`: the dynamic node's hardware, as a line of slurm.conf would give it.
    pub hardware: Option<String>,
}

impl Options {
    pub fn parse(words: &[String]) -> Self {
        let (mut options, mut words) = (Self::default(), words.iter().map(String::as_str));
        while let Some(word) = words.next() {
            if word == "--conf" || word.starts_with("--conf=") {
                options.hardware =
                    word.strip_prefix("--conf=").or_else(|| words.next()).map(Into::into);
            } else if let Some(letters) =
                word.strip_prefix('-').filter(|rest| !rest.starts_with('-'))
            {
                // In `-DZNnode`, the first letter that takes a value has the rest of the word.
                let at = letters.find(['d', 'f', 'F', 'L', 'n', 'N']).unwrap_or(letters.len());
                let (flags, rest) = letters.split_at(at);
                options.is_dynamic |= flags.contains('Z');
                let Some((letter, joined)) = rest.split_at_checked(1) else { continue };
                let value =
                    if joined.is_empty() && letter != "F" { words.next() } else { Some(joined) };
                match letter {
                    "N" => options.node = value.map(Into::into),
                    "f" => options.conf_file = value.map(Into::into),
                    _ => {}
                }
            }
        }
        options
    }
}

#[derive(Clone, Debug)]
pub struct Slurmd {
    pub process: Process,
    pub options: Options,
}

impl Slurmd {
    pub fn all() -> Vec<Self> {
        let describe =
            |process: Process| Self { process, options: Options::parse(&process.arguments()) };
        Process::slurmds().into_iter().map(describe).collect()
    }

    /// The one that serves `node`. A host can run several, and each is then given its name.
    pub fn of(node: &str) -> Option<Self> {
        let is_own = |slurmd: &Self| slurmd.options.node.as_ref().is_none_or(|name| name == node);
        Self::all().into_iter().find(is_own)
    }

    /// The slurm.conf that it was told to read, if it was told.
    pub fn conf_file(&self) -> Option<PathBuf> {
        let named = self
            .options
            .conf_file
            .clone()
            .or_else(|| Some(self.process.variable("SLURM_CONF")?.into()));
        named.filter(|path| path.is_absolute())
    }
}

/// Whether one of `parents` is running a job's Prolog or Epilog. They are slurmd, and under
/// `PrologFlags=RunInJob` the job's extern step.
///
/// A script is known by the variables that Slurm gives it. A child of slurmd that shows none may be
/// one all the same: it has cleared them, is yet to start, or has just ended and the next script
/// will follow. It counts if `is_recent` says so.
pub fn runs_script(parents: &[Process], job_id: u32, is_recent: impl Fn(Process) -> bool) -> bool {
    parents.iter().any(|parent| {
        let is_slurmd = parent.name().as_deref() == Some("slurmd");
        let is_script = |child: Process| match child.variable("SLURM_JOB_ID") {
            Some(id) => {
                id.parse() == Ok(job_id) && child.variable("SLURM_SCRIPT_CONTEXT").is_some()
            }
            None => is_slurmd && is_recent(child),
        };
        parent.all_children().into_iter().filter(|child| child.is_roots()).any(is_script)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(words: &[&str]) -> Options {
        Options::parse(&words.iter().map(|&word| word.into()).collect::<Vec<_>>())
    }

    #[test]
    fn every_spelling_of_a_dynamic_node_reads() {
        let expected = Options {
            node: Some("d1".into()),
            is_dynamic: true,
            hardware: Some("Gres=gpu:4".into()),
            conf_file: None,
        };
        for words in [
            &["-Z", "-N", "d1", "--conf", "Gres=gpu:4"][..],
            &["--systemd", "-DvZNd1", "--conf=Gres=gpu:4", "--conf-server", "ctl"],
            &["-L", "-f", "-F", "-N", "d1", "--conf", "Gres=gpu:4", "-Z"],
        ] {
            assert_eq!(parse(words), expected, "{words:?}");
        }
    }

    #[test]
    fn a_letter_in_a_value_is_no_option() {
        let options = parse(&["-f/etc/Z.conf", "-FZone"]);
        assert_eq!(
            options,
            Options { conf_file: Some("/etc/Z.conf".into()), ..Options::default() }
        );
    }
}
