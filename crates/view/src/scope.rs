//! Says in words which jobs a filter selects, and which of them its window cuts.

use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::query::Filter;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::{Window, Zone};
use gpuacct_units::{clock, text};

/// Describes the window and the filters in words.
pub fn describe(filter: &Filter, zone: &Zone) -> String {
    let Window { start_ms, end_ms } = filter.window;
    let end = if end_ms == Window::ALL_TIME.end_ms {
        "now".into()
    } else {
        clock::to_the_second(end_ms, zone)
    };
    let mut parts = vec![match start_ms {
        0 => format!("up to {end}"),
        _ => format!("from {} to {end} ({})", clock::to_the_second(start_ms, zone), zone.name()),
    }];
    parts.extend(filters(filter));
    parts.join(", ")
}

/// Describes each filter other than the window, as in `account physics`.
pub fn filters(filter: &Filter) -> Vec<String> {
    let mut parts = Vec::new();
    if let Some(owner) = &filter.owner {
        parts.push(format!("user {owner} only (-a is for everyone)"));
    }
    let job_ids = filter.job_ids.iter().map(JobId::to_string).collect();
    let cards = filter.cards.iter().map(ToString::to_string).collect();
    for (noun, values) in [
        ("user", &filter.users),
        ("account", &filter.accounts),
        ("project", &filter.projects),
        ("department", &filter.departments),
        ("partition", &filter.partitions),
        ("QOS", &filter.qos),
        ("cluster", &filter.clusters),
        ("state", &filter.states),
        ("node", &filter.nodes),
        ("job", &job_ids),
        ("name", &filter.names),
        ("program", &filter.programs),
        ("card", &cards),
    ] {
        if !values.is_empty() {
            parts.push(format!("{noun} {}", text::fit(&values.join(","), 60)));
        }
    }
    parts
}

/// Counts the listed runs that reach beyond a window, whose rows are not the whole job's figures.
pub struct Clipped {
    window: Window,
    count: usize,
    first_ids: Vec<String>,
}

impl Clipped {
    pub fn by(window: Window) -> Self {
        Self { window, count: 0, first_ids: vec![] }
    }

    /// `ids` are the first of the `count` runs.
    pub fn counted(window: Window, count: usize, ids: &[JobId]) -> Self {
        Self { window, count, first_ids: ids.iter().map(JobId::to_string).collect() }
    }

    /// The note for all of `runs`.
    pub fn note_for<'a>(
        runs: impl IntoIterator<Item = &'a RunSummary>,
        window: Window,
    ) -> Option<String> {
        let mut clipped = Self::by(window);
        runs.into_iter().for_each(|run| clipped.add(run));
        clipped.note()
    }

    pub fn add(&mut self, run: &RunSummary) {
        if run.span.clamp(self.window) != run.span {
            self.count += 1;
            if self.first_ids.len() < text::MAX_NAMED {
                self.first_ids.push(run.id().to_string());
            }
        }
    }

    /// None if every run lies inside the window.
    pub fn note(&self) -> Option<String> {
        (self.count > 0).then(|| {
            format!(
                "{} ran partly outside this window: {}. Run time is that of the whole run, but GPU \
                 time, efficiency, energy, cost and waste are only those inside the window.",
                text::count(self.count, "job"),
                text::first_of(&self.first_ids, self.count)
            )
        })
    }
}
