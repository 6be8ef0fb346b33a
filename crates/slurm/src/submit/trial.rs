//! Has sbatch read a job, and slurmctld judge it, without submitting it.

use std::path::Path;
use std::time::Duration;

use gpuacct_units::text;

use super::Options;
use crate::child::Error;
use crate::command::Command;

/// What `sbatch --test-only --verbose` has said.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trial {
    /// The options of each component, after the site's `cli_filter`.
    pub components: Vec<Options>,
    /// Where it would run now, and on how many CPUs. They are none for a heterogeneous job.
    pub partition: Option<String>,
    pub cpus: Option<u32>,
    /// Slurm's words, if it would not take the job.
    pub refusal: Option<String>,
}

impl Trial {
    /// `script` must be an absolute path, since sbatch looks for any other on the `PATH` too.
    pub fn run(script: &Path, command_line: &[String], timeout: Duration) -> Result<Self, Error> {
        let mut sbatch = Command::new("sbatch");
        if let Some(clusters) = std::env::var_os("SLURM_CLUSTERS") {
            sbatch.env("SLURM_CLUSTERS", clusters);
        }
        // First, so that no option of the user's can take it as its value.
        sbatch.args(["--test-only", "--verbose"]);
        // sbatch refuses to be both quiet and verbose.
        sbatch.args(command_line.iter().filter(|word| !["-Q", "--quiet"].contains(&word.as_str())));
        let output = sbatch.arg(script).within(timeout).run()?;
        Ok(Self::parse(&output.stderr, output.status.success()))
    }

    pub fn parse(log: &str, is_accepted: bool) -> Self {
        let mut trial = Self::default();
        let mut listed: Option<Options> = None;
        let mut complaints = Vec::new();
        for line in log.lines() {
            let message = line.strip_prefix("sbatch: ").unwrap_or(line);
            match (message, &mut listed) {
                ("defined options", None) => listed = Some(Options::new()),
                ("end of defined options", _) => trial.components.extend(listed.take()),
                (_, Some(options)) => options.extend(
                    message.split_once(": ").map(|(name, it)| (name.trim().into(), it.into())),
                ),
                _ if message.starts_with("Job ") && trial.components.len() == 1 => {
                    let after = |words| message.split_once(words)?.1.split(' ').next();
                    trial.cpus = after(" using ").and_then(|count| count.parse().ok());
                    trial.partition = after(" in partition ").map(Into::into);
                }
                _ => complaints.extend(complaint(message)),
            }
        }
        let last = || log.lines().last().unwrap_or("sbatch failed");
        let words = if complaints.is_empty() { last().into() } else { complaints.join(" ") };
        Self { refusal: (!is_accepted).then(|| text::fit(&words, 400)), ..trial }
    }
}

/// What a line says is wrong. getopt's own complaints have no prefix.
fn complaint(message: &str) -> Option<&str> {
    let starts = ["error: ", "fatal: ", "allocation failure: "];
    let of_getopt = ["unrecognized option", "invalid option", "option "];
    let own = starts.into_iter().find_map(|start| message.strip_prefix(start));
    own.or(of_getopt.iter().any(|start| message.starts_with(start)).then_some(message))
}
