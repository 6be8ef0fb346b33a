//! GPUs that did nothing: ever, or for a long stretch at the start or the end.

use std::collections::BTreeMap;

use gpuacct_record::{Fraction, IdleStretches};

use super::case::{Case, Rated, clock, details, metrics_of, seconds, usage_of};
use super::finding::{Finding, Severity};
use super::id::Id;
use super::margins::Threshold;
use super::steps::{IdleSteps, Part};
use gpuacct_units::period::Window;
use gpuacct_units::text;
use gpuacct_units::usage::{Usage, percent};

/// Work that stops this often comes in batches; work that stops more rarely has phases.
const MIN_DROPS: u64 = 4;
const MAX_MS_PER_DROP: u64 = 600_000;

/// The GPUs that worked, without the idle time that has been accounted for.
pub struct Work<'a> {
    pub gpus: Vec<Rated<'a>>,
    pub usage: Usage,
    /// Where they are, unless they are all of the job's.
    pub places: Vec<String>,
    /// Whether they are one GPU.
    is_one: bool,
    /// An imported summary can tell that they are not all, and still give no places.
    are_all: bool,
    /// The time of their `unused` parts is not in `usage`.
    pub idle_steps: IdleSteps<'a>,
    pub unused_steps_ms: u64,
    /// The stretches at the start and the end that have been taken out.
    edges: Vec<Window>,
}

impl Work<'_> {
    /// How often each went from busy to all but idle, on average.
    pub fn drops(&self) -> Option<u64> {
        Some(metrics_of(details(&self.gpus)).busy_drops? / self.gpus.len() as u64)
    }

    pub fn runs_dry(&self, case: &Case) -> bool {
        self.drops() >= Some(MIN_DROPS.max(case.elapsed_ms() / MAX_MS_PER_DROP))
    }

    /// Takes out idle time, and says how much of it there was.
    fn take_out(&mut self, gpu_ms: u64) -> u64 {
        let gpu_ms = gpu_ms.min(self.usage.idle_ms);
        self.usage.idle_ms -= gpu_ms;
        self.usage.util_ms -= gpu_ms;
        gpu_ms
    }

    /// Names the GPUs at the start of a sentence.
    pub fn subject(&self) -> String {
        match self.places[..] {
            [] if !self.are_all => "The working GPUs".into(),
            [] => self.verb("The GPU", "The GPUs").into(),
            _ => text::some_of(&self.places),
        }
    }

    /// The form that goes with [`Self::subject`].
    pub fn verb(&self, singular: &'static str, plural: &'static str) -> &'static str {
        if self.is_one || self.places.len() == 1 { singular } else { plural }
    }
}

pub fn find<'a>(case: &'a Case<'a>, findings: &mut Vec<Finding>) -> Option<Work<'a>> {
    let (unused, used): (Vec<Rated>, Vec<Rated>) =
        case.rated.iter().partition(|gpu| gpu.never_worked());
    let (mut loaded, working): (Vec<Rated>, Vec<Rated>) =
        used.iter().partition(|gpu| is_loaded(case, gpu));

    if !used.is_empty() {
        findings.extend((!unused.is_empty()).then(|| unused_gpus(case, &unused, &used)));
    } else if unused.iter().any(|gpu| is_loaded(case, gpu)) {
        loaded = unused;
    } else if !unused.is_empty() {
        findings.push(never_used(&unused));
    }
    findings.extend((!loaded.is_empty()).then(|| idle_loaded(case, &loaded)));

    let mut work = Work {
        usage: usage_of(&working),
        places: case.places_unless_all(details(&working)),
        is_one: details(&working).count() == 1,
        are_all: working.len() == case.rated.len(),
        gpus: working,
        idle_steps: IdleSteps::default(),
        unused_steps_ms: 0,
        edges: vec![],
    };
    if !used.is_empty() {
        findings.extend(stretch(case, &mut work, Id::IdleStart, |idle| idle.leading_ms));
        findings.extend(stretch(case, &mut work, Id::IdleTail, |idle| idle.trailing_ms));
    }
    if !work.gpus.is_empty() && !case.is_disabled(Id::LowUtilization) {
        work.idle_steps = IdleSteps::find(case, &work.places, &work.edges, work.runs_dry(case));
        work.unused_steps_ms =
            work.take_out(work.idle_steps.unused.iter().map(Part::idle_ms).sum());
    }
    (work.usage.util_ms > 0).then_some(work)
}

fn is_loaded(case: &Case, Rated { usage, gpu }: &Rated) -> bool {
    let held = gpu.and_then(|gpu| {
        percent(gpu.whole.metrics.idle_with_memory_ms?, gpu.whole.metrics.util_ms?)
    });
    !case.reaches(usage.efficiency_percent(), Threshold::NearZero)
        && case.reaches(usage.peak_memory_bytes.map(|bytes| bytes as f64), Threshold::LoadedBytes)
        && (gpu.is_none() || held >= Some(50.0))
}

fn never_used(gpus: &[Rated]) -> Finding {
    let usage = usage_of(gpus);
    let finding = Finding::new(
        Id::NeverUsed,
        usage.idle_ms,
        "No GPU of the job did any work.".into(),
        "Check that the program is built with GPU support and finds a device. If it needs no GPU, \
         leave out --gres and --gpus.",
    );
    Finding { severity: Severity::Severe, ..finding }.with([
        ("gpu_util_percent", usage.efficiency_percent()),
        ("idle_gpu_seconds", usage.idle_gpu_seconds()),
        ("peak_memory_bytes", usage.peak_memory_bytes.map(|bytes| bytes as f64)),
    ])
}

