//! Splits what a job did on one GPU in one interval among its steps and programs.
//!
//! At each moment the GPU is taken to be had by the first of these that there is:
//!
//! 1. the programs that have a process on its card, which are its *users*;
//! 2. the numbered steps that hold it;
//! 3. the job's script, unless the sampler was away and so may have missed a step;
//! 4. nobody, which leaves it to the remainder.

use std::ops::Range;

use gpuacct_record::{Metrics, StepGpu, StepId, portion};

use super::open_step::OpenStep;
use super::tally::Tally;
use crate::measure::reading::{GaugeSample, GpuProcess};

/// A time, in the units of weights. It is fine enough to be split among many.
const WEIGHT_PER_MS: u64 = 1000;

/// What a job is credited with for one GPU, and what tells when it happened. Times are on the boot clock.
pub struct Stretch<'a> {
    pub number: u32,
    pub span: Range<i64>,
    pub metrics: &'a Metrics,
    pub glances: &'a [GaugeSample],
    /// The driver's samples of utilisation, each with its time.
    pub busy_percents: &'a [(i64, u32)],
    /// No other job has a part of the card.
    pub is_whole_card: bool,
}

/// Where a part is among the open steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub step: usize,
    pub part: usize,
}

pub struct Split {
    pub parts: Vec<(Place, Tally)>,
    /// At the end.
    pub has_several_users: bool,
}

/// One of those that have the GPU at some moment.
#[derive(Clone, Copy)]
struct Haver {
    /// None for the remainder.
    place: Option<Place>,
    /// Its share is this out of the sum for all of them.
    weight: u64,
    memory_bytes: Option<u64>,
}

/// A haver's share of a time in which nothing started or ended.
struct Share {
    place: Option<Place>,
    span: Range<i64>,
    is_split: bool,
    time_weight: u64,
    busy_weight: u64,
    energy_weight: u64,
    peak_memory_bytes: Option<u64>,
}

/// The time from one glance to the next.
struct Window<'a> {
    span: Range<i64>,
    /// The one at its end.
    glance: Option<&'a GaugeSample>,
    before: &'a [GpuProcess],
    after: &'a [GpuProcess],
}

struct Scene<'a> {
    stretch: &'a Stretch<'a>,
    /// Those that ran during the stretch, each with its position.
    steps: Vec<(usize, &'a OpenStep)>,
    stranger_pids: &'a [u32],
    blind_until_ms: i64,
}

/// `before` are the processes that were on the card when the stretch began.
pub fn split(
    stretch: &Stretch,
    before: &[GpuProcess],
    steps: &[OpenStep],
    stranger_pids: &[u32],
    blind_until_ms: i64,
) -> Split {
    let Range { start, end } = stretch.span;
    let ran = |step: &OpenStep| step.life.start_ms < end && !step.life.is_over_by(start);
    let steps = steps.iter().enumerate().filter(|(_, step)| ran(step)).collect();
    let scene = Scene { stretch, steps, stranger_pids, blind_until_ms };

    let mut shares = Vec::new();
    let mut has_several_users = false;
    for window in windows(stretch, before) {
        has_several_users = scene.share_out(&window, &mut shares);
    }
    Split { parts: tallies(stretch, &shares), has_several_users }
}

fn windows<'a>(stretch: &'a Stretch, mut before: &'a [GpuProcess]) -> Vec<Window<'a>> {
    let Range { mut start, end } = stretch.span;
    let mut windows = Vec::new();
    for glance in stretch.glances.iter().map(Some).chain([None]) {
        let at_ms = glance.map_or(end, |glance| glance.boot_ms.clamp(start, end));
        let after = glance.map_or(before, |glance| glance.processes.as_deref().unwrap_or_default());
        if start < at_ms {
            windows.push(Window { span: start..at_ms, glance, before, after });
        }
        (start, before) = (at_ms, after);
    }
    windows
}

