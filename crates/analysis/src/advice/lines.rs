//! The `#SBATCH` lines that fit a request to what its runs need.

use gpuacct_slurm::submit::ceiling::Ceiling;
use gpuacct_slurm::submit::request::{Memory, Per, Request, Wanted};
use gpuacct_units::text;
use gpuacct_units::usage::percent;
use serde::{Deserialize, Serialize};

use super::needs::{Needs, node_count};
use crate::findings::{Id, Rules};
use crate::run::RunSummary;

const GIB: u64 = 1 << 30;
/// The next run may meet a slow file system, however short it is.
const MIN_SPARE_S: u64 = 300;
/// A mean hides busy phases, and a sampled peak a short one.
const HOST_HEADROOM: u64 = 2;
/// Less than this to spare is not worth a line.
const MIN_SPARE_CPUS: u64 = 4;
const MIN_SPARE_BYTES: u64 = 4 * GIB;

/// How a request names its GPUs, so that a new line can name them in the same way.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuOption {
    /// All that comes before the count, as in `--gres=nvme:1,gpu:a100:`.
    pub start: String,
    pub is_per_node: bool,
}

/// What the next run asks for. What is none is unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Asked {
    pub time_limit_s: Option<u64>,
    /// The longest limit that Slurm allows it.
    pub allowed_s: Option<u64>,
    pub nodes: u64,
    pub tasks: u64,
    pub gpus: u64,
    pub gpu_type: Option<String>,
    /// None if fewer GPUs cannot be asked for by one line.
    pub gpu_option: Option<GpuOption>,
    pub is_exclusive: bool,
    /// These two are for one node.
    pub cpus: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub has_cpus_per_task: bool,
    /// Its CPUs, or its memory, may shrink with fewer GPUs or CPUs.
    pub cpus_follow_gpus: bool,
    pub memory_follows: bool,
}

impl Asked {
    /// A request, with a ceiling that it has on its fewest nodes.
    pub fn of_request(request: &Request, ceiling: &Ceiling) -> Self {
        let (gpus, others): (Vec<_>, Vec<_>) = request.gres.iter().partition(|it| it.is_gpu());
        let only = if let [only] = gpus[..] { Some(only) } else { None };
        let typed = |it: &Wanted| it.kind.as_ref().map_or(String::new(), |kind| format!("{kind}:"));
        let gpu_option = |it: &Wanted| {
            let kept = others.iter().filter(|other| other.option == "gres");
            let kept =
                String::from_iter(kept.map(|it| format!("{}:{}{},", it.name, typed(it), it.count)));
            let list = if it.option == "gres" { kept + "gpu:" } else { String::new() };
            GpuOption {
                start: format!("--{}={list}{}", it.option, typed(it)),
                is_per_node: it.per == Per::Node,
            }
        };
        // A job with a task for each GPU needs other changes too.
        let is_free = |it: &&Wanted| {
            it.name == "gpu"
                && matches!(it.per, Per::Job | Per::Node)
                && request.tasks_per_gpu.is_none()
        };
        let nodes = ceiling.nodes.max(1);
        let written_memory = match request.memory {
            Some(Memory::PerNode(bytes)) => Some(bytes).filter(|&bytes| bytes > 0),
            _ => None,
        };
        let written_cpus = request.cpus_per_task.map(|each| each.saturating_mul(ceiling.tasks));
        Self {
            time_limit_s: ceiling.time_limit_s,
            allowed_s: ceiling.allowed_s,
            nodes,
            tasks: ceiling.tasks,
            gpus: ceiling.gpus.iter().map(|it| it.amount.as_f64().ceil() as u64).sum(),
            gpu_type: only.and_then(|it| it.kind.clone()),
            gpu_option: only.filter(is_free).map(gpu_option),
            is_exclusive: ceiling.is_exclusive,
            cpus: ceiling.tres.cpus.map(u64::from).or(written_cpus).map(|all| all / nodes),
            memory_bytes: written_memory.or(ceiling.tres.host_memory_bytes.map(|all| all / nodes)),
            has_cpus_per_task: request.cpus_per_task.is_some(),
            cpus_follow_gpus: ceiling.cpus_follow_gpus,
            memory_follows: ceiling.memory_follows,
        }
    }

    /// What a run was given. How its script said that is unknown.
    pub fn of_run(run: &RunSummary) -> Self {
        let job = &run.job;
        let nodes = node_count(run).unwrap_or(1);
        let only = if let [only] = &job.gpus[..] { Some(only) } else { None };
        let typed = only
            .and_then(|it| it.gpu_type.as_ref())
            .map_or(String::new(), |kind| format!("{kind}:"));
        let gpu_option = GpuOption { start: format!("--gres=gpu:{typed}"), is_per_node: true };
        Self {
            time_limit_s: job.time_limit_s,
            nodes,
            tasks: nodes,
            gpus: job.gpus.iter().map(|it| it.amount.as_f64().ceil() as u64).sum(),
            gpu_option: only.map(|_| gpu_option),
            cpus: job.cpus.map(|all| u64::from(all) / nodes),
            memory_bytes: job.host_memory_bytes.map(|all| all / nodes),
            cpus_follow_gpus: true,
            memory_follows: true,
            // Its runs are alike, whichever types Slurm gave them.
            gpu_type: None,
            ..Self::default()
        }
    }
}