fn unused_gpus(case: &Case, unused: &[Rated], used: &[Rated]) -> Finding {
    let places = case.places(details(unused));
    let (count, held) = match case.run.summary.job.summary.filter(|_| case.run.nodes.is_empty()) {
        Some(summary) => (summary.unused_gpus as usize, summary.rated_gpus as usize),
        None => (unused.len(), unused.len() + used.len()),
    };
    let named =
        if places.is_empty() { String::new() } else { format!(": {}", text::some_of(&places)) };
    let message = format!("{count} of {held} GPUs never did any work{named}.");
    let mut used_by_node: BTreeMap<&str, usize> = BTreeMap::new();
    for gpu in details(used) {
        *used_by_node.entry(&gpu.node).or_default() += 1;
    }
    let may_be_exclusive = super::host::may_be_exclusive(case.run);
    let is_plain = !may_be_exclusive
        && case.is_whole
        && case.run.gpus().all(|gpu| gpu.whole.share == Fraction::ONE);
    let sbatch = used_by_node.values().max().filter(|_| is_plain).map(|per_node| {
        let (gpu_type, nodes) = (case.gres_type(), used_by_node.len());
        match case.run.nodes.len() {
            1 => format!("--gres=gpu:{gpu_type}{per_node}"),
            _ if nodes * per_node == used.len() => {
                format!("--nodes={nodes} --gres=gpu:{gpu_type}{per_node}")
            }
            // The same number on each node would be more than it used.
            _ => format!("--gpus={gpu_type}{}", used.len()),
        }
    });
    let advice = if may_be_exclusive {
        "Ask for only the GPUs that the program uses, and leave out --exclusive, which takes them all. Or start a process for each GPU."
    } else {
        "Ask for only the GPUs that the program uses, or start a process for each GPU."
    };
    let finding = Finding::new(Id::UnusedGpus, usage_of(unused).idle_ms, message, advice);
    Finding { severity: Severity::Severe, places, sbatch, ..finding }
        .with([("unused_gpus", Some(count as f64)), ("gpus", Some(held as f64))])
}

fn idle_loaded(case: &Case, gpus: &[Rated]) -> Finding {
    let usage = usage_of(gpus);
    let memory_bytes = usage.peak_memory_bytes.map(|bytes| bytes as f64);
    let places = case.places_unless_all(details(gpus));
    let message = format!(
        "Up to {} of GPU memory was held while {} busy for {} of the time.",
        text::or_unknown(memory_bytes, text::bytes),
        match places.len() {
            0 => "the GPU was".into(),
            1 => format!("{} was", places[0]),
            _ => format!("{} were", text::some_of(&places)),
        },
        text::or_unknown(usage.efficiency_percent(), text::percent),
    );
    let advice = if places.is_empty() {
        "End notebooks and servers that nobody is using, and run the GPU work as a batch job."
    } else {
        "Give work to every GPU that the program opens, or ask for only those that work."
    };
    let finding = Finding::new(Id::IdleLoaded, usage.idle_ms, message, advice);
    Finding { severity: Severity::Severe, places, ..finding }.with([
        ("gpu_util_percent", usage.efficiency_percent()),
        ("peak_memory_bytes", memory_bytes),
    ])
}

/// A stretch in which every working GPU was idle. Its time is taken out of `work`.
fn stretch(
    case: &Case,
    work: &mut Work,
    id: Id,
    length_ms: fn(IdleStretches) -> u64,
) -> Option<Finding> {
    let each_ms = work.gpus.iter().map(|rated| rated.gpu?.idle().map(length_ms));
    // `None` sorts first, so one GPU whose stretch is unknown makes the job's unknown.
    let stretch_ms = each_ms.min()??.min(case.elapsed_ms());
    if !case.is_long(stretch_ms) || case.is_disabled(id) {
        return None;
    }
    let gpu_ms: u64 = details(&work.gpus).map(|gpu| gpu.whole.share.scale(stretch_ms)).sum();
    let gpu_ms = work.take_out(gpu_ms);
    let watched = case.run.nodes.iter().map(|node| node.span).reduce(Window::hull)?;
    let edge = match id {
        Id::IdleStart => Window { end_ms: watched.start_ms + stretch_ms as i64, ..watched },
        _ => Window { start_ms: watched.end_ms - stretch_ms as i64, ..watched },
    };
    work.edges.push(edge);

    let share = percent(stretch_ms, case.elapsed_ms());
    let length = clock(stretch_ms);
    let part = text::or_unknown(share, text::percent);
    let they = work.subject();
    let (message, advice) = match id {
        Id::IdleStart => (
            format!("{they} waited {length} for the first work, {part} of the run."),
            "Download, build and preprocess in a job without GPUs, and let this one follow it with \
             --dependency=afterok.",
        ),
        _ if case.run.summary.end_ms().is_none() => (
            format!(
                "{they} {} been idle for the last {length}, {part} of the run.",
                work.verb("has", "have")
            ),
            "If the work is done, cancel the job.",
        ),
        _ => (
            format!(
                "{they} {} held for {length} after the last work, {part} of the run.",
                work.verb("was", "were")
            ),
            "Let the job end with its GPU work, and move what follows to a job without GPUs.",
        ),
    };
    let finding = Finding {
        places: work.places.clone(),
        stretches: vec![edge],
        ..Finding::new(id, gpu_ms, message, advice)
    };
    Some(finding.with([("idle_seconds", seconds(stretch_ms)), ("percent_of_run", share)]))
}
