//! A run's steps, merged across its nodes, and the remainder that they leave of its usage.
//!
//! Nodes report each step's part of each GPU. `split` fits those parts into the GPU's usage as the
//! ledger has it, so the steps and the remainder add up to the run exactly.

mod split;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuacct_record::{Step, StepId, Steps};
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use self::split::Part;
use crate::run::RunDetail;

/// The most steps that a run lists. Each node keeps its own largest, so a large job can have far more.
pub const MAX_LISTED: usize = 2 * Steps::MAX_KEPT;

/// What a run's usage is broken down into.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunSteps {
    /// In the order in which they started. It is empty if no node reported any.
    pub steps: Vec<RunStep>,
    /// At least so many smaller steps are in the remainder.
    pub omitted: u32,
    /// A node is silent or has omitted steps, so a step may lack its part on that node.
    pub may_lack_nodes: bool,
    /// Smaller steps, time in no step, and what could not be attributed. It has no peak memory.
    pub remainder: Usage,
}

/// A numbered step on all its nodes, or one program of a script or a shell.
#[derive(Clone, Debug, PartialEq)]
pub struct RunStep {
    pub id: StepId,
    pub name: Option<String>,
    /// In a script, none stands for the time between its programs.
    pub program: Option<String>,
    /// From when it first had a GPU to when it last did, by the nodes' clocks.
    pub span: Window,
    /// For how long it ran. In a script, that leaves out the time between a program's runs.
    pub elapsed_ms: u64,
    /// That time, less the shares of the steps that had its GPUs together with it.
    pub held_ms: u64,
    pub is_running: bool,
    /// It had a card together with another step, or its figures were scaled to fit the run's.
    pub is_estimate: bool,
    pub usage: Usage,
    /// By node and number, without those that it had only for a moment, as before another program took them.
    pub gpus: Vec<StepUse>,
}

/// A step's use of one GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct StepUse {
    pub node: String,
    pub number: u32,
    pub usage: Usage,
}

/// What tells steps apart. The nodes of a numbered step can run different programs.
type Key<'a> = (StepId, Option<&'a str>);

fn key(step: &Step) -> Key<'_> {
    (step.id, step.program.as_deref().filter(|_| step.id.is_by_program()))
}

impl RunDetail {
    /// Its largest steps, at most [`MAX_LISTED`].
    pub fn steps(&self) -> RunSteps {
        let mut all = self.all_steps();
        if all.steps.len() > MAX_LISTED {
            all.steps.sort_by_key(|step| Reverse(step.usage.allocated_ms));
            let surplus = all.steps.split_off(MAX_LISTED).len();
            all.omitted = all.omitted.max(u32::try_from(surplus).unwrap_or(u32::MAX));
            all.steps.sort_by(RunStep::in_order);
            all.remainder = self.remainder(&all.steps);
        }
        all
    }

    /// The step with this id, even if it is too small for [`Self::steps`]. A script or a shell has
    /// an entry for each program.
    pub fn step(&self, id: StepId) -> Vec<RunStep> {
        self.all_steps().steps.into_iter().filter(|step| step.id == id).collect()
    }

    fn all_steps(&self) -> RunSteps {
        let mut by_key = BTreeMap::<Key, Gathered>::new();
        for node in &self.nodes {
            for step in &node.steps.kept {
                by_key.entry(key(step)).or_default().reports.push(step);
            }
            for gpu in &node.gpus {
                for (step, part) in split::among(gpu, &node.steps.kept) {
                    by_key.entry(key(step)).or_default().add(&node.node, gpu.whole.number, part);
                }
            }
        }
        let job_name = self.summary.job.name.as_ref();
        let mut steps =
            Vec::from_iter(by_key.into_values().filter_map(|it| it.into_step(job_name)));
        steps.sort_by(RunStep::in_order);
        let omitted = self.nodes.iter().map(|node| node.steps.omitted).max().unwrap_or(0);
        let may_lack_nodes = !self.is_complete() || omitted > 0 && self.nodes.len() > 1;
        RunSteps { remainder: self.remainder(&steps), steps, omitted, may_lack_nodes }
    }

    fn remainder(&self, steps: &[RunStep]) -> Usage {
        let used = steps.iter().map(|step| step.usage).sum();
        split::remainder(self.summary.usage.unwrap_or_default(), used)
    }
}

impl RunStep {
    /// Such as `step 0, preprocess`, `step 1, python (train.py)` or `train.py in the batch script`. It holds users' text.
    pub fn title(&self) -> String {
        let place = match self.id {
            StepId::Batch => "the batch script",
            StepId::Interactive => "the interactive shell",
            StepId::Extern => "the extern step",
            StepId::Number(number) => {
                return match (&self.name, &self.program) {
                    (Some(name), Some(program)) if name != program => {
                        format!("step {number}, {name} ({program})")
                    }
                    (Some(name), _) | (_, Some(name)) => format!("step {number}, {name}"),
                    (None, None) => format!("step {number}"),
                };
            }
        };
        self.program.as_ref().map_or(place.into(), |program| format!("{program} in {place}"))
    }