impl Scene<'_> {
    /// Adds a window's shares, and says whether the GPU had several users at its end.
    fn share_out(&self, window: &Window, shares: &mut Vec<Share>) -> bool {
        let slices = self.slices(&window.span);
        let users: Vec<_> = slices.iter().map(|slice| self.users(window, slice.start)).collect();
        let has_users = users.iter().any(|users| !users.is_empty());
        let has_several_users = users.last().is_some_and(|users| self.are_several(users));
        let glance = window.glance;
        let power_w = glance.and_then(|it| it.power_mw).map_or(1, |mw| (mw / 1000).min(10_000));

        for (slice, users) in slices.into_iter().zip(users) {
            // The driver's figures trail the work a little, so they spill into the next step.
            let may_work = !(has_users && users.is_empty());
            let busy_percent = if may_work { self.busy_percent(&slice, glance) } else { 0 };
            let havers = if users.is_empty() { self.holders(slice.start) } else { users };
            let is_split = self.are_several(&havers);
            let all = havers.iter().map(|haver| haver.weight).sum();
            let whole = slice.end.abs_diff(slice.start) * WEIGHT_PER_MS;
            for haver in havers {
                let time_weight = portion(whole, haver.weight, all);
                let is_alone = self.stretch.is_whole_card && !is_split;
                let memory_bytes = glance
                    .filter(|_| slice.end == window.span.end)
                    .and_then(|it| if is_alone { it.memory_bytes } else { haver.memory_bytes });
                shares.push(Share {
                    place: haver.place,
                    span: slice.clone(),
                    is_split,
                    time_weight,
                    busy_weight: time_weight * busy_percent,
                    energy_weight: time_weight * power_w,
                    peak_memory_bytes: memory_bytes,
                });
            }
        }
        has_several_users
    }

    /// Cuts a span wherever a step or a program starts or ends.
    fn slices(&self, span: &Range<i64>) -> Vec<Range<i64>> {
        let lives = (self.steps.iter())
            .flat_map(|(_, step)| step.parts.iter().map(|part| part.life).chain([step.life]));
        let edges_ms = lives.flat_map(|life| life.end_ms.into_iter().chain([life.start_ms]));
        let edges_ms = edges_ms.chain([self.blind_until_ms]);
        let mut edges_ms: Vec<i64> =
            edges_ms.filter(|ms| span.contains(ms)).chain([span.start, span.end]).collect();
        edges_ms.sort_unstable();
        edges_ms.dedup();
        edges_ms.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    /// Those with a process on the card. They share it by their processes' own utilisation, where that was read.
    fn users(&self, window: &Window, at_ms: i64) -> Vec<Haver> {
        let has = |list: &[GpuProcess], pid| list.iter().any(|process| process.pid == pid);
        let gone = window.before.iter().filter(|process| !has(window.after, process.pid));
        let mut users: Vec<Haver> = Vec::new();
        for process in window.after.iter().chain(gone) {
            let is_throughout = has(window.before, process.pid) && has(window.after, process.pid);
            let place = self.place_of(process.pid, at_ms, is_throughout);
            let is_stranger =
                self.stretch.is_whole_card && self.stranger_pids.contains(&process.pid);
            if place.is_none() && !is_stranger {
                continue;
            }
            let weight = u64::from(process.busy_percent.unwrap_or(0));
            match users.iter_mut().find(|user| user.place == place) {
                Some(user) => {
                    user.weight += weight;
                    user.memory_bytes = user
                        .memory_bytes
                        .zip(process.memory_bytes)
                        .map(|(a, b)| a.saturating_add(b));
                }
                None => users.push(Haver {
                    place,
                    weight: weight + 1,
                    memory_bytes: process.memory_bytes,
                }),
            }
        }
        users
    }

    /// The part that a process belongs to, if that was running at `at_ms`.
    fn place_of(&self, pid: u32, at_ms: i64, is_throughout: bool) -> Option<Place> {
        self.steps.iter().filter(|(_, it)| it.life.holds_at(at_ms)).find_map(|&(step, it)| {
            let part = it.parts.iter().rposition(|part| part.gpu_pids.contains(&pid))?;
            (is_throughout || it.parts[part].life.holds_at(at_ms)).then_some(Place { step, part })
        })
    }

    /// Those that have a GPU without users. There is at least one.
    fn holders(&self, at_ms: i64) -> Vec<Haver> {
        let holders = |counts: &dyn Fn(&OpenStep) -> bool| -> Vec<Option<Place>> {
            let steps = self.steps.iter().filter(|(_, it)| it.life.holds_at(at_ms) && counts(it));
            steps.map(|&(step, it)| Some(Place { step, part: it.foreground(at_ms) })).collect()
        };
        let number = &self.stretch.number;
        let numbered = holders(&|OpenStep { launch, .. }| {
            !launch.id.is_by_program() && launch.gpus.as_ref().is_none_or(|it| it.contains(number))
        });
        let script = || holders(&|it| matches!(it.launch.id, StepId::Batch | StepId::Interactive));
        let places =
            if numbered.is_empty() && at_ms >= self.blind_until_ms { script() } else { numbered };
        let places = if places.is_empty() { vec![None] } else { places };
        places.into_iter().map(|place| Haver { place, weight: 1, memory_bytes: Some(0) }).collect()
    }

    /// Whether they end up in different rows. A step's tasks do not.
    fn are_several(&self, havers: &[Haver]) -> bool {
        let row = |haver: &Haver| {
            let Place { step, part } = haver.place?;
            let (_, open) = self.steps.iter().find(|(position, _)| *position == step)?;
            Some((
                step,
                open.parts[part].program.as_ref().filter(|_| open.launch.id.is_by_program()),
            ))
        };
        havers.windows(2).any(|pair| row(&pair[0]) != row(&pair[1]))
    }

    /// The card's mean utilisation in a slice, from the samples that cover it, or else from the glance after it.
    fn busy_percent(&self, slice: &Range<i64>, glance: Option<&GaugeSample>) -> u64 {
        let (mut from_ms, mut sum) = (slice.start, 0);
        for &(at_ms, percent) in self.stretch.busy_percents {
            let to_ms = at_ms.clamp(from_ms, slice.end);
            sum += to_ms.abs_diff(from_ms) * u64::from(percent.min(100));
            from_ms = to_ms;
        }
        let spot_percent = glance.and_then(|glance| glance.busy_percent).unwrap_or(0).min(100);
        sum += slice.end.abs_diff(from_ms) * u64::from(spot_percent);
        let video_percent = glance.and_then(|it| it.video_busy_percent).unwrap_or(0).min(100);
        sum.div_ceil(slice.end.abs_diff(slice.start)).max(video_percent.into())
    }
}

