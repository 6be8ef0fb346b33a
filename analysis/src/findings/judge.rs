//! Applies every rule to a run.

use super::case::Case;
use super::finding::{Finding, Offer};
use super::id::{Id, Ids};
use super::rules::Rules;
use super::{bottleneck, fit, hardware, idle, straggler};
use crate::run::RunDetail;

/// Raise it with any change to what [`StoredFindings::of`] gives, so that stored runs are judged again.
pub const EDITION: u32 = 2;

/// All findings of a run, the most serious first. `offers` are the site's other GPU types.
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
pub struct StoredFindings {
    /// The findings of waste, and a hardware fault.
    pub ids: Ids,
    /// The wasted GPU time for each of [`Self::causes`].
    pub wasted_ms: Vec<u64>,
}

impl StoredFindings {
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

    /// The findings of waste.
    pub fn causes(&self) -> Ids {
        Ids(self.ids.0 & Ids::waste().0)
    }
}