/// One thing to change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The evidence, and what to do.
    pub reason: String,
    /// The option that does it, as in `--time=01:30:00`.
    pub option: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Advice {
    /// The completed runs that it rests on.
    pub completed: u64,
    pub changes: Vec<Change>,
}

impl Advice {
    fn say(&mut self, reason: String, option: Option<String>) {
        self.changes.push(Change { reason, option });
    }
}

pub fn advise(asked: &Asked, needs: &Needs, rules: &Rules) -> Advice {
    let mut advice = Advice { completed: needs.completed, changes: vec![] };
    if needs.completed == 0 {
        return advice;
    }
    let is_on = |id| !rules.disabled.contains(&id);
    let used_gpus = needs.working_gpus.get().or(needs.held_gpus.get());
    let is_other_type =
        |own: &String| needs.gpu_types.iter().any(|it| !it.eq_ignore_ascii_case(own));
    if used_gpus > Some(asked.gpus)
        || needs.nodes.get() > Some(asked.nodes)
            && asked.gpu_option.as_ref().is_none_or(|it| it.is_per_node)
        || asked.gpu_type.as_ref().is_some_and(is_other_type)
    {
        let reason = "Some of those runs used more GPUs or nodes, or another type of GPU, so they do not show what this job needs.";
        advice.say(reason.into(), None);
        return advice;
    }
    let gpus =
        if is_on(Id::UnusedGpus) { fewer_gpus(asked, needs, &mut advice) } else { asked.gpus };
    time(asked, needs, is_on(Id::TimeLimit).then_some(rules.time_limit_percent.0), &mut advice);
    // What one node needs depends on how many share the work.
    if !asked.is_exclusive && needs.nodes.get().is_some_and(|nodes| nodes <= asked.nodes) {
        let low_percent = |id| is_on(id).then_some(rules.low_host_percent.0);
        let cpus = cpus(asked, gpus, needs, low_percent(Id::TooManyCpus), &mut advice);
        let may_shrink = asked.memory_follows && (gpus < asked.gpus || cpus < asked.cpus);
        memory(asked, may_shrink, needs, low_percent(Id::TooMuchMemory), &mut advice);
    }
    advice
}

/// Whether `used` is under a threshold that is in force.
fn is_low(used: u64, asked: u64, threshold_percent: Option<f64>) -> bool {
    percent(used, asked).zip(threshold_percent).is_some_and(|(share, threshold)| share < threshold)
}

/// Returns how many GPUs the job then has.
fn fewer_gpus(asked: &Asked, needs: &Needs, advice: &mut Advice) -> u64 {
    let Some(used) = needs.working_gpus.get().filter(|&used| used < asked.gpus) else {
        return asked.gpus;
    };
    if used == 0 {
        let reason = "No GPU did any work. Check that the program finds a device, or ask for none.";
        advice.say(reason.into(), None);
        return asked.gpus;
    }
    // A job that now asks for more GPUs than its runs had has been changed to use them.
    if needs.held_gpus.get().is_none_or(|held| held <= used) {
        return asked.gpus;
    }
    let evidence = format!("At most {used} of the {} GPUs did any work.", asked.gpus);
    let fewer = |option: &GpuOption| {
        let (count, all) = match option.is_per_node {
            true => needs.working_gpus_on_node.get().map(|each| (each, each * asked.nodes))?,
            false => (used.max(asked.nodes), used.max(asked.nodes)),
        };
        (all < asked.gpus).then(|| (format!("{}{count}", option.start), all))
    };
    // With fewer GPUs a job may get fewer CPUs and less memory, and lines for those need its nodes.
    let can_keep_host = needs.nodes.get().is_some_and(|nodes| nodes <= asked.nodes);
    match asked.gpu_option.as_ref().and_then(fewer).filter(|_| can_keep_host && !asked.is_exclusive)
    {
        Some((option, gpus)) => {
            advice.say(evidence, Some(option));
            gpus
        }
        None => {
            let whole = if asked.is_exclusive { ", and not for whole nodes" } else { "" };
            advice.say(format!("{evidence} Ask for only those{whole}."), None);
            asked.gpus
        }
    }
}

