//! The steps in which a job's GPUs were idle, and the words that name a finding's steps.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gpuacct_record::portion;
use gpuacct_units::period::Window;
use gpuacct_units::text;
use gpuacct_units::usage::Usage;

use super::case::{Case, clock, is_no_work};
use super::finding::{Finding, NamedStep, covers};
use super::id::Id;
use super::margins::Threshold;
use crate::steps::{RunStep, StepUse};
use crate::timeline;

const MAX_NAMED: usize = 3;
/// A step is named if it has this much of what a finding is about.
const NAMED_PERCENT: u64 = 20;
/// Steps that have this much of it are said to have all.
const ALL_PERCENT: u64 = 90;
/// A step that was this busy is named beside those that wasted time, since its figure is not the job's.
const GOOD_PERCENT: f64 = 50.0;

/// What one step did on some of the GPUs, without the job's idle start and tail.
pub struct Part<'a> {
    step: &'a RunStep,
    gpus: Vec<&'a StepUse>,
    elapsed_ms: u64,
}

impl<'a> Part<'a> {
    fn of(step: &'a RunStep, places: &[String], edges: &[Window]) -> Self {
        let is_meant = |it: &&StepUse| it.usage.util_ms > 0 && covers(places, &it.node, it.number);
        let elapsed_ms =
            step.elapsed_ms.saturating_sub(step.span.covered_ms(edges.iter().copied()));
        Self { step, gpus: step.gpus.iter().filter(is_meant).collect(), elapsed_ms }
    }

    fn usage(&self) -> Usage {
        let whole: Usage = self.gpus.iter().map(|it| it.usage).sum();
        let kept_ms = portion(whole.util_ms, self.elapsed_ms, self.step.elapsed_ms);
        let edges_ms = whole.util_ms.saturating_sub(kept_ms).min(whole.idle_ms);
        Usage { util_ms: whole.util_ms - edges_ms, idle_ms: whole.idle_ms - edges_ms, ..whole }
    }

    pub fn idle_ms(&self) -> u64 {
        self.usage().idle_ms
    }

    /// Those of its GPUs that it used, and those that it did not.
    fn split(self) -> (Self, Self) {
        let (unused, used) = self.gpus.iter().partition(|it| is_no_work(&it.usage));
        (Self { gpus: used, ..self }, Self { gpus: unused, ..self })
    }

    /// As in "step 0, preprocess, held 4 GPUs for 2 hours and used none".
    fn describe(&self, case: &Case) -> String {
        let measured = Self::of(self.step, &[], &[]);
        let held = format!(
            "{} held {} for {}",
            subject(self.step),
            text::count(self.step.gpus.len(), "GPU"),
            length(self.step.elapsed_ms)
        );
        let (used, unused) = measured.split();
        if used.gpus.is_empty() {
            let places = places_of(&[&unused], case);
            let which = (!places.is_empty()).then(|| format!(" ({})", text::some_of(&places)));
            format!("{held} and used none{}", which.unwrap_or_default())
        } else if self.gpus.iter().all(|it| is_no_work(&it.usage)) {
            format!("{held} and did not use {}", text::some_of(&places_of(&[&unused], case)))
        } else {
            format!("{held} and was {} busy", busy(&self.step.usage))
        }
    }
}

/// The long steps that left working GPUs idle, in a job that has a busier step.
#[derive(Default)]
pub struct IdleSteps<'a> {
    /// Each on the GPUs that it did not use at all.
    pub unused: Vec<Part<'a>>,
    /// Each on the GPUs that it used, if their utilisation was low.
    pub low: Vec<Part<'a>>,
}

impl<'a> IdleSteps<'a> {
    /// Looks at the GPUs in `places`. The time in `edges` is under other findings.
    ///
    /// If the GPUs `run_dry`, a program that ran now and then is what they wait for, and no phase of the job.
    pub fn find(case: &'a Case, places: &[String], edges: &[Window], run_dry: bool) -> Self {
        let is_low =
            |it: &Part| !case.reaches(it.usage().efficiency_percent(), Threshold::LowUtilization);
        let steps = case.steps();
        if steps.len() < 2 {
            return Self::default();
        }
        let parts = steps.iter().filter(|it| has_own_figures(it, steps));
        let (used, unused): (Vec<_>, Vec<_>) =
            parts.map(|step| Part::of(step, places, edges).split()).unzip();
        let (low, busy): (Vec<_>, Vec<_>) = used.into_iter().partition(is_low);
        if busy.is_empty() {
            return Self::default();
        }
        let long = |mut parts: Vec<Part<'a>>| {
            parts.retain(|it| it.idle_ms() > 0 && case.is_long(it.elapsed_ms));
            parts.retain(|it| !run_dry || it.step.stretch().is_some());
            parts
        };
        Self { unused: long(unused), low: long(low) }
    }
}

/// A step that runs beside another, such as a monitor, has no work while its GPUs are busy.
fn has_own_figures(step: &RunStep, all: &[RunStep]) -> bool {
    let others = all.iter().filter(|other| other.is_estimate && !std::ptr::eq(*other, step));
    !step.is_estimate
        || step.span.covered_ms(others.map(|other| other.span)) <= step.span.length_ms() / 10
}

/// Makes `finding` one about these parts, with its places and stretches.
pub fn tell_of(mut parts: Vec<&Part>, mut finding: Finding, case: &Case) -> Finding {
    parts.sort_by_key(|part| Reverse(part.idle_ms()));
    let count = BTreeSet::from_iter(parts.iter().map(|it| (it.step.id, &it.step.program))).len();
    let largest = &parts[..parts.len().min(MAX_NAMED)];
    let clauses = Vec::from_iter(largest.iter().map(|part| part.describe(case)));
    finding.add_sentence(&format!("Part of the job left GPUs idle: {}.", clauses.join("; ")));
    largest.iter().for_each(|part| name(part.step, &mut finding));
    let stretches = timeline::joined(parts.iter().filter_map(|part| part.step.stretch()));
    Finding { places: places_of(&parts, case), stretches, ..finding }
        .with([(Finding::IDLE_STEPS, Some(count as f64))])
}

