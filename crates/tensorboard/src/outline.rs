//! What a file holds, without the readings themselves, and which of its scalars counts the training's steps.
//!
//! Every scalar has a step, but trainers count different things with it: optimizer steps, validation
//! batches, epochs or samples. Only what is known of the common trainers is relied on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuacct_analysis::logged::Reading;
use gpuacct_units::period::Window;

use crate::event::Scalar;

/// The most tags that are outlined for one file, and the longest tag.
const MAX_TAGS: usize = 10_000;
const MAX_TAG_BYTES: usize = 1024;
/// The usual words for evaluation, in a tag or as a directory.
pub const EVALUATION_NAMES: [&str; 6] =
    ["eval", "evaluation", "test", "val", "valid", "validation"];
/// Hugging Face's Trainer logs these two as it ends.
const TRAINER_RUNTIME: &str = "train/train_runtime";
const TRAINER_RATE: &str = "train/train_steps_per_second";
/// By default it logs, and saves a checkpoint, every so many steps.
const TRAINER_LOGGING_STEPS: i64 = 500;
/// How far its first event may be from where an even pace would put it, as a part of the runtime.
const PACE_TOLERANCE: f64 = 0.05;

#[derive(Default)]
pub struct Outline {
    /// The times of its first and last scalars.
    pub span: Option<Window>,
    pub tags: BTreeMap<String, TagOutline>,
    /// A sentence, if the file is damaged or unreadable.
    pub trouble: Option<String>,
}

pub struct TagOutline {
    /// How often its step changed.
    changes: u64,
    first: Logged,
    last: Logged,
    highest_step: i64,
}

#[derive(Clone, Copy)]
struct Logged {
    time_ms: i64,
    step: i64,
    value: f64,
}

/// Lightning gives each validation batch a step of its own.
fn is_evaluation(tag: &str) -> bool {
    let mut words = tag.split(|letter: char| !letter.is_alphanumeric());
    words.any(|word| EVALUATION_NAMES.iter().any(|name| word.eq_ignore_ascii_case(name)))
}

impl Outline {
    pub fn add(&mut self, Scalar { tag, time_ms, step, value }: Scalar) {
        let instant = Window { start_ms: time_ms, end_ms: time_ms };
        self.span = Some(self.span.map_or(instant, |span| span.hull(instant)));
        let logged = Logged { time_ms, step, value };
        if let Some(known) = self.tags.get_mut(tag) {
            known.changes += u64::from(step != known.last.step);
            known.last = logged;
            known.highest_step = known.highest_step.max(step);
        } else if self.tags.len() < MAX_TAGS && tag.len() <= MAX_TAG_BYTES {
            let first = TagOutline { changes: 0, first: logged, last: logged, highest_step: step };
            self.tags.insert(tag.into(), first);
        }
    }

    /// How often the step of `tag` changed.
    pub fn changes_of(&self, tag: &str) -> u64 {
        self.tags.get(tag).map_or(0, |it| it.changes)
    }

    fn training_tags(&self) -> impl Iterator<Item = (&str, &TagOutline)> {
        self.tags.iter().map(|(tag, it)| (tag.as_str(), it)).filter(|(tag, _)| !is_evaluation(tag))
    }

    /// The tag of training that was logged at the most steps. In a tie the lowest steps win, because
    /// some programs log each scalar a second time, with samples or tokens as the step.
    pub fn main_tag(&self) -> Option<&str> {
        let rank = |(_, it): &(&str, &TagOutline)| (Reverse(it.changes), it.highest_step);
        self.training_tags().min_by_key(rank).map(|(tag, _)| tag)
    }

    /// A tag of training whose steps go more than twice as high as those of `tag`, and so count
    /// something else. It is the one that was logged least often.
    pub fn rival_of(&self, tag: &str) -> Option<&str> {
        let limit = self.tags.get(tag)?.highest_step.saturating_mul(2);
        let rivals =
            self.training_tags().filter(|(_, it)| it.changes > 0 && it.highest_step > limit);
        rivals.min_by_key(|(_, it)| it.changes).map(|(tag, _)| tag)
    }

    /// Whether this is one of Keras's tags that have the epoch as their step.
    pub fn counts_epochs(&self, tag: &str) -> bool {
        let goes_by_one = |it: &TagOutline| it.last.step.abs_diff(it.first.step) <= it.changes;
        tag.starts_with("epoch_") && self.tags.get(tag).is_some_and(goes_by_one)
    }

    /// The tag under which Keras logs its validation by the true step.
    pub fn iterations_tag(&self) -> Option<&str> {
        let mut tags =
            self.tags.iter().filter(|(_, it)| it.changes > 0).map(|(tag, _)| tag.as_str());
        tags.find(|tag| tag.ends_with("_vs_iterations"))
    }

    /// When a Trainer that has finished was at step 0, if it began there and `tag` has its steps.
    ///
    /// After resuming from a checkpoint it still divides all the steps by its own runtime. That
    /// shows in its first event, which then comes too early for its step.
    pub fn trainers_start(&self, tag: &str) -> Option<Reading> {
        let (end, own) = (self.tags.get(TRAINER_RUNTIME)?, self.tags.get(tag)?);
        let (runtime_s, steps) = (end.last.value, end.last.step as f64);
        let rate = self.tags.get(TRAINER_RATE)?.last.value;
        // The rate has three decimals.
        let covers_all_steps = (rate * runtime_s - steps).abs() <= 0.5 + 0.0005 * runtime_s;
        let start_ms = end.last.time_ms.checked_sub((runtime_s * 1e3) as i64)?;
        let time_part = own.first.time_ms.checked_sub(start_ms)? as f64 / 1e3 / runtime_s;
        let is_on_pace = match own.changes {
            0 => end.last.step <= TRAINER_LOGGING_STEPS,
            _ => (own.first.step as f64 / steps - time_part).abs() <= PACE_TOLERANCE,
        };
        let is_one_run = end.first.time_ms == end.last.time_ms && own.last.step == end.last.step;
        (covers_all_steps && is_on_pace && is_one_run)
            .then_some(Reading { time_ms: start_ms, count: 0.0 })
    }
}
