//! Slurm's config. It is read from slurm.conf, which saves asking slurmctld from every node.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use crate::child;
use crate::command::Command;

const MAX_DEPTH: usize = 8;
const USUAL_CONFS: [&str; 3] =
    ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf"];
/// Where Slurm's commands often are. A service or a cron job has few of them on its `PATH`.
const USUAL_DIRS: [&str; 5] = [
    "/usr/bin",
    "/usr/local/bin",
    "/opt/slurm/bin",
    "/usr/local/slurm/bin",
    "/cm/shared/apps/slurm/current/bin",
];
const SCONTROL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} cannot be read ({cause})", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("this host has no slurm.conf, and {0}")]
    Ask(child::Error),
    #[error("this node has no slurm.conf yet")]
    NotYet,
}

/// Every `KEY=VALUE` of Slurm's config, in order.
#[derive(Clone, Debug, Default)]
pub struct Conf {
    pub(crate) words: Vec<String>,
    files: Vec<PathBuf>,
}

impl FromIterator<String> for Conf {
    fn from_iter<Words: IntoIterator<Item = String>>(words: Words) -> Self {
        Self { words: Vec::from_iter(words), files: vec![] }
    }
}

impl Conf {
    /// Reads a file, and those that it includes.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut conf = Self::default();
        conf.include(path, &path.with_file_name(""), MAX_DEPTH).map(|()| conf)
    }

    /// The config that Slurm's commands would use here. None on a host without Slurm. Under
    /// configless Slurm, a login host without sackd has no file, so slurmctld is asked.
    pub fn of_this_host() -> Result<Option<Self>, Error> {
        if let Some(path) = conf_file(None) {
            return Self::read(&path).map(Some);
        }
        let Some(scontrol) = program("scontrol") else { return Ok(None) };
        let mut scontrol = Command::new(&scontrol.to_string_lossy());
        let shown = scontrol.args(["show", "config"]).within(SCONTROL_TIMEOUT).output();
        Ok(Some(Self::from_scontrol(&shown.map_err(Error::Ask)?)))
    }

    /// Reads the output of `scontrol show config`, in which a repeated key is `KEY[0]`, `KEY[1]`.
    pub fn from_scontrol(output: &str) -> Self {
        let word = |line: &str| {
            let (key, value) = line.split_once('=')?;
            let value = Some(value.trim()).filter(|value| *value != "(null)")?;
            Some(format!("{}={value}", key.split('[').next()?.trim()))
        };
        output.lines().filter_map(word).collect()
    }

    /// The files that it was read from, slurm.conf first.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Each value of a key, in order.
    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let pairs = self.words.iter().filter_map(|word| word.split_once('='));
        pairs
            .filter(move |(name, _)| name.eq_ignore_ascii_case(key))
            .map(|(_, value)| value.trim_matches('"'))
    }

    /// The value of a key. If it is repeated, Slurm takes the last.
    pub fn value(&self, key: &str) -> Option<&str> {
        last_value(&self.words, key)
    }

    /// Whether a key's list has this item.
    pub fn has_flag(&self, key: &str, flag: &str) -> bool {
        self.value(key).is_some_and(|all| all.split(',').any(|it| it.eq_ignore_ascii_case(flag)))
    }

    pub fn has_slurmdbd(&self) -> bool {
        self.value("AccountingStorageType").is_some_and(|kind| kind.contains("slurmdbd"))
    }

    /// Adds a file's words. Even in an included file, relative names start at slurm.conf's `directory`.
    fn include(&mut self, path: &Path, directory: &Path, depth: usize) -> Result<(), Error> {
        let error = |cause| Error::Read { path: path.into(), cause };
        let depth =
            depth.checked_sub(1).ok_or_else(|| error(io::Error::other("it includes itself")))?;
        let text = fs::read(path).map_err(error)?;
        // A comment ends with its line, even after a backslash.
        let lines = text.split(|&byte| byte == b'\n').map(String::from_utf8_lossy);
        let text = String::from_iter(lines.map(|line| {
            let code = line.split('#').next().unwrap_or_default().trim_end();
            code.strip_suffix('\\').map_or_else(|| format!("{code}\n"), Into::into)
        }));
        self.files.push(path.into());
        for line in text.lines() {
            let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
            match line.split_once(char::is_whitespace) {
                Some((first, file)) if first.eq_ignore_ascii_case("include") => {
                    let cluster = self.value("ClusterName").unwrap_or("");
                    let file = file.trim().replace("%c", cluster);
                    // Slurm skips a pattern.
                    if !file.contains('*') {
                        self.include(&directory.join(file), directory, depth)?;
                    }
                }
                _ => self.words.extend(line.split_whitespace().map(str::to_owned)),
            }
        }
        Ok(())
    }
}