/// Spreads the stretch's figures over the shares, without losing a unit.
fn tallies(stretch: &Stretch, shares: &[Share]) -> Vec<(Place, Tally)> {
    let spread = |amount: Option<u64>, weight: fn(&Share) -> u64| -> Vec<Option<u64>> {
        let has_weights = shares.iter().any(|share| weight(share) > 0);
        let weight = |share| if has_weights { weight(share) } else { share.time_weight };
        let all = shares.iter().map(weight).sum();
        let part = |so_far: &mut u64, share| {
            let before = std::mem::replace(so_far, *so_far + weight(share));
            Some(amount.map(|it| portion(it, *so_far, all) - portion(it, before, all)))
        };
        shares.iter().scan(0, part).collect()
    };
    let Stretch { metrics, span, .. } = stretch;
    let held_ms = spread(Some(span.end.abs_diff(span.start)), |share| share.time_weight);
    let util_ms = spread(metrics.util_ms, |share| share.time_weight);
    let busy_ms = spread(metrics.busy_ms, |share| share.busy_weight);
    let energy_mj = spread(metrics.energy_mj, |share| share.energy_weight);

    let tally = |(at, share): (usize, &Share)| {
        let held_ms = held_ms[at]?;
        let gpu = StepGpu {
            number: stretch.number,
            held_ms,
            util_ms: util_ms[at],
            busy_ms: busy_ms[at],
            energy_mj: energy_mj[at],
            peak_memory_bytes: share.peak_memory_bytes.min(metrics.peak_memory_bytes),
        };
        let tally = Tally {
            span_ms: Some((share.span.start, share.span.end)),
            split_ms: if share.is_split { held_ms } else { 0 },
            may_lack_some: false,
            gpus: vec![gpu],
        };
        Some((share.place?, tally))
    };
    shares.iter().enumerate().filter_map(tally).collect()
}
