//! Ends an `srun` or `salloc` that made an allocation with the job's summary.
//!
//! Both call the exit hook from `atexit`, after they have given the allocation back. This runs as
//! the user, so it may read the user's environment.

use std::ffi::OsString;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Instant, UNIX_EPOCH};
use std::{env, process};

use gpuacct_slurm::plugin_arguments::Arguments;

use crate::child::{Child, Stdin};
use crate::spank::{self, Spank, Submitter, Wish};
use crate::streams;

const PROGRAM: &str = "gpuacct";
const USUAL_DIRS: [&str; 2] = ["/usr/local/bin", "/usr/bin"];

static START: OnceLock<Start> = OnceLock::new();
/// The job of srun's first step. srun has this id only once it has an allocation.
static SRUN_JOB_ID: OnceLock<u32> = OnceLock::new();

/// How things stood when the command began.
struct Start {
    /// The command's forks run the exit hook too.
    pid: u32,
    time_s: u64,
    /// The job that the command was started in.
    outer_job_id: Option<u32>,
}

/// Notes the start of a user's command.
pub fn begin() {
    if spank::submitter().is_some() {
        let time_s = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let _ = START.set(Start { pid: process::id(), time_s, outer_job_id: job_id_variable() });
    }
}

/// Notes the job in which srun is about to launch a step.
pub fn launch(spank: &Spank) {
    let words: Vec<_> = env::args_os().collect();
    let own_words = &words[..words.len().saturating_sub(spank.command_length().unwrap_or(0))];
    if let Some(job_id) = spank.job_id().filter(|_| !names_a_job(own_words)) {
        let _ = SRUN_JOB_ID.set(job_id);
    }
}

/// Has `gpuacct` write the summary, if the user or the site wants one.
pub fn end(arguments: &Arguments) {
    let Some(start) = START.get().filter(|start| start.pid == process::id()) else { return };
    let Some(job_id) = own_job_id(start).filter(|_| spank::wish() != Some(Wish::Quiet)) else {
        return;
    };
    let deadline = Instant::now() + arguments.timeout;
    let mut words = vec![
        "session-summary".to_owned(),
        format!("--job={job_id}"),
        format!("--since-s={}", start.time_s),
        format!("--timeout-ms={}", arguments.patience().as_millis()),
    ];
    words.extend((spank::wish() == Some(Wish::Summary)).then(|| "--summary-wanted".into()));
    words.extend(streams::is_own_stderr_for_messages().then(|| "--separate-stderr".into()));
    words.extend(arguments.config.iter().map(|path| format!("--config={path}")));
    let variable = |(name, value): (OsString, OsString)| {
        Some(format!("{}={}", name.to_str()?, value.to_str()?))
    };
    let environment: Vec<String> = env::vars_os().filter_map(variable).collect();
    let Some(program) = program(&arguments.sampler) else {
        return spank::log_verbose("there is no summary, because gpuacct is not installed here");
    };
    let child = Child::spawn(&program, &words, &environment, Stdin::OurStderr);
    match child.and_then(|child| child.finish(deadline)) {
        Ok(output) => output.lines().for_each(spank::log_verbose),
        Err(error) => spank::log_verbose(&format!("there is no summary: {error}")),
    }
}

/// The job whose allocation this command made, if it made one.
fn own_job_id(start: &Start) -> Option<u32> {
    match spank::submitter()? {
        Submitter::Srun => SRUN_JOB_ID.get().copied().filter(|_| start.outer_job_id.is_none()),
        // Slurm gives no job id in this context. But salloc sets the variable in its own environment,
        // for the user's shell. With --no-shell, whose job goes on, it exits before that.
        Submitter::Allocator => {
            job_id_variable().filter(|&job_id| Some(job_id) != start.outer_job_id && is_salloc())
        }
    }
}

fn job_id_variable() -> Option<u32> {
    ["SLURM_JOB_ID", "SLURM_JOBID"].into_iter().find_map(|name| env::var(name).ok()?.parse().ok())
}

/// sbatch, scrontab and scrun are allocators too.
fn is_salloc() -> bool {
    let path = env::current_exe().unwrap_or_default();
    path.file_name().is_some_and(|name| name.to_string_lossy().contains("salloc"))
}

/// Whether srun's own words have `--jobid`, which can be shortened to `--jobi`.
fn names_a_job(words: &[OsString]) -> bool {
    words.iter().any(|word| word.as_encoded_bytes().starts_with(b"--jobi"))
}

/// `gpuacct`, from beside the sampler or else from the usual places.
fn program(sampler: &str) -> Option<String> {
    let dirs = Path::new(sampler).parent().into_iter().chain(USUAL_DIRS.map(Path::new));
    let path = dirs.map(|dir| dir.join(PROGRAM)).find(|path| path.exists())?;
    path.into_os_string().into_string().ok()
}