/// `conf`, else `$SLURM_CONF`, else the usual place, else `etc` beside Slurm's commands.
pub fn conf_file(conf: Option<&Path>) -> Option<PathBuf> {
    let variable = || env::var_os("SLURM_CONF").filter(|path| !path.is_empty()).map(PathBuf::from);
    let usual = || USUAL_CONFS.map(PathBuf::from).into_iter().find(|path| path.is_file());
    let beside_commands = || {
        let path = program("scontrol")?.parent()?.with_file_name("etc/slurm.conf");
        path.is_file().then_some(path)
    };
    conf.map(Path::to_owned).or_else(variable).or_else(usual).or_else(beside_commands)
}

/// One of Slurm's commands, from the `PATH` or a usual place.
pub fn program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = env::split_paths(&path).chain(USUAL_DIRS.map(PathBuf::from));
    dirs.map(|dir| dir.join(name)).find(|program| program.is_file())
}

/// The outer `None` means that some file could not be read.
pub fn exact_setting(conf: Option<&Path>, key: &str) -> Option<Option<String>> {
    Some(last_value(&words(&conf_file(conf)?)?, key).map(Into::into))
}

/// Every `KEY=VALUE` of a file and those that it includes. None if one cannot be read.
pub fn words(path: &Path) -> Option<Vec<String>> {
    Some(Conf::read(path).ok()?.words)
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

    #[test]
    fn a_backslash_continues_a_line_but_not_a_comment() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "#PrivateData=accounts,\\\nPrivateData=jobs,\\ # and\r\nusage\n").unwrap();
        assert_eq!(Conf::read(file.path()).unwrap().value("PrivateData"), Some("jobs,usage"));
    }

    #[test]
    fn an_included_file_includes_from_the_directory_of_slurm_conf() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("more")).unwrap();
        for (name, text) in [
            ("slurm.conf", "Include more/a.conf\nInclude *.none\nSlurmctldHost=second"),
            ("more/a.conf", "Include more/b.conf"),
            ("more/b.conf", "SlurmctldHost=first"),
            ("loop.conf", "Include loop.conf"),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let conf = Conf::read(&dir.path().join("slurm.conf")).unwrap();
        assert_eq!(Vec::from_iter(conf.values("SlurmctldHost")), ["first", "second"]);
        assert!(Conf::read(&dir.path().join("loop.conf")).is_err());
    }

    #[test]
    fn scontrol_gives_the_same_keys() {
        let conf = Conf::from_scontrol(
            "Configuration data as of now\nEpilog     = (null)\nPrivateData   = jobs,usage\n\
             SlurmctldHost[0]   = a(10.0.0.1)\nSlurmctldHost[1]   = b\n",
        );
        assert_eq!(Vec::from_iter(conf.values("SlurmctldHost")), ["a(10.0.0.1)", "b"]);
        assert!(conf.has_flag("PrivateData", "Usage") && conf.value("Epilog").is_none());
    }

    #[test]
    fn no_bytes_make_it_panic() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("slurm.conf");
        let parts: [&[u8]; 12] = [
            b"SlurmctldHost",
            b"ControlMachine",
            b"Include ",
            b"=",
            b"(",
            b")",
            b"[",
            b"\n",
            b"\\",
            b"\xff",
            b"\xc3\xa5",
            b"\"",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let bytes = Vec::from_iter((0..12).map(|_| random.choice(parts).unwrap())).concat();
            fs::write(&path, &bytes).unwrap();
            let shown = Conf::from_scontrol(&String::from_utf8_lossy(&bytes));
            for conf in Conf::read(&path).into_iter().chain([shown]) {
                let controller = crate::controller::Controller::of(&conf);
                assert!(controller.is_none_or(|it| it.address.is_ascii()));
            }
        }
    }
}
