//! What each hook tells the sampler.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;
use std::{env, io};

use gpuacct_slurm::gpu_power::FOR_OWNER;
use gpuacct_slurm::plugin_arguments::{Arguments, USAGE};

use crate::child::{Child, Stdin};
use crate::spank::{self, Spank, Step, Wish};
use crate::{power, session, step, streams};

/// Set by slurmd in this process's own environment. Nothing that is charged rests on the job's.
const TRUSTED_VARIABLES: [&str; 16] = [
    "SLURM_CONF",
    "SLURMD_NODENAME",
    "SLURM_CLUSTER_NAME",
    "SLURM_JOB_UID",
    "SLURM_JOB_USER",
    "SLURM_JOB_ACCOUNT",
    "SLURM_JOB_PARTITION",
    "SLURM_JOB_QOS",
    "SLURM_JOB_RESTART_COUNT",
    "SLURM_JOB_START_TIME",
    "SLURM_JOB_EXIT_CODE2",
    "SLURM_JOB_NODELIST",
    "SLURM_NODELIST",
    "SLURM_JOB_GPUS",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
];

/// Tells the sampler that its standard input is the job's stderr, for the summary.
const OFFERS_OUTPUT: &str = "--output-on-stdin";

/// The children that a job's start does not wait for.
static UNAWAITED: Mutex<Vec<Child>> = Mutex::new(Vec::new());
/// The child that tells of this step's start, and its deadline.
static STEP_START: Mutex<Option<(io::Result<Child>, Instant)>> = Mutex::new(None);
static TASKS_ENDED: AtomicU32 = AtomicU32::new(0);

pub fn prolog(spank: &Spank, words: &[String]) {
    if env::var_os("SLURM_JOB_GPUS").is_some() {
        let arguments = Arguments::parse(words);
        for word in &arguments.ignored {
            spank::log_error(&format!(
                "ignoring `{word}` in plugstack.conf; the arguments are {USAGE}"
            ));
        }
        let power = power::flag_in_prolog(spank);
        let event = Vec::from_iter(["prolog"].into_iter().chain(power.as_deref()));
        tell(spank, &arguments, &event, spank::log_error);
    }
}

pub fn epilog(spank: &Spank, words: &[String]) {
    if env::var_os("SLURM_JOB_GPUS").is_some() {
        tell(spank, &Arguments::parse(words), &["epilog"], spank::log_error);
    }
}

pub fn init(spank: &Spank, _: &[String]) {
    spank.register_options();
    power::forget_outer_job();
    session::begin();
}

/// A step starts here, before slurmstepd joins the job's cgroups, so a sampler that this starts
/// sees every GPU and outlives the job.
pub fn init_post_opt(spank: &Spank, words: &[String]) {
    let Some(step) = spank.step() else { return };
    let arguments = Arguments::parse(words);
    if step == Step::Extern {
        // Under RunInJob this is the only sign of a job, and nothing here tells whether it has GPUs.
        let position = format!("--node-position={}", spank.node_position().unwrap_or(0));
        announce(spank, &arguments, &["extern-start", &position]);
    } else if may_have_gpus(spank) {
        if step == Step::Batch {
            streams::prepare();
        }
        let event = if step == Step::Batch { "batch-start" } else { "step-start" };
        // It runs while slurmstepd sets the step up.
        let power = power::flag_in_step(spank);
        let child =
            start(spank, &arguments, &Vec::from_iter([event].into_iter().chain(power.as_deref())));
        if let Ok(mut slot) = STEP_START.lock() {
            *slot = Some((child, Instant::now() + arguments.timeout));
        }
    }
}

/// Runs in srun, once it has an allocation.
pub fn local_user_init(spank: &Spank, _: &[String]) {
    session::launch(spank);
}

/// Runs in the task, as the user, just before the job's own program.
pub fn task_init(_: &Spank, _: &[String]) {
    streams::compare();
}

/// No task runs before this returns, so here the step waits for its first reading.
///
/// slurmstepd is now in the job's device cgroup, so a child can ask the kernel which GPUs the job
/// holds. Other steps than the extern and the batch step may have only some of them.
pub fn task_post_fork(spank: &Spank, words: &[String]) {
    let arguments = Arguments::parse(words);
    if let Some((child, deadline)) = STEP_START.lock().ok().and_then(|mut slot| slot.take()) {
        let outcome = child.and_then(|child| child.finish(deadline));
        log_outcome(spank, &arguments, outcome, spank::log_verbose);
    }
    let step = spank.step();
    // Under RunInJob the site's Prolog comes next, so the sampler may have to let go of the cards.
    if step == Some(Step::Extern)
        && let Ok(mut children) = UNAWAITED.lock()
        && let Some(extern_start) = children.first_mut()
    {
        extern_start.await_leave(Instant::now() + arguments.timeout);
    }
    if step == Some(Step::Extern) || step == Some(Step::Batch) && may_have_gpus(spank) {
        announce(spank, &arguments, &["devices"]);
    }
}