fn places_of(parts: &[&Part], case: &Case) -> Vec<String> {
    let uses = || parts.iter().flat_map(|part| &part.gpus);
    let gpus = case.run.gpus();
    case.places_unless_all(
        gpus.filter(|gpu| uses().any(|it| it.number == gpu.whole.number && it.node == gpu.node)),
    )
}

fn name(step: &RunStep, finding: &mut Finding) {
    let named = NamedStep { id: step.id, name: step.name.clone(), program: step.program.clone() };
    if !finding.steps.contains(&named) {
        finding.steps.push(named);
    }
}

/// Its title, before a verb.
fn subject(step: &RunStep) -> String {
    let has_name =
        !step.id.is_by_program() && step.name.as_ref().or(step.program.as_ref()).is_some();
    step.title() + if has_name { "," } else { "" }
}

/// Whole minutes would round a short step down by too much.
fn length(ms: u64) -> String {
    if ms < 600_000 { clock(ms) } else { text::length(ms / 1000) }
}

fn busy(usage: &Usage) -> String {
    text::or_unknown(usage.efficiency_percent(), text::percent)
}

/// Adds to each finding the steps that it is about.
pub fn name_in(findings: &mut [Finding], case: &Case) {
    // A script in which no program was seen is the whole job.
    if case.steps().iter().all(|step| step.id.is_by_program() && step.program.is_none()) {
        return;
    }
    let of_edges = findings.iter().filter(|it| matches!(it.id, Id::IdleStart | Id::IdleTail));
    let edges = Vec::from_iter(of_edges.flat_map(|it| it.stretches.iter().copied()));
    for finding in findings.iter_mut().filter(|finding| finding.steps.is_empty()) {
        name_largest(finding, case, &edges);
    }
    if let Some(first) = findings.iter_mut().find(|it| it.id.is_waste() && !it.steps.is_empty()) {
        name_the_busiest(first, case);
    }
}

fn name_largest(finding: &mut Finding, case: &Case, edges: &[Window]) {
    let id = finding.id;
    let edges = if matches!(id, Id::LowUtilization | Id::InputBound) { edges } else { &[] };
    let stretches = || finding.stretches.iter().copied();
    let of_run: Usage = (case.run.gpus())
        .filter(|gpu| covers(&finding.places, &gpu.node, gpu.whole.number))
        .map(|gpu| gpu.usage)
        .sum();
    let is_by_time = matches!(id, Id::IdleStart | Id::IdleTail | Id::PossiblyStuck);
    let (whole, named_percent) = match id {
        _ if is_by_time => (stretches().map(Window::length_ms).sum(), NAMED_PERCENT),
        _ if id.is_waste() => (finding.gpu_ms, NAMED_PERCENT),
        // SM activity and traffic are known only of the whole job.
        Id::Shallow | Id::MemoryBound | Id::CommunicationBound => (of_run.busy_ms, ALL_PERCENT),
        Id::MemoryRisk | Id::OutOfGpuMemory => (of_run.peak_memory_bytes.unwrap_or(0), 100),
        _ => return,
    };
    let weight = |Part { step, .. }: &Part, usage: Usage| {
        let within_ms = step.span.covered_ms(stretches()).min(step.elapsed_ms);
        match id {
            Id::PossiblyStuck => within_ms.min(usage.busy_ms),
            _ if is_by_time => within_ms.min(usage.idle_ms),
            _ if id.is_waste() => usage.idle_ms,
            Id::MemoryRisk | Id::OutOfGpuMemory => usage.peak_memory_bytes.unwrap_or(0),
            _ => usage.busy_ms,
        }
    };
    let parts = case.steps().iter().map(|step| Part::of(step, &finding.places, edges));
    let mut largest = Vec::from_iter(parts.map(|part| (weight(&part, part.usage()), part)));
    largest.retain(|&(weight, _)| whole > 0 && portion(weight, 100, whole) >= named_percent);
    largest.sort_by_key(|&(weight, _)| Reverse(weight));
    largest.truncate(MAX_NAMED);
    largest.sort_by_key(|(_, part)| part.step.span.start_ms);

    let is_all = portion(largest.iter().map(|it| it.0).sum(), 100, whole) >= ALL_PERCENT;
    let mut clauses = Vec::new();
    let mut titles = Vec::new();
    for (_, part) in &largest {
        name(part.step, finding);
        match part.step.gpus.iter().all(|it| it.usage.util_ms > 0 && is_no_work(&it.usage)) {
            true => clauses.push(part.describe(case)),
            false => titles.push(subject(part.step)),
        }
    }
    if !clauses.is_empty() {
        finding.add_sentence(&format!("In that time, {}.", clauses.join("; ")));
    }
    if !titles.is_empty() {
        let how_much =
            if is_all && titles.len() == largest.len() { "That" } else { "Part of that" };
        finding.add_sentence(&format!("{how_much} was while {} ran.", titles.join(" and ")));
    }
}

fn name_the_busiest(finding: &mut Finding, case: &Case) {
    let Some(step) = case.steps().iter().max_by_key(|step| step.usage.busy_ms) else { return };
    let is_named = finding.steps.iter().any(|it| it.is(step));
    if !is_named && step.usage.efficiency_percent() >= Some(GOOD_PERCENT) {
        finding.add_sentence(&format!(
            "By contrast, {} was {} busy.",
            subject(step),
            busy(&step.usage)
        ));
    }
}
