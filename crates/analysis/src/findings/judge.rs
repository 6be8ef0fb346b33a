//! Applies every rule to a run.

use super::case::Case;
use super::finding::{Actor, Finding};
use super::id::{Id, Ids};
use super::margins::Margins;
use super::rules::Rules;
use super::site::Site;
use super::{advice, bottleneck, ending, fit, hardware, host, idle, steps, straggler, stretches};
use crate::run::RunDetail;

/// Raise it with any change to what [`StoredFindings::of`] gives, so that stored runs are judged again.
pub const EDITION: u32 = 8;

/// All findings of a run, the most serious first. They have no cost yet.
pub fn judge(run: &RunDetail, rules: &Rules, site: &Site) -> Vec<Finding> {
    let case = Case::new(run, rules);
    let mut findings = verdicts(&case, site);
    for finding in &mut findings {
        finding.url = rules.url.get(&finding.id).cloned();
    }
    stretches::add_to(&mut findings, &case);
    steps::name_in(&mut findings, &case);
    findings
}

/// The same, without what only helps to show them.
fn verdicts<'a>(case: &'a Case<'a>, site: &Site) -> Vec<Finding> {
    let Case { run, rules, .. } = case;
    let mut findings = waste_and_faults(case);
    if case.is_judged() {
        findings.extend(hardware::throttling(case));
        let is_fair = |it: &Finding| it.actor != Actor::User || case.is_users_doing();
        // A GPU that is stuck, or was left idle, differs from the others for that reason.
        let is_told = |odd: &Finding| {
            let has_it = |it: &Finding| it.id.is_waste() && it.places == odd.places;
            odd.actor == Actor::User && findings.iter().any(has_it)
        };
        let straggler = straggler::find(case).filter(|it| is_fair(it) && !is_told(it));
        findings.extend(straggler);
    }
    // Memory often runs out in the first seconds.
    if !case.has_failed_hardware() && !rules.exempt.covers(&run.summary.job) {
        findings.extend(ending::out_of_memory(case));
    }
    if case.is_users_doing() {
        findings.extend(ending::timed_out(case, &findings, site));
        findings.extend(fit::find(case, site));
        findings.extend(host::excess(case));
    }
    findings.retain(|finding| !case.is_disabled(finding.id));
    findings.sort_by_key(|f| (f.severity, !f.id.is_waste(), std::cmp::Reverse(f.gpu_ms), f.id));
    advice::reconcile(&mut findings);
    findings
}

fn waste_and_faults<'a>(case: &'a Case<'a>) -> Vec<Finding> {
    // A fault is worth telling of even if it ended the job at once, and whoever's job it was.
    let mut findings = Vec::from_iter(hardware::fault(case));
    if case.is_users_doing() {
        findings.extend(host::stranding(case));
        let work = idle::find(case, &mut findings);
        findings.extend(work.iter().flat_map(|work| bottleneck::find(case, work)));
    }
    // The measured GPUs may have been waiting for the others. That one never worked beside one that
    // did needs no word from the others.
    findings.retain(|it| case.is_whole || !it.id.is_waste() || it.id == Id::UnusedGpus);
    findings
}

/// What is kept of a run's findings, so that they can be searched and added up without judging again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredFindings {
    /// Its findings, those of [`Ids::UNSETTLED`] that it may have, and [`Ids::STRANDS`].
    pub ids: Ids,
    /// The wasted GPU time for each of [`Self::causes`].
    pub wasted_ms: Vec<u64>,
    pub margins: Margins,
}

impl StoredFindings {
    pub fn of(run: &RunDetail, rules: &Rules) -> Self {
        let case = Case::new(run, rules);
        let mut stored = Self::keeping(verdicts(&case, &Site::default()));
        let is_possible = |id: &Id| {
            case.is_users_doing()
                && !case.is_disabled(*id)
                && !advice::is_silenced(*id, stored.ids.settled())
        };
        let possible: Ids = fit::possible(&case).filter(is_possible).collect();
        stored.ids = Ids(stored.ids.settled().0 | possible.0);
        if !host::stranded_gpus(run).is_empty() {
            stored.ids.0 |= Ids::STRANDS.0;
        }
        stored.margins = *case.margins.borrow();
        stored
    }

    /// What is kept of these findings.
    pub fn keeping(mut findings: Vec<Finding>) -> Self {
        findings.sort_by_key(|finding| finding.id);
        let waste = findings.iter().filter(|finding| finding.id.is_waste());
        Self {
            ids: findings.iter().map(|finding| finding.id).collect(),
            wasted_ms: waste.map(|finding| finding.gpu_ms).collect(),
            margins: Margins::default(),
        }
    }

    /// The findings of waste.
    pub fn causes(&self) -> Ids {
        Ids(self.ids.0 & Ids::waste().0)
    }
}