/// The last moment at which the step's cgroups exist and its output is open.
pub fn task_exit(spank: &Spank, words: &[String]) {
    let ended = TASKS_ENDED.fetch_add(1, Ordering::Relaxed) + 1;
    if spank.local_task_count() != Some(ended) || !may_have_gpus(spank) {
        return;
    }
    let mut event = vec!["step-end"];
    if spank.step() == Some(Step::Batch) && spank::wish() != Some(Wish::Quiet) {
        event.push(OFFERS_OUTPUT);
        event.extend((spank::wish() == Some(Wish::Summary)).then_some("--summary-wanted"));
        event.extend(streams::is_stderr_separate().then_some("--separate-stderr"));
    }
    // An error would land in the job's output.
    tell(spank, &Arguments::parse(words), &event, spank::log_verbose);
}

pub fn exit(spank: &Spank, words: &[String]) {
    if spank::submitter().is_some() {
        return session::end(&Arguments::parse(words));
    }
    if spank.step() != Some(Step::Extern) {
        return;
    }
    let arguments = Arguments::parse(words);
    let deadline = Instant::now() + arguments.timeout;
    for child in UNAWAITED.lock().map(|mut children| children.split_off(0)).unwrap_or_default() {
        let _ = child.finish(deadline);
    }
    tell(spank, &arguments, &["extern-end"], spank::log_error);
}

/// Slurm sets one of these for a step with GPUs. Forging one only makes the sampler look.
fn may_have_gpus(spank: &Spank) -> bool {
    [c"SLURM_JOB_GPUS", c"SLURM_STEP_GPUS", c"SLURM_SHARDS_ON_NODE", c"CUDA_VISIBLE_DEVICES"]
        .into_iter()
        .any(|name| spank.job_has_variable(name))
}

fn start(spank: &Spank, arguments: &Arguments, event: &[&str]) -> io::Result<Child> {
    let job_id = spank.job_id().ok_or_else(|| io::Error::other("Slurm gave no job id"))?;
    let patience = arguments.patience();
    let mut words = vec!["hook".to_owned()];
    words.extend(event.iter().map(|word| word.to_string()));
    words.extend([format!("--job={job_id}"), format!("--timeout-ms={}", patience.as_millis())]);
    words.extend(arguments.config.iter().map(|path| format!("--config={path}")));
    let variable = |name| Some(format!("{name}={}", env::var(name).ok()?));
    let mut environment: Vec<String> = TRUSTED_VARIABLES.into_iter().filter_map(variable).collect();
    environment.extend(step::variables(spank));
    let stdin = if event.contains(&OFFERS_OUTPUT) { Stdin::OurStderr } else { Stdin::Null };
    Child::spawn(&arguments.sampler, &words, &environment, stdin)
}

/// Tells the sampler, and does not wait.
fn announce(spank: &Spank, arguments: &Arguments, event: &[&str]) {
    if let Ok(mut children) = UNAWAITED.lock() {
        children.extend(start(spank, arguments, event));
    }
}

/// Tells the sampler, and logs what it prints.
fn tell(spank: &Spank, arguments: &Arguments, event: &[&str], log: fn(&str)) {
    let deadline = Instant::now() + arguments.timeout;
    let outcome = start(spank, arguments, event).and_then(|child| child.finish(deadline));
    log_outcome(spank, arguments, outcome, log);
}

fn log_outcome(spank: &Spank, arguments: &Arguments, outcome: io::Result<String>, log: fn(&str)) {
    match outcome {
        // In a step, an error goes to the job's output.
        Ok(output) => output.lines().for_each(|line| match line.strip_prefix(FOR_OWNER) {
            Some(line) => spank::log_error(line),
            None => log(line),
        }),
        Err(error) => log(&format!(
            "job {} may go unmeasured: the sampler {} failed: {error}; check sampler= in plugstack.conf",
            spank.job_id().unwrap_or(0),
            arguments.sampler
        )),
    }
}
