//! Looks a setting up in slurm.conf, which saves asking slurmctld from every node.

use std::path::{Path, PathBuf};

const MAX_DEPTH: usize = 8;
const USUAL_CONFS: [&str; 3] =
    ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf"];

/// `conf`, else `$SLURM_CONF`, else the usual place.
pub fn conf_file(conf: Option<&Path>) -> Option<PathBuf> {
    let usual = || USUAL_CONFS.map(PathBuf::from).into_iter().find(|path| path.is_file());
    conf.map(Path::to_owned).or(std::env::var_os("SLURM_CONF").map(PathBuf::from)).or_else(usual)
}

/// The outer `None` means that some file could not be read.
pub fn exact_setting(conf: Option<&Path>, key: &str) -> Option<Option<String>> {
    Some(last_value(&words(&conf_file(conf)?)?, key).map(Into::into))
}

/// Every `KEY=VALUE` of a file and those that it includes. None if one cannot be read.
pub fn words(path: &Path) -> Option<Vec<String>> {
    let mut words = Vec::new();
    read_words(path, MAX_DEPTH, &mut words).map(|()| words)
}

/// The same in lower case.
pub fn setting(conf: Option<&Path>, key: &str) -> Option<Option<String>> {
    Some(exact_setting(conf, key)?.map(|value| value.to_ascii_lowercase()))
}

pub fn cluster_name(conf: Option<&Path>) -> Option<String> {
    setting(conf, "ClusterName")?
}

pub(crate) fn last_value<'a>(words: &'a [String], key: &str) -> Option<&'a str> {
    let mut pairs = words.iter().filter_map(|word| word.split_once('='));
    pairs
        .rfind(|(name, _)| name.eq_ignore_ascii_case(key))
        .map(|(_, value)| value.trim_matches('"'))
}

fn read_words(path: &Path, depth: usize, words: &mut Vec<String>) -> Option<()> {
    let text = String::from_utf8_lossy(&std::fs::read(path).ok()?).replace("\\\n", "");
    for line in text.lines().filter_map(|line| line.split('#').next()) {
        let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        match line.split_once(char::is_whitespace) {
            Some((first, file)) if first.eq_ignore_ascii_case("include") => {
                let file =
                    file.trim().replace("%c", last_value(words, "ClusterName").unwrap_or(""));
                read_words(&path.with_file_name("").join(file), depth.checked_sub(1)?, words)?;
            }
            _ => words.extend(line.split_whitespace().map(str::to_owned)),
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn includes_comments_and_case_are_followed() {
        let dir = tempfile::tempdir().unwrap();
        let conf = dir.path().join("slurm.conf");
        std::fs::write(&conf, "clustername = lab\n#PrologFlags=X11\nInclude %c.conf\n").unwrap();
        assert_eq!(setting(Some(&conf), "PrologFlags"), None, "the included file is missing");
        std::fs::write(dir.path().join("lab.conf"), "PrologFlags=Contain,RunInJob # new\n")
            .unwrap();
        assert_eq!(setting(Some(&conf), "PrologFlags"), Some(Some("contain,runinjob".into())));
        assert_eq!(setting(Some(&conf), "Epilog"), Some(None));
    }
}
