//! Appends the summary to a batch job's output, where that can do no harm.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use gpuacct_slurm::job_log::is_log;

/// The plugin hands the job's stderr over as this process's standard input.
const OUTPUT_LINK: &str = "/proc/self/fd/0";

/// What decides whether a regular file gets the summary.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// The user gave `--gpuacct=summary`.
    pub user_asked: bool,
    /// `job_summary` under `[sampler]`.
    pub site_wants_it: bool,
    /// `summary_in_any_file` under `[sampler]`.
    pub any_file: bool,
    /// The job's stderr does not share a file with its stdout, which may be data.
    pub is_separate_stderr: bool,
}

impl Policy {
    fn allows(self, path: &Path) -> bool {
        self.user_asked
            || self.site_wants_it && (self.any_file || is_log(path, self.is_separate_stderr))
    }
}

/// The job's stderr file.
pub struct Output(File);

impl Output {
    /// None for a pipe or a device, where a write can block, and for a file that may hold data.
    pub fn open(policy: Policy) -> Option<Self> {
        let file = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
        let is_fit =
            file.metadata().ok()?.is_file() && policy.allows(&fs::read_link(OUTPUT_LINK).ok()?);
        is_fit.then_some(Self(file))
    }

    pub fn append(mut self, summary: &str) -> io::Result<()> {
        if summary.is_empty() {
            return Ok(());
        }
        let mut text = String::from(if self.is_at_line_start() { "" } else { "\n" });
        text.extend(summary.lines().map(|line| format!("gpuacct: {line}\n")));
        self.0.write_all(text.as_bytes())
    }

    /// False if it cannot be told, as on a network file system that does not let root read.
    fn is_at_line_start(&self) -> bool {
        let Ok(length) = self.0.metadata().map(|found| found.len()) else { return false };
        let mut last = [0];
        // The job's own descriptor is open for writing only.
        let mut read_last = || File::open(OUTPUT_LINK)?.read_exact_at(&mut last, length - 1);
        length == 0 || read_last().is_ok() && last == *b"\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_log_gets_the_summary_unless_somebody_asks() {
        let usual = Policy { site_wants_it: true, ..Policy::default() };
        let allowed = |policy: Policy| {
            ["slurm-1.out", "a.log", "b.err", "c.json", "d.out.gz", "out"]
                .map(|name| policy.allows(Path::new(name)))
        };
        assert_eq!(allowed(usual), [true, true, true, false, false, false]);
        assert_eq!(allowed(Policy { is_separate_stderr: true, ..usual }), [true; 6]);
        assert_eq!(allowed(Policy { any_file: true, ..usual }), [true; 6]);
        assert_eq!(allowed(Policy { user_asked: true, ..Policy::default() }), [true; 6]);
        assert_eq!(allowed(Policy { any_file: true, ..Policy::default() }), [false; 6]);
    }
}
