//! Reads plugstack.conf as Slurm does, to learn whether it loads the plugin.
//!
//! Before Slurm 26.05, a line that names a missing plugin makes every `srun` print errors. An
//! `include` of a missing file is silent. So the plugin's line is in a file that comes and goes with
//! the plugin, [`PACKAGED`], and the site's own files only include that.

use std::fs;
use std::path::{Path, PathBuf};

use gpuacct_slurm::conf::Conf;

/// The file of `gpuacct-node` that has the plugin's line.
pub const PACKAGED: &str = "/usr/lib/gpuacct/plugstack.conf";
/// The file of `gpuacct-node` that includes [`PACKAGED`]. Debian's plugstack.conf includes it.
pub const DROP_IN: &str = "/etc/slurm/plugstack.conf.d/gpuacct.conf";
const MAX_DEPTH: usize = 8;

/// What a plugstack.conf and the files that it includes say of gpuacct.
#[derive(Clone, Debug, Default)]
pub struct Plugstack {
    /// The first is plugstack.conf itself, which need not exist.
    pub files: Vec<PathBuf>,
    /// The words of each line that loads the plugin.
    pub plugin_lines: Vec<Vec<String>>,
    /// Whether it loads the plugin on any host that has `gpuacct-node`.
    pub includes_package: bool,
}

impl Plugstack {
    /// Reads the one that belongs to `conf`, which is from `conf_file`.
    pub fn read(conf_file: &Path, conf: &Conf) -> Self {
        let name = conf.value("PlugStackConfig").unwrap_or("plugstack.conf");
        let is_configless = conf.has_flag("SlurmctldParameters", "enable_configless");
        let mut stack = Self::default();
        stack.add(&conf_file.with_file_name("").join(name), is_configless, MAX_DEPTH);
        stack
    }

    fn add(&mut self, file: &Path, is_configless: bool, depth: usize) {
        self.files.push(file.into());
        let text = fs::read(file).unwrap_or_default();
        for line in String::from_utf8_lossy(&text).split('\n') {
            let words = words(line);
            if loads_plugin(&words) {
                self.plugin_lines.push(words.iter().map(|word| word.trim_end().into()).collect());
            }
            let (["include", name, ..], 1..) = (&words[..], depth) else { continue };
            // slurmctld hands out only the files that are included by a bare name.
            if is_configless && !name.starts_with('/') && name.contains(['/', '*']) {
                continue;
            }
            let pattern = file.with_file_name("").join(name).to_string_lossy().into_owned();
            self.includes_package |= matches_package(&pattern);
            for included in glob::glob_with(&pattern, AS_A_SHELL).into_iter().flatten().flatten() {
                self.add(&included, is_configless, depth - 1);
            }
        }
    }
}

const AS_A_SHELL: glob::MatchOptions = glob::MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

fn matches_package(pattern: &str) -> bool {
    let matches = |it: glob::Pattern| {
        [PACKAGED, DROP_IN].iter().any(|file| it.matches_with(file, AS_A_SHELL))
    };
    glob::Pattern::new(pattern).is_ok_and(matches)
}

/// The words of a line. To Slurm, a carriage return is part of a word.
pub fn words(line: &str) -> Vec<&str> {
    let code = line.split('#').next().unwrap_or_default();
    code.split([' ', '\t', '\n']).filter(|word| !word.is_empty()).collect()
}

pub fn loads_plugin(words: &[&str]) -> bool {
    let [kind, path, ..] = words else { return false };
    *kind != "include" && path.rsplit('/').next().is_some_and(|file| file.contains("gpuacct"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &[u8], conf: &str) -> Plugstack {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("more")).unwrap();
        fs::write(dir.path().join("more/a.conf"), "optional /a/libgpuacct_spank.so a=1 # b")
            .unwrap();
        fs::write(dir.path().join("plugstack.conf"), text).unwrap();
        Plugstack::read(&dir.path().join("slurm.conf"), &Conf::from_iter([conf.to_owned()]))
    }

    #[test]
    fn includes_are_followed_as_far_as_the_nodes_can() {
        let text = b"#optional gpuacct.so\nrequired /gpuacct/other.so\n\tinclude more/*.conf\n";
        assert_eq!(read(text, "").plugin_lines, [["optional", "/a/libgpuacct_spank.so", "a=1"]]);
        assert!(read(text, "SlurmctldParameters=enable_configless").plugin_lines.is_empty());
        assert!(read(text, "PlugStackConfig=other.conf").plugin_lines.is_empty());
    }

    #[test]
    fn an_include_of_the_package_counts_where_it_is_not_installed() {
        for (line, expected) in [
            ("include /etc/slurm/plugstack.conf.d/*.conf", true),
            (" include /usr/lib/gpuacct/plugstack.conf", true),
            ("include /etc/slurm/plugstack.conf.d/*.conf\r\n", false),
            ("include /usr/lib/*.none", false),
        ] {
            assert_eq!(read(line.as_bytes(), "").includes_package, expected, "{line}");
        }
    }

    #[test]
    fn no_bytes_make_it_panic_or_loop() {
        let parts: [&[u8]; 9] =
            [b"include ", b"plugstack.conf", b"gpuacct", b" ", b"\n", b"[", b"*", b"#", b"\xff"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let text = Vec::from_iter((0..8).map(|_| random.choice(parts).unwrap())).concat();
            assert!(read(&text, "").plugin_lines.iter().all(|words| words[1].contains("gpuacct")));
        }
    }
}
