//! The throughput that a run's program logged, as lines of text and as fields.

use std::path::PathBuf;
use std::sync::Arc;

use gpuacct_analysis::logged::Joined;
use gpuacct_analysis::progress::Output;
use gpuacct_analysis::run::RunDetail;
use gpuacct_units::period::Window;
use gpuacct_units::text;
use serde_json::{Value, json};

use crate::cell::Unit;
use crate::field::Field;
use crate::job::wording::{self, Labelled};
use crate::pricing::Pricing;

/// The fields that a table gains.
pub const IN_TABLE: [&str; 2] = ["tensorboard_per_second", "tensorboard_per_kwh"];

/// What the event files say about a run.
pub struct Outcome {
    pub throughput: Result<Throughput, Problem>,
    /// Files that are damaged or unreadable, and reasons to doubt the figures.
    pub warnings: Vec<String>,
}

pub struct Throughput {
    /// The figures over the whole run.
    pub work: Output,
    /// Work before the first event, or after the last, may be missing from them.
    pub is_lower_bound: bool,
    pub joined: Joined,
    pub tag: String,
    /// What was counted, and where, in words.
    pub origin: String,
    pub files: Vec<PathBuf>,
}

/// Why a run has no throughput.
pub struct Problem {
    /// A few words, which stand in place of the figure.
    pub brief: &'static str,
    /// The particulars, and the fix.
    pub detail: String,
}

impl Throughput {
    /// The speed between the events, which leaves out the time to start and to finish.
    fn logged_per_second(&self) -> Option<f64> {
        self.joined.per_second_in(Window::ALL_TIME)
    }

    /// What was logged but not counted.
    fn remarks(&self) -> Vec<String> {
        let joined = &self.joined;
        let amount = |count| format!("{} {}", text::quantity(count), self.work.unit);
        let mut remarks = Vec::new();
        if joined.echoes > 0 {
            remarks.push(format!(
                "the same counts from {}",
                text::count(joined.echoes, "other writer")
            ));
        }
        if joined.repeated > 0.0 {
            remarks.push(format!("{} done again after going back", amount(joined.repeated)));
        }
        if joined.jumped > 0.0 {
            remarks.push(format!("a jump of {}", amount(joined.jumped)));
        }
        remarks
    }
}

impl Outcome {
    pub fn lines(&self, pricing: &Pricing) -> Vec<Labelled> {
        let Ok(throughput) = &self.throughput else {
            return vec![Labelled { label: "Throughput", text: self.in_brief() }];
        };
        let source = match throughput.joined.first_count() {
            0.0 => "from TensorBoard".into(),
            first => format!("from TensorBoard, from {}", text::quantity(first)),
        };
        let mut lines = wording::work(&throughput.work, &source, pricing);
        if throughput.is_lower_bound {
            for Labelled { label, text } in &mut lines {
                text.insert_str(
                    0,
                    if *label == wording::COST_OF_WORK { "at most " } else { "at least " },
                );
            }
        }
        if let Some(per_second) = throughput.logged_per_second() {
            let text = format!(
                "{} {}/s for {}",
                text::quantity(per_second),
                throughput.work.unit,
                text::duration(throughput.joined.logged_ms() as f64 / 1e3)
            );
            lines.push(Labelled { label: "While logging", text });
        }
        lines.push(Labelled { label: "Counted", text: throughput.origin.clone() });
        let remarks = throughput.remarks();
        if !remarks.is_empty() {
            lines.push(Labelled { label: "Not counted", text: remarks.join("; ") });
        }
        lines
    }

    /// One line, for a task of an array.
    pub fn in_brief(&self) -> String {
        match &self.throughput {
            Ok(Throughput { work, is_lower_bound, .. }) => format!(
                "{}{} {}/s, {} in total, {} per kWh",
                if *is_lower_bound { "at least " } else { "" },
                text::or_unknown(work.per_second, text::quantity),
                work.unit,
                text::quantity(work.count),
                text::or_unknown(work.per_kwh, text::quantity)
            ),
            Err(problem) => format!("unknown: {}", problem.brief),
        }
    }

    /// The warnings, and the problem if there is one.
    pub fn messages(&self) -> Vec<String> {
        self.warnings.iter().cloned().chain(self.problem()).collect()
    }

    fn problem(&self) -> Option<String> {
        self.throughput.as_ref().err().map(|it| format!("{}: {}", it.brief, it.detail))
    }

    fn json(&self) -> Value {
        let known = self.throughput.as_ref().ok();
        let work = known.map(|it| &it.work);
        let joined = known.map(|it| &it.joined);
        let files = known.iter().flat_map(|it| &it.files).map(|path| path.to_string_lossy());
        json!({
            "unit": work.map(|it| &it.unit),
            "count": work.map(|it| it.count),
            "is_lower_bound": known.map(|it| it.is_lower_bound),
            "first_count": joined.map(Joined::first_count),
            "per_second": work.and_then(|it| it.per_second),
            "per_kwh": work.and_then(|it| it.per_kwh),
            "cost_per_unit": work.and_then(|it| it.cost_per_unit),
            "logged_seconds": joined.map(|it| it.logged_ms() as f64 / 1e3),
            "logged_per_second": known.and_then(Throughput::logged_per_second),
            "repeated": joined.map(|it| it.repeated),
            "jumped": joined.map(|it| it.jumped),
            "tag": known.map(|it| &it.tag),
            "files": files.collect::<Value>(),
            "warnings": self.warnings,
            "problem": self.problem(),
        })
    }
}

/// Gives the outcome for any run. Each of a row's fields calls it.
pub type Lookup = Arc<dyn Fn(&RunDetail) -> Arc<Outcome> + Send + Sync>;

/// The fields that a run gains.
pub fn fields(outcome_of: &Lookup) -> Vec<Field<RunDetail>> {
    let figure = |name, title, get: fn(&Output) -> Option<f64>| {
        let outcome_of = outcome_of.clone();
        Field::new(name, title, move |run| {
            Unit::Amount.of(outcome_of(run).throughput.as_ref().ok().and_then(|it| get(&it.work)))
        })
    };
    let outcome_of = outcome_of.clone();
    vec![
        figure("tensorboard_count", "Logged work", |work| Some(work.count)),
        figure("tensorboard_per_second", "Logged/s", |work| work.per_second),
        figure("tensorboard_per_kwh", "Logged/kWh", |work| work.per_kwh),
        Field::nested("tensorboard", move |run| outcome_of(run).json()),
    ]
}
