//! Slurm's other name for a job, the SLUID, such as `sEKNKTV3WPV500` (25.11 and later).

use std::process::Command;
use std::time::Duration;

use gpuacct_slurm::job_id::JobId;

const SLURM_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads a job id as the user typed it. SLUIDs are not stored, so Slurm is asked for the number.
pub fn parse_job_id(text: &str) -> Result<JobId, String> {
    let job = text.split('.').next().unwrap_or_default();
    let is_sluid = job.len() == 14
        && job.starts_with('s')
        && job[1..].bytes().all(|b| b.is_ascii_digit() || b.is_ascii_uppercase());
    if !is_sluid {
        return text.parse();
    }
    let ask = |program, words: [&str; 3]| {
        let mut command = Command::new(program);
        command.args(words).args(["--jobs", job]);
        let output = gpuacct_child::run(&mut command, b"", SLURM_TIMEOUT).ok()?;
        JobId::exact(output.stdout.split_whitespace().next()?)
    };
    ask("squeue", ["--noheader", "--states=all", "--format=%i"])
        .or_else(|| ask("sacct", ["--noheader", "--parsable2", "--format=JobID"]))
        .ok_or_else(|| "neither squeue nor sacct knows this SLUID; give the job's number".into())
}