fn time(asked: &Asked, needs: &Needs, low_percent: Option<f64>, advice: &mut Advice) {
    let Some(longest_ms) = needs.run_time_ms.get() else { return };
    let longest_s = longest_ms.max(needs.running_ms).div_ceil(1000);
    let enough_s = (longest_s + MIN_SPARE_S.max(longest_s.div_ceil(2))).next_multiple_of(60);
    let [longest, enough] = [longest_s, enough_s].map(|seconds| text::duration(seconds as f64));
    let option = Some(format!("--time={enough}"))
        .filter(|_| asked.allowed_s.is_none_or(|it| enough_s <= it));
    let Some(limit_s) = asked.time_limit_s else {
        if needs.timed_out == 0 && option.is_some() {
            advice
                .say(format!("The longest run took {longest}. With a limit near that, the job can start sooner."), option);
        }
        return;
    };
    let evidence = format!(
        "The longest run took {longest}, and the limit is {}.",
        text::duration(limit_s as f64)
    );
    if limit_s < longest_s + longest_s / 10 {
        advice.say(format!("{evidence} That may be too short."), option);
    } else if needs.timed_out == 0 && enough_s < limit_s && is_low(longest_s, limit_s, low_percent)
    {
        advice.say(format!("{evidence} A shorter one lets the job start sooner."), option);
    }
}

/// Returns how many CPUs a node of the job then has, at least.
fn cpus(
    asked: &Asked,
    gpus: u64,
    needs: &Needs,
    low_percent: Option<f64>,
    advice: &mut Advice,
) -> Option<u64> {
    let busy = needs.busy_millicpus.get();
    let gpus_on_node = (gpus / asked.nodes).max(1);
    let tasks_on_node = (asked.tasks / asked.nodes).max(1);
    let enough =
        busy.map(|milli| HOST_HEADROOM * milli.div_ceil(1000).max(gpus_on_node).max(tasks_on_node));
    let line = |cpus: u64| {
        let (name, units) =
            if asked.has_cpus_per_task { ("task", tasks_on_node) } else { ("gpu", gpus_on_node) };
        let each = cpus.div_ceil(units);
        (format!("--cpus-per-{name}={each}"), each * units)
    };
    if let (Some(busy), Some(enough), Some(held)) = (busy, enough, asked.cpus) {
        let (option, cpus) = line(enough);
        if cpus + MIN_SPARE_CPUS <= held && is_low(busy, held * 1000, low_percent) {
            let busy = busy as f64 / 1e3;
            advice.say(
                format!(
                    "No run kept more than {busy:.1} of a node's {held} CPUs busy, on average."
                ),
                Some(option),
            );
            return Some(cpus);
        }
    }
    if !asked.cpus_follow_gpus || gpus == asked.gpus {
        return asked.cpus;
    }
    let held = asked.cpus.or(needs.held_cpus.get())?;
    let (left, kept) = (held * gpus / asked.gpus, enough.map_or(held, |enough| enough.min(held)));
    if left.max(1) < kept {
        advice.say(
            "Fewer GPUs may come with fewer CPUs, so keep enough of them.".into(),
            Some(line(kept).0),
        );
    }
    Some(left.max(kept))
}

fn memory(
    asked: &Asked,
    may_shrink: bool,
    needs: &Needs,
    low_percent: Option<f64>,
    advice: &mut Advice,
) {
    let peak = needs.memory_bytes.get();
    let option = |bytes: u64| match bytes.div_ceil(1 << 20) {
        mib if mib.is_multiple_of(1024) => Some(format!("--mem={}G", mib / 1024)),
        mib => Some(format!("--mem={mib}M")),
    };
    let enough = peak
        .filter(|_| needs.out_of_memory == 0)
        .map(|peak| peak.saturating_mul(HOST_HEADROOM).div_ceil(GIB).saturating_mul(GIB));
    let fits_node = |bytes: &u64| needs.node_memory_bytes.is_none_or(|all| *bytes <= all);
    if let (Some(peak), Some(held)) = (peak, asked.memory_bytes) {
        let [used, has] = [peak, held].map(|bytes| text::bytes(bytes as f64));
        let evidence =
            format!("A run used up to {used} of a node's memory, and the job asks for {has}.");
        // An older peak includes the page cache, which fills any limit. So only a lower limit counts.
        if held < peak && needs.held_memory_bytes.get() > Some(held) {
            return advice.say(
                format!("{evidence} That may be too little."),
                enough.filter(fits_node).and_then(option),
            );
        }
        let is_worth_it = |enough: &u64| {
            enough.saturating_add(MIN_SPARE_BYTES) <= held && is_low(peak, held, low_percent)
        };
        if let Some(enough) = enough.filter(is_worth_it) {
            return advice.say(evidence, option(enough));
        }
    }
    if let Some(held) =
        asked.memory_bytes.or(needs.held_memory_bytes.get()).filter(|&it| may_shrink && it > 0)
    {
        let reason = "Fewer GPUs or CPUs may come with less memory, so keep enough of it.";
        advice.say(reason.into(), option(enough.map_or(held, |enough| enough.min(held))));
    }
}
