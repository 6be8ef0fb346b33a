//! Which of a job's output files is a log, to which gpuacct may add a line. Any other may hold data.

use std::path::Path;

/// Whether the file that has a job's stderr is a log. `is_separate` says that stdout goes elsewhere.
pub fn is_log(path: &Path, is_separate: bool) -> bool {
    is_separate
        || path.extension().is_some_and(|end| ["out", "log", "err"].iter().any(|log| end == *log))
}

/// The same for a batch job's `--output` and `--error`, which may have patterns such as `%j`.
pub fn is_stderr_a_log(output: Option<&str>, error: Option<&str>) -> bool {
    let output = output.unwrap_or("slurm-%j.out");
    let error = error.unwrap_or(output);
    // A name such as /dev/stdout leads to some other file.
    let is_alias = |name: &str| name.starts_with("/dev/") || name.starts_with("/proc/");
    let is_separate = output == "/dev/null" || !is_alias(output) && surely_differ(output, error);
    !is_alias(error) && is_log(Path::new(error), is_separate)
}

/// Whether two names differ, whatever their patterns stand for. Their directories are not compared,
/// since one directory can have many names.
fn surely_differ(a: &str, b: &str) -> bool {
    let ((a_start, a_end), (b_start, b_end)) = (literal_ends(a), literal_ends(b));
    a_start.chars().zip(b_start.chars()).any(|(a, b)| a != b)
        || a_end.chars().rev().zip(b_end.chars().rev()).any(|(a, b)| a != b)
}

/// What a file's name has before its first pattern, and after its last.
fn literal_ends(path: &str) -> (&str, &str) {
    let name = path.rsplit('/').next().unwrap_or(path);
    let Some(((start, _), (_, last))) = name.split_once('%').zip(name.rsplit_once('%')) else {
        return (name, name);
    };
    (start, last.trim_start_matches(|c: char| c.is_ascii_digit()).get(1..).unwrap_or(""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stderr_is_a_log_by_its_name_or_if_it_is_surely_not_stdout() {
        let logs = [
            (None, None),
            (Some("run-%j.log"), None),
            (Some("data.gz"), Some("errors")),
            (Some("%x.o%j"), Some("messages-%j.txt.err")),
            (Some("out-%j"), Some("err-%j")),
            (Some("%j.gz"), Some("%j.txt")),
            (Some("/dev/null"), Some("errors")),
        ];
        for (output, error) in logs {
            assert!(is_stderr_a_log(output, error), "{output:?} {error:?}");
        }
        let others = [
            (Some("data.gz"), None),
            (Some("a.out.gz"), None),
            (Some("data.gz"), Some("/work/./data.gz")),
            (Some("data-%j.gz"), Some("data-%A.gz")),
            (Some("%3j.gz"), Some("007.gz")),
            (Some("data.gz"), Some("/dev/stdout")),
            (Some("/dev/stderr"), Some("data.gz")),
        ];
        for (output, error) in others {
            assert!(!is_stderr_a_log(output, error), "{output:?} {error:?}");
        }
    }
}
