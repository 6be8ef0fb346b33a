//! What stands out in a fleet.

use gpuacct_record::OutsideProcess;
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use serde::Serialize;

use super::totals::{Fleet, FleetPeriod};
use crate::findings::{Actor, Rules};

const NEAR_CAPACITY_PERCENT: f64 = 80.0;
/// Below this allocation, waits say more about limits than about demand.
pub(super) const BUSY_PERCENT: f64 = 50.0;
const MIN_TREND_STEPS: usize = 6;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remark {
    pub id: &'static str,
    pub actor: Actor,
    #[serde(flatten)]
    pub subject: Subject,
    /// It begins with the subject's label.
    pub message: String,
    /// What to type next. Pages leave it out.
    pub command: Option<String>,
}

/// The card or node that a remark is about. It is empty for the whole fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Subject {
    pub place: Option<String>,
    pub cluster: Option<String>,
    pub node: Option<String>,
    pub uuid: Option<String>,
    /// A job that the message names.
    pub job_id: Option<String>,
    /// The place, and its cluster at a site that has several.
    #[serde(skip)]
    pub label: String,
}

impl Remark {
    /// `rest` follows the subject's label.
    pub(super) fn new(id: &'static str, subject: Subject, rest: String) -> Self {
        let message = format!("{}{rest}", subject.label);
        Self { id, actor: Actor::Platform, subject, message, command: None }
    }

    pub(super) fn with_command(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }

    /// The remark as a terminal shows it.
    pub fn line(&self) -> String {
        let command = self.command.as_ref().map(|command| format!(" Run `{command}`."));
        format!("{}: {}{}", self.id, self.message, command.unwrap_or_default())
    }
}

impl Fleet {
    /// The remarks, the gravest kind first, with dates in `zone`.
    pub fn remarks(&self, outside: &[OutsideProcess], rules: &Rules, zone: &Zone) -> Vec<Remark> {
        let mut remarks = self.failing_cards(zone);
        remarks.extend(self.troubled_nodes(zone));
        remarks.extend(self.hot_cards(rules));
        remarks.extend(self.odd_cards(rules));
        remarks.extend(outside.iter().map(|process| self.outside_process(process, zone)));
        if self.is_whole {
            remarks.extend(self.nodes_over_time(zone));
            remarks.extend(self.trends());
        }
        remarks
    }

    pub(super) fn subject(&self, cluster: &str, node: Option<&str>, place: String) -> Subject {
        Subject {
            label: match self.present.has_clusters {
                true => format!("{place} on {cluster}"),
                false => place.clone(),
            },
            place: Some(place),
            cluster: Some(cluster.into()),
            node: node.map(Into::into),
            ..Subject::default()
        }
    }

    /// Compares the last third of the steps with the first.
    fn trends(&self) -> Vec<Remark> {
        let third = self.steps.len() / 3;
        let early = &self.steps[..third];
        let late = &self.steps[self.steps.len() - third..];
        let waits_s = typical_wait_s(early).zip(typical_wait_s(late));
        let Some((early, late)) = FleetPeriod::sum(early).zip(FleetPeriod::sum(late)) else {
            return vec![];
        };
        if self.steps.len() < MIN_TREND_STEPS || late.window.length_ms() < DAY_MS as u64 {
            return vec![];
        }
        let remark = |id, message| Remark::new(id, Subject::default(), message);
        let mut remarks = Vec::new();
        if let Some((from, to)) = early.allocated_percent().zip(late.allocated_percent())
            && to >= NEAR_CAPACITY_PERCENT
        {
            let [from_text, to_text] = [from, to].map(text::percent);
            let course = if to - from >= 5.0 {
                format!("rose from {from_text} to")
            } else {
                "stands at".into()
            };
            let message = format!(
                "Allocation {course} {to_text} of capacity. Look at the waste before buying more."
            );
            remarks
                .push(remark("near-capacity", message).with_command("gpuacct underused -a".into()));
        }
        if let Some((from, to)) = waits_s
            && late.allocated_percent().is_none_or(|percent| percent >= BUSY_PERCENT)
            && to >= 2.0 * from
            && to - from >= 300.0
        {
            let [from, to] = [from, to].map(text::duration);
            remarks.push(remark(
                "waits-growing",
                format!("On a typical day, the mean wait in the queue grew from {from} to {to}."),
            ));
        }
        remarks
    }
}

/// The median of the steps' mean waits, which one day's outlier does not move.
fn typical_wait_s(steps: &[FleetPeriod]) -> Option<f64> {
    let mut waits_s: Vec<_> = steps.iter().filter_map(FleetPeriod::mean_wait_s).collect();
    waits_s.sort_by(f64::total_cmp);
    waits_s.get(waits_s.len().checked_sub(1)? / 2).copied()
}
