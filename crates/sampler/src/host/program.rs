//! Names a process as its user would: `train.py`, and not `python3`.
//!
//! A command line can hold keys and the names of data sets. So only the base name of a script is
//! taken from it, and only where the interpreter's syntax shows which word that is.

use gpuacct_record::Step;
use gpuacct_units::text;

/// They only start other programs.
const WRAPPERS: &str = "ash bash csh dash fish ksh sh tcsh zsh slurmstepd \
    env flock gpuacct nice nohup numactl stdbuf taskset time timeout xargs \
    hydra_pmi_proxy mpiexec mpiexec.hydra mpirun orted orterun prte prted prterun \
    apptainer singularity starter starter-suid conda mamba micromamba pixi poetry uv";
/// They run beside a job's work.
const BYSTANDERS: &str = "srun tee nvidia-smi gpuacct-sampler \
    fuse-overlayfs squashfuse squashfuse_ll nvidia-cuda-mps-control nvidia-cuda-mps-server";
/// One file that is many programs, each by the name that it was called with.
const MULTI_CALL: [&str; 2] = ["busybox", "coreutils"];
/// Interpreters other than Python, and how the names of their scripts end.
const SCRIPT_SUFFIXES: [(&str, &str); 8] = [
    ("R", ".R"),
    ("java", ".jar"),
    ("julia", ".jl"),
    ("lua", ".lua"),
    ("luajit", ".lua"),
    ("node", ".js"),
    ("perl", ".pl"),
    ("ruby", ".rb"),
];

/// What a process is to its user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Program(String),
    /// An interpreter that shows no script: a prompt, `python -c`, or a worker that has changed its title.
    Interpreter(String),
    Wrapper,
    Bystander,
}

impl Role {
    /// `command_line` is called only if the executable's name is not enough.
    pub fn of(executable: &str, command_line: impl FnOnce() -> Option<String>) -> Self {
        let file = base_name(executable.trim_end_matches(" (deleted)"));
        let language = without_version(file);
        let suffix = SCRIPT_SUFFIXES.iter().find(|(known, _)| *known == language);
        if !is_python(file) && suffix.is_none() && !MULTI_CALL.contains(&file) {
            return Self::named(file);
        }
        let line = command_line().unwrap_or_default();
        let mut words = line.split_terminator('\0');
        let called_as = base_name(words.next().unwrap_or_default());
        let script = match suffix {
            Some((_, suffix)) => other_script(words).filter(|word| word.ends_with(suffix)),
            None if is_python(file) => python_script(words).filter(|_| is_python(called_as)),
            None => Some(called_as),
        };
        match script.map(base_name).filter(|name| !name.is_empty()) {
            Some(name) => Self::named(name),
            None => Self::Interpreter(language.into()),
        }
    }

    fn named(name: &str) -> Self {
        let is_among = |list: &str| list.split(' ').any(|known| known == name);
        match bounded_name(name).filter(|_| !is_among(BYSTANDERS)) {
            _ if is_among(WRAPPERS) => Self::Wrapper,
            Some(name) => Self::Program(name),
            None => Self::Bystander,
        }
    }

    pub fn into_name(self) -> Option<String> {
        match self {
            Self::Program(name) | Self::Interpreter(name) => Some(name),
            Self::Wrapper | Self::Bystander => None,
        }
    }
}

/// A user's name for a step or a program, as it is stored. None if it is empty.
pub fn bounded_name(name: &str) -> Option<String> {
    let name = text::printable(name);
    let name = &name[..name.floor_char_boundary(Step::MAX_NAME_BYTES)];
    (!name.is_empty()).then(|| name.to_owned())
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The first word that is no option. None if an option before it could take it as its value, as
/// `-e` takes code. R passes its script on as `--file=fit.R`.
fn other_script<'a>(words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut may_be_value = false;
    for word in words.take_while(|&word| word != "--args") {
        let is_count = word == "auto" || word.parse::<u32>().is_ok();
        match word.strip_prefix("--file=") {
            Some(script) => return Some(script),
            None if word == "-" || word.starts_with("-e") || word.starts_with("--eval") => {
                return None;
            }
            None if word.starts_with('-') => may_be_value = word != "-jar" && !word.contains('='),
            None if may_be_value && is_count => may_be_value = false,
            None => return Some(word).filter(|_| !may_be_value),
        }
    }
    None
}

