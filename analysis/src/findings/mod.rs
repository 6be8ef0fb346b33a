//! Why a run wasted its GPUs, what is at stake, and what to do.
//!
//! A finding needs its evidence: a rule whose figures are unknown stays silent.

mod bottleneck;
mod fit;
mod gpus;
mod hardware;
mod id;
mod idle;
mod rules;
mod straggler;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use id::{Id, Ids};
pub use rules::Rules;

use crate::run::RunDetail;
use gpuacct_billing::price::Cost;
use gpus::Case;

/// Raise it with any change to what [`Verdict::of`] gives, so that stored runs are judged again.
pub const EDITION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: Id,
    pub severity: Severity,
    pub actor: Actor,
    /// The evidence, in words.
    pub message: String,
    pub evidence: BTreeMap<String, f64>,
    /// The nodes or GPUs that it is about, unless it is about all.
    pub places: Vec<String>,
    /// GPU time at stake.
    pub gpu_ms: u64,
    /// That time, at the run's mean price.
    pub cost: Option<Cost>,
    pub advice: String,
    pub sbatch: Option<String>,
    pub url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Severe,
    Warning,
    Note,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    User,
    Platform,
    Facilities,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Severe => "severe",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

impl Actor {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "the user",
            Self::Platform => "the platform team",
            Self::Facilities => "facilities",
        }
    }
}

impl Finding {
    /// A warning for the user.
    fn new(id: Id, gpu_ms: u64, message: String, advice: impl Into<String>) -> Self {
        Self {
            id,
            severity: Severity::Warning,
            actor: Actor::User,
            message,
            evidence: BTreeMap::new(),
            places: Vec::new(),
            gpu_ms,
            cost: None,
            advice: advice.into(),
            sbatch: None,
            url: None,
        }
    }

    /// Unknown figures are left out.
    fn with<const N: usize>(mut self, figures: [(&str, Option<f64>); N]) -> Self {
        let known = |(name, value): (&str, Option<f64>)| {
            Some((name.to_owned(), (value.filter(|value| value.is_finite())? * 1e3).round() / 1e3))
        };
        self.evidence.extend(figures.into_iter().filter_map(known));
        self
    }
}

/// A kind of GPU that the site hands out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub gpu_type: String,
    pub memory_bytes: u64,
    /// Of its card, for a MIG instance.
    pub fraction: Option<f64>,
}

/// The most serious first.
pub fn judge(run: &RunDetail, rules: &Rules, offers: &[Offer]) -> Vec<Finding> {
    let case = Case::new(run, rules);
    let mut findings = lasting(&case);
    if case.is_judged() {
        findings.extend(straggler::find(&case));
        findings.extend(hardware::throttling(&case));
        findings.extend(fit::find(&case, offers));
    }
    findings.retain(|finding| !rules.disabled.contains(&finding.id));
    let allocated_ms = run.summary.usage.map_or(0, |usage| usage.allocated_ms);
    for finding in &mut findings {
        finding.url = rules.url.get(&finding.id).cloned();
        finding.cost = run.summary.cost.map(|cost| cost.portion(finding.gpu_ms, allocated_ms));
    }
    findings.sort_by_key(|f| (f.severity, !f.id.is_waste(), std::cmp::Reverse(f.gpu_ms), f.id));
    findings
}

/// The findings that need no timeline and no knowledge of the site.
fn lasting(case: &Case) -> Vec<Finding> {
    // A fault is worth telling of even if it ended the job at once, and whoever's job it was.
    let mut findings = Vec::from_iter(hardware::fault(case));
    if case.is_judged() {
        let work = idle::find(case, &mut findings);
        findings.extend(work.iter().flat_map(|work| bottleneck::find(case, work)));
    }
    findings
}

/// What is kept of a run's findings, so that waste can be added up without judging again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Those of waste, and a hardware fault.
    pub ids: Ids,
    /// For each of [`Self::causes`].
    pub wasted_ms: Vec<u64>,
}

impl Verdict {
    pub fn of(run: &RunDetail, rules: &Rules) -> Self {
        let mut findings = lasting(&Case::new(run, rules));
        let is_kept = |id: Id| id.is_waste() || id == Id::HardwareFault;
        findings.retain(|finding| is_kept(finding.id) && !rules.disabled.contains(&finding.id));
        findings.sort_by_key(|finding| finding.id);
        let waste = findings.iter().filter(|finding| finding.id.is_waste());
        Self {
            ids: findings.iter().map(|finding| finding.id).collect(),
            wasted_ms: waste.map(|finding| finding.gpu_ms).collect(),
        }
    }

    pub fn causes(&self) -> Ids {
        Ids(self.ids.0 & Ids::waste().0)
    }
}
