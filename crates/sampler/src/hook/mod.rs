//! The short-lived process that the plugin runs. It turns Slurm's environment into an event, hands
//! that to the daemon, and starts the daemon if it is missing.
//!
//! What it prints goes to slurmd's log.

mod output;
mod power;
mod step;

use std::env;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gpuacct_record::Stay;
use rustix::io::Errno;

use crate::clock::{self, Moment};
use crate::event::{Event, Kind, Reply};
use crate::host::{self, Process};
use crate::launch::Launch;
use crate::slurm::Slurm;
use crate::state_dir::{Draft, INBOX, LOG, SOCKET, StateDir};
use crate::{checkup_lock, reporter, site_settings, status, trust};
use gpuacct_slurm::gres::Claim;
use gpuacct_slurm::plugin_arguments::{ASKS_FOR_MORE_TIME, MORE_TIME};
use gpuacct_slurm::squeue;
use output::{Output, Policy};

/// No job waits for the `devices` hook, so it can wait for a slow `slurmd -G`.
const DEVICES_TIMEOUT_MS: u32 = 60_000;
const ASK_AGAIN_MS: i64 = 1_000;
/// A process that ends closes its lock or its socket a moment before or after the driver's files.
const EXIT_TIME: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Options {
    hook: Hook,
    #[arg(long)]
    job: u32,
    #[arg(long, default_value_t = 1750)]
    timeout_ms: u32,
    /// This node's position among the job's nodes
    #[arg(long)]
    node_position: Option<u32>,
    /// Standard input is the job's stderr, to which the summary may be written
    #[arg(long)]
    output_on_stdin: bool,
    /// The user gave --gpuacct=summary
    #[arg(long)]
    summary_wanted: bool,
    /// The job's stderr is a file of its own
    #[arg(long)]
    separate_stderr: bool,
    /// The value of --gpu-power, as the user gave it
    #[arg(long, allow_hyphen_values = true)]
    gpu_power: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Hook {
    Prolog,
    ExternStart,
    BatchStart,
    StepStart,
    Devices,
    StepEnd,
    ExternEnd,
    Epilog,
}

pub fn run(options: &Options, config_path: Option<&Path>) -> Result<()> {
    let Some(mut event) = event(options, config_path) else { return Ok(()) };
    if options.hook == Hook::ExternStart && !event.precedes_script {
        let_job_go_on()?;
    }
    let job_id = options.job;
    let context = || format!("job {job_id} may go unmeasured");
    let (config, skipped) = trust::load_config(config_path).with_context(context)?;
    if options.hook == Hook::Prolog {
        for problem in &skipped {
            println!("measuring all the same: {problem}");
        }
    }
    let state =
        StateDir::open(&config.sampler.state_dir(&event.stay.node)).with_context(context)?;

    if options.hook == Hook::Devices {
        // Without it, the daemon asks Slurm.
        let _ = tell_device_access(event, &state);
        return Ok(());
    }
    // Before the site's Prolog, the daemon may have to let go of the cards. Otherwise it can get
    // ready while slurmd launches the first step, which waits for it.
    if options.hook == Hook::Prolog && !event.precedes_script && post(&event, &state).is_ok() {
        return Ok(());
    }
    let policy = Policy {
        user_asked: options.summary_wanted,
        site_wants_it: config.sampler.job_summary,
        any_file: config.sampler.summary_in_any_file,
        is_separate_stderr: options.separate_stderr,
    };
    let output = options.output_on_stdin.then(|| Output::open(policy)).flatten();
    if let Kind::StepEnd { wants_summary, .. } = &mut event.kind {
        *wants_summary = output.is_some();
    }

    // A daemon started from inside a step would be in the job's cgroups.
    let is_vital =
        !matches!(event.kind, Kind::StepEnd { .. } | Kind::StepStart { may_be_new: false, .. });
    let reply = match hand_over(&event, &state, is_vital) {
        Ok(reply) => reply,
        Err(_) if !is_vital => return Ok(()),
        Err(error) => {
            power::tell_of_silence(&event, &state);
            inbox_draft(&event, &state).and_then(Draft::commit).with_context(context)?;
            let log = state.shown(LOG);
            bail!(
                "job {job_id} waits in the inbox for the sampler ({error}); see {}",
                log.display()
            );
        }
    };
    for line in &reply.notices {
        println!("{line}");
    }
    power::follow(&event, &state, &reply);
    if event.precedes_script {
        await_free_cards(&event, &state, reply.is_letting_go, config.sampler.release_for_scripts);
    }
    let Some((output, part)) = output.zip(reply.own_part) else { return Ok(()) };
    let patience = clock::time_until(event.deadline_ms);
    let settings = site_settings::file(&state, &config);
    let words = Vec::from_iter(
        ["job-summary".as_ref()].into_iter().chain(settings.iter().map(|it| it.as_os_str())),
    );
    let summary =
        reporter::run(&words, config_path, &event.slurm, &serde_json::to_vec(&part)?, patience);
    summary.and_then(|text| Ok(output.append(&text)?)).context("cannot write the summary")
}

/// Holds the site's script back until neither the daemon nor `doctor` holds NVML. That may take
/// longer than a hook has, but a late job is better than a failed script and a drained node.
fn await_free_cards(event: &Event, state: &StateDir, is_letting_go: bool, stops_doctor: bool) {
    let deadline = Instant::now() + MORE_TIME - Duration::from_millis(2 * ASK_AGAIN_MS as u64);
    if is_letting_go {
        ask_for_time();
        let is_still_held = || {
            let again = Event { deadline_ms: Moment::now().boot() + ASK_AGAIN_MS, ..event.clone() };
            // There is no answer while a new daemon takes over from one that hangs.
            hand_over(&again, state, true).map_or(true, |reply| reply.is_letting_go)
        };
        while Instant::now() < deadline && is_still_held() {
            std::thread::sleep(checkup_lock::LOOK_EVERY);
        }
    }
    let had_doctor = stops_doctor && checkup_lock::ask_to_leave(state, deadline, ask_for_time);
    if is_letting_go || had_doctor {
        std::thread::sleep(EXIT_TIME);
    }
}

/// Has the plugin wait [`MORE_TIME`] longer.
fn ask_for_time() {
    let _ = io::stdout().write_all(&[ASKS_FOR_MORE_TIME]).and(io::stdout().flush());
}

/// The extern step waits until this process has closed its output.
fn let_job_go_on() -> io::Result<()> {
    let null = std::fs::File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(rustix::stdio::dup2_stderr(&null)?)
}

fn inbox_draft(event: &Event, state: &StateDir) -> io::Result<Draft> {
    let name = format!("{INBOX}/{}-{}", event.at.wall_ms, event.stay.job_id);
    state.draft(&name, &serde_json::to_vec(event)?)
}

/// Leaves the event in the inbox and wakes the daemon, which reads the inbox before any later event.
/// It fails if there is no daemon.
fn post(event: &Event, state: &StateDir) -> io::Result<()> {
    inbox_draft(event, state)?.publish()?;
    UnixStream::connect(state.path(SOCKET)).map(drop)
}

/// Asks the kernel which of the node's GPUs this process, and so the job, may use. That opens none.
fn tell_device_access(event: Event, state: &StateDir) -> io::Result<()> {
    let check = |file: String| match rustix::fs::access(&file, rustix::fs::Access::READ_OK) {
        Ok(()) => Ok((file, true)),
        // The device cgroup's answer. A file that is missing says nothing of who holds the GPU.
        Err(Errno::PERM) => Ok((file, false)),
        Err(error) => Err(error),
    };
    let files = exchange(&event, state)?.device_files;
    let allowed: Vec<_> = files.into_iter().map(check).collect::<Result<_, _>>()?;
    // Without ConstrainDevices every file is allowed, so only a refusal is worth telling of.
    if allowed.iter().any(|(_, is_allowed)| !is_allowed) {
        exchange(&Event { kind: Kind::DeviceAccess { allowed }, ..event }, state)?;
    }
    Ok(())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn parsed<T: std::str::FromStr>(name: &str) -> Option<T> {
    variable(name)?.parse().ok()
}

/// None if this hook has nothing to tell.
fn event(options: &Options, config: Option<&Path>) -> Option<Event> {
    let at = Moment::now();
    let step = Process::parent_of_this();
    let slurm = Slurm::around(step);
    let start = |is_anchor, may_be_new| Kind::StepStart { step, is_anchor, may_be_new };
    let kind = match options.hook {
        Hook::Prolog => {
            let visible = variable("CUDA_VISIBLE_DEVICES").unwrap_or_default();
            Kind::Prolog { claims: Claim::from_prolog(&variable("SLURM_JOB_GPUS")?, &visible) }
        }
        Hook::ExternStart => start(true, slurm.may_skip_prologs()),
        Hook::BatchStart => start(true, true),
        Hook::StepStart => start(false, false),
        Hook::Devices => Kind::DeviceFiles,
        Hook::StepEnd => Kind::StepEnd { step, wants_summary: false },
        Hook::ExternEnd => slurm.may_skip_prologs().then_some(Kind::ExternEnd)?,
        Hook::Epilog => Kind::Epilog { exit_code: parsed("SLURM_JOB_EXIT_CODE2") },
    };
    let stay = Stay {
        cluster: variable("SLURM_CLUSTER_NAME").unwrap_or_default(),
        job_id: options.job,
        node: variable("SLURMD_NODENAME").unwrap_or_else(host::short_name),
        seen_ms: at.wall_ms,
        restart_count: parsed("SLURM_JOB_RESTART_COUNT"),
        slurm_start_s: parsed("SLURM_JOB_START_TIME").filter(|&start_s| start_s > 0),
        uid: parsed("SLURM_JOB_UID"),
        user: squeue::real_name(variable("SLURM_JOB_USER"), parsed("SLURM_JOB_UID")),
        account: variable("SLURM_JOB_ACCOUNT"),
        partition: variable("SLURM_JOB_PARTITION"),
        node_list: variable("SLURM_JOB_NODELIST").or_else(|| variable("SLURM_NODELIST")),
    };
    let precedes_script = match (options.hook, &kind) {
        // Under RunInJob, the extern step runs the Prolog and the Epilog.
        (Hook::Prolog, _) | (Hook::ExternStart, Kind::StepStart { may_be_new: true, .. }) => {
            slurm.may_run_prolog()
        }
        (Hook::Epilog | Hook::ExternEnd, _) => slurm.may_run_epilog(),
        _ => false,
    };
    let timeout_ms =
        if options.hook == Hook::Devices { DEVICES_TIMEOUT_MS } else { options.timeout_ms };
    Some(Event {
        at,
        boot_id: host::boot_id(),
        deadline_ms: at.boot() + i64::from(timeout_ms),
        config: config.map(Path::to_owned),
        slurm,
        stay,
        kind,
        launch: step::launch(),
        pid_namespace: host::pid_namespace(),
        node_position: options.node_position,
        precedes_script,
        power: power::ask(options),
    })
}

/// Tries again if the daemon dies in the middle.
fn hand_over(event: &Event, state: &StateDir, may_start: bool) -> io::Result<Reply> {
    const MAX_STARTS: u32 = 5;
    let (mut started, mut starts, mut is_by_systemd): (Option<Child>, _, _) = (None, 0, false);
    loop {
        let error = match exchange(event, state) {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        if !may_start || Moment::now().boot() >= event.deadline_ms {
            return Err(error);
        }
        let status = started.as_mut().and_then(|child| child.try_wait().ok().flatten());
        // A request that systemd has taken needs only time.
        let is_starting =
            started.is_some() && status.is_none_or(|status| is_by_systemd && status.success());
        if !is_starting && starts < MAX_STARTS {
            if is_in_jobs_namespace(event) {
                return Err(io::Error::other("it cannot be started from the job's PID namespace"));
            }
            let launch = Launch {
                node: &event.stay.node,
                config: event.config.as_deref(),
                slurm: &event.slurm,
            };
            let asked = if starts < 2 { launch.by_systemd(starts == 1) } else { None };
            is_by_systemd = asked.is_some();
            started = Some(asked.map_or_else(|| launch.detached(), Ok)?);
            starts += 1;
        }
        std::thread::sleep(Duration::from_millis(starts.pow(2).into()));
    }
}

/// A daemon that was started there would end with the job. No slurmd is visible from inside.
fn is_in_jobs_namespace(event: &Event) -> bool {
    matches!(event.kind, Kind::StepStart { .. }) && Process::slurmds().is_empty()
}

fn exchange(event: &Event, state: &StateDir) -> io::Result<Reply> {
    status::exchange(event, state, clock::time_until(event.deadline_ms))
}