fn without_version(file: &str) -> &str {
    file.split(|c: char| c.is_ascii_digit()).next().unwrap_or(file)
}

fn is_python(file: &str) -> bool {
    matches!(without_version(file), "python" | "pypy" | "platform-python") && !file.contains(' ')
}

/// The script, or the module after `-m`.
fn python_script<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    while let Some(word) = words.next() {
        let letters = match word.strip_prefix('-') {
            None => return Some(word),
            Some("") => return None,
            Some("-") => return words.next().filter(|&word| word != "-"),
            Some("-check-hash-based-pycs") => "X",
            Some(long) if long.starts_with('-') => continue,
            Some(letters) => letters,
        };
        // These take a value, which is the rest of the word, or else the next word.
        let Some(at) = letters.find(['c', 'm', 'W', 'X']) else { continue };
        let value =
            Some(&letters[at + 1..]).filter(|rest| !rest.is_empty()).or_else(|| words.next());
        match &letters[at..=at] {
            "c" => return None,
            "m" => return value,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn role(executable: &str, line: &str) -> Role {
        Role::of(executable, || Some(line.replace('|', "\0")))
    }

    #[test]
    fn a_program_has_the_name_that_its_user_typed() {
        for (executable, line, name) in [
            ("/opt/gromacs/bin/gmx (deleted)", "", "gmx"),
            ("/usr/bin/python3.12", "python|-u|/home/a/train.py|--key|secret", "train.py"),
            ("/usr/bin/python3.12", "/venv/bin/python3|/venv/bin/vllm|serve|secret", "vllm"),
            ("/usr/bin/python3", "python3|-W|ignore|-Xutf8|-um|src.train|secret", "src.train"),
            ("/usr/bin/python3", "python3|--check-hash-based-pycs|never|--|a.py", "a.py"),
            ("/usr/lib/R/bin/exec/R", "R|--no-echo|--file=fit.R|--args|secret", "fit.R"),
            ("/opt/julia/bin/julia", "julia|-t|4|--project=secret|src/run.jl", "run.jl"),
            ("/usr/bin/java", "java|-Xmx4g|-jar|sim.jar|secret.jar", "sim.jar"),
            ("/bin/busybox", "sleep|5", "sleep"),
            ("/tmp/a\x1b[2Jb", "", "a?[2Jb"),
        ] {
            assert_eq!(role(executable, line), Role::Program(name.into()), "{line}");
        }
    }

    #[test]
    fn no_argument_or_title_is_taken_for_a_name() {
        for line in [
            "python|-c|import secret|secret.py",
            "python|-ucimport secret",
            "python|-|secret",
            "VLLM::Worker_TP0|secret",
            "python3 secret|secret",
            "",
        ] {
            assert_eq!(role("/usr/bin/python3.9", line), Role::Interpreter("python".into()));
        }
        for (language, line) in [
            ("perl", "perl|tool|--token=secret.pl"),
            ("node", "node|app.mjs|--dataset|/data/secret.js"),
            ("node", "node|--eval=run()|https://host/x?token=secret.js"),
            ("ruby", "ruby|-e|sleep 4 # key=secret.rb"),
            ("java", "java|-cp|secret.jar|Main"),
            ("R", "R|--no-echo|--args|--file=secret.R"),
        ] {
            assert_eq!(role(language, line), Role::Interpreter(language.into()), "{line}");
        }
        assert_eq!(Role::of("/bin/julia", || None), Role::Interpreter("julia".into()));
    }

    #[test]
    fn shells_and_launchers_are_no_programs() {
        assert_eq!(Role::of("/usr/bin/bash", || unreachable!()), Role::Wrapper);
        assert_eq!(role("/conda/bin/python3", "python|/conda/bin/conda|run"), Role::Wrapper);
        assert_eq!(role("/usr/bin/srun", ""), Role::Bystander);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn any_command_line_gives_a_short_name_without_a_path(
            start in "(python\0(-[a-zA-Z-]{0,3}\0?){0,3})?",
            bytes in prop::collection::vec(any::<u8>(), 0..200),
            executable in "/bin/(python3|R|busybox|\\PC{0,90})",
        ) {
            let line = start + &String::from_utf8_lossy(&bytes);
            if let Some(name) = Role::of(&executable, || Some(line)).into_name() {
                prop_assert!((1..=Step::MAX_NAME_BYTES).contains(&name.len()));
                prop_assert!(!name.contains('/') && !name.contains(text::is_harmful));
            }
        }
    }
}