    /// When it ran. None for a program that a script ran now and then.
    pub fn stretch(&self) -> Option<Window> {
        (self.elapsed_ms >= self.span.length_ms() / 10 * 9).then_some(self.span)
    }

    /// How busy it kept its GPUs while it ran, also where it shared them with other steps.
    pub fn efficiency_percent(&self) -> Option<f64> {
        let own = if self.held_ms < self.elapsed_ms {
            self.held_ms as f64 / self.elapsed_ms as f64
        } else {
            1.0
        };
        Some(self.usage.efficiency_percent()? * own)
    }

    /// All the programs of a script as one step, without its GPUs. None if there are no `parts`.
    pub fn together(parts: &[Self]) -> Option<Self> {
        let [first, rest @ ..] = parts else { return None };
        Some(Self {
            id: first.id,
            name: first.name.clone(),
            program: first.program.clone().filter(|_| rest.is_empty()),
            span: rest.iter().fold(first.span, |span, part| span.hull(part.span)),
            elapsed_ms: parts.iter().map(|part| part.elapsed_ms).sum(),
            held_ms: parts.iter().map(|part| part.held_ms).sum(),
            is_running: parts.iter().any(|part| part.is_running),
            is_estimate: parts.iter().any(|part| part.is_estimate),
            usage: parts.iter().map(|part| part.usage).sum(),
            gpus: vec![],
        })
        .map(|all| Self { elapsed_ms: all.elapsed_ms.min(all.span.length_ms()), ..all })
    }

    fn in_order(a: &Self, b: &Self) -> std::cmp::Ordering {
        (a.span.start_ms, a.id, &a.program).cmp(&(b.span.start_ms, b.id, &b.program))
    }
}

/// What the nodes have said of one step.
#[derive(Default)]
struct Gathered<'a> {
    reports: Vec<&'a Step>,
    /// A node that lost the job and found it again has two parts of a GPU.
    parts: BTreeMap<(&'a str, u32), Part>,
}

impl<'a> Gathered<'a> {
    fn add(&mut self, node: &'a str, number: u32, part: Part) {
        let known = self.parts.entry((node, number)).or_default();
        known.usage += part.usage;
        known.held_ms += part.held_ms;
        known.is_scaled |= part.is_scaled;
    }

    fn into_step(self, job_name: Option<&String>) -> Option<RunStep> {
        let Self { reports, parts } = self;
        let spans = reports.iter().map(|it| Window { start_ms: it.start_ms, end_ms: it.end_ms });
        let span = spans.reduce(Window::hull)?;
        let id = reports.first()?.id;
        let overlaps = reports.iter().any(|step| step.is_estimate);
        let held_ms = parts.values().map(|part| part.held_ms).max().unwrap_or(0);
        // A node that was never told the job's name can take that for the step's. But the two
        // are one where srun made the allocation, for the first step.
        let names = reports.iter().filter_map(|step| step.name.as_ref());
        let may_share_name = reports.iter().all(|it| it.id == StepId::Number(0));
        let name = names.min_by_key(|&name| Some(name) == job_name);
        let name = name.filter(|&name| Some(name) != job_name || may_share_name).cloned();
        let into_use = |(&(node, number), part): (&(&str, u32), &Part)| StepUse {
            node: node.into(),
            number,
            usage: part.usage,
        };
        Some(RunStep {
            id,
            name,
            program: main_program(reports.iter().copied()).map(|main| main.name.into()),
            span,
            // Steps that overlap split the time for which they hold a GPU.
            elapsed_ms: if overlaps && !id.is_by_program() { span.length_ms() } else { held_ms },
            held_ms,
            is_running: reports.iter().any(|step| step.is_running),
            is_estimate: overlaps || parts.values().any(|part| part.is_scaled),
            usage: parts.values().map(|part| part.usage).sum(),
            gpus: parts.iter().filter(|(_, it)| it.held_ms * 20 >= held_ms).map(into_use).collect(),
        })
    }
}

/// Of the programs that used the GPUs, the one that held them longest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MainProgram<'a> {
    pub name: &'a str,
    /// Summed over the GPUs. It is zero for a program that never used them, which is taken only if
    /// none did.
    pub held_ms: u64,
}

/// None if no step has a program. Of equals, the first in the alphabet is taken.
pub fn main_program<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Option<MainProgram<'a>> {
    let mut programs = BTreeMap::<&str, (bool, u64)>::new();
    for step in steps {
        let Some(program) = &step.program else { continue };
        let (has_used, held_ms) = programs.entry(program).or_default();
        for gpu in &step.gpus {
            // The end of the program before it can leave a trace of busy time.
            *has_used |= gpu.peak_memory_bytes > Some(0) || gpu.busy_ms > Some(gpu.held_ms / 100);
            *held_ms += gpu.held_ms;
        }
    }
    let (name, (has_used, held_ms)) = programs.into_iter().min_by_key(|&(_, it)| Reverse(it))?;
    Some(MainProgram { name, held_ms: if has_used { held_ms } else { 0 } })
}
