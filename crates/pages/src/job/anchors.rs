//! The ids of the parts of one run's section, and the links within a page and from it.

use gpuacct_analysis::run::{RunDetail, RunSummary};

/// Words, which may lead somewhere.
pub struct Link {
    pub text: String,
    pub href: Option<String>,
}

impl Link {
    pub fn new(text: &str, href: Option<String>) -> Self {
        Self { text: gpuacct_units::text::printable(text).into(), href }
    }

    pub fn within_page(text: &str, anchor: &str) -> Self {
        Self::new(text, Some(format!("#{anchor}")))
    }
}

/// The ids hold no names, and stay the same while a running job's page is refreshed.
pub struct Anchors(String);

impl Anchors {
    pub fn new(run: &RunSummary) -> Self {
        Self(format!("run-{}-{}", run.job.job_id, run.job.start_s))
    }

    pub fn of(&self, part: &str) -> String {
        format!("{}-{part}", self.0)
    }

    /// By its position among the run's steps.
    pub fn step(&self, position: usize) -> String {
        self.of(&format!("step-{position}"))
    }

    pub fn gpu(&self, run: &RunDetail, node: &str, number: u32) -> String {
        let position = run.nodes.iter().position(|it| it.node == node).unwrap_or(0);
        self.of(&format!("gpu-{position}-{number}"))
    }
}
