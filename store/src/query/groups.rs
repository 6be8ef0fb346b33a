//! Answers that add usage up by keys.

use std::collections::HashMap;
use std::ops::ControlFlow;

use gpuacct_analysis::mapping::{Mapping, Payer};
use gpuacct_analysis::period::{Month, Window, Zone};
use gpuacct_analysis::price::Cost;
use gpuacct_analysis::usage::Usage;
use serde::{Deserialize, Serialize};

use super::pricer::Pricer;
use super::scan::{ScannedRun, scan};
use super::{Context, Group, Groups, Report, within_limit};
use crate::names::{Db, LabelId};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    User,
    Project,
    Department,
    CostCentre,
    Account,
    Partition,
    Qos,
    Node,
    GpuType,
    Cluster,
    Day,
    Month,
}

#[derive(Default)]
struct Sum {
    last_run: i64,
    group: Group,
}

impl Sum {
    /// A run's rows arrive together, so counting runs needs no set.
    fn add(&mut self, run: &ScannedRun, usage: Usage, cost: Option<Cost>) {
        self.group.add(usage, cost);
        self.group.runs -=
            u64::from(std::mem::replace(&mut self.last_run, run.at.run) == run.at.run);
    }
}

/// Numbers the names that the site's mapping gives, so that they group like labels.
#[derive(Default)]
struct Payers {
    mapping: Mapping,
    by_labels: HashMap<[Option<LabelId>; 3], [Option<i64>; 3]>,
    numbers: HashMap<String, i64>,
    names: Vec<String>,
}

impl Payers {
    /// Project, department and cost centre.
    fn of(&mut self, db: &Db, run: &ScannedRun) -> Result<[Option<i64>; 3]> {
        let labels = [run.account, run.user, run.wckey];
        if !self.by_labels.contains_key(&labels) {
            let [account, user, wckey] = labels.map(|id| db.maybe_text(id));
            let Payer { project, department, cost_centre, .. } =
                self.mapping.payer(account?.as_deref(), user?.as_deref(), wckey?.as_deref());
            let numbers = [project, department, cost_centre].map(|name| {
                let new = |name: &String| {
                    self.names.push(name.clone());
                    self.names.len() as i64 - 1
                };
                Some(*self.numbers.entry(name?).or_insert_with_key(new))
            });
            self.by_labels.insert(labels, numbers);
        }
        Ok(self.by_labels[&labels])
    }
}

/// Cuts time into the periods that are grouped by.
struct Calendar<'a> {
    zone: &'a Zone,
    unit: Option<Key>,
    last: Window,
}

impl Calendar<'_> {
    /// Each period that `span` may touch within `window`, with the part of the window that is in it.
    fn parts(&mut self, span: Window, window: Window) -> impl Iterator<Item = (Window, Window)> {
        let mut next_ms = Some(span.start_ms.max(window.start_ms));
        std::iter::from_fn(move || {
            let (start_ms, period) = (next_ms?, self.period_of(next_ms?));
            next_ms = Some(period.end_ms).filter(|&end_ms| end_ms < span.end_ms.min(window.end_ms));
            Some((period, Window { start_ms, end_ms: period.end_ms.min(window.end_ms) }))
        })
    }

    fn period_of(&mut self, time_ms: i64) -> Window {
        if !(self.last.start_ms..self.last.end_ms).contains(&time_ms) {
            self.last = match self.unit {
                Some(Key::Day) => self.zone.day_window(time_ms),
                Some(_) => {
                    let day = self.zone.local(self.zone.day_window(time_ms).start_ms).date();
                    self.zone.month_window(Month::of(day))
                }
                None => Window { start_ms: i64::MIN, end_ms: i64::MAX },
            };
        }
        self.last
    }
}

pub(super) fn report(context: &Context, Report { filter, by }: &Report) -> Result<Groups> {
    if (1..by.len()).any(|at| by[..at].contains(&by[at])) {
        return Err(Error::Request("a report can have each key only once".into()));
    }
    let (Context { db, site, .. }, window) = (context, filter.window);
    let is_mapped =
        by.iter().any(|key| matches!(key, Key::Project | Key::Department | Key::CostCentre));
    let mut payers = Payers {
        mapping: if is_mapped { site.mapping()? } else { Mapping::default() },
        ..Payers::default()
    };
    let unit = [Key::Day, Key::Month].into_iter().find(|unit| by.contains(unit));
    let mut calendar = Calendar { zone: &site.zone, unit, last: Window { start_ms: 0, end_ms: 0 } };
    let (mut sums, mut total, mut pricer) =
        (HashMap::<Vec<_>, Sum>::new(), Sum::default(), Pricer::new(context));

    scan(context, filter, None, |run| {
        let [project, department, cost_centre] =
            if is_mapped { payers.of(db, run)? } else { [None; 3] };
        for row in &run.rows {
            for (period, part) in calendar.parts(row.span, window) {
                let Some(usage) = row.usage.clip(row.span, part) else { continue };
                let id = |key: &Key| match key {
                    Key::User => run.user,
                    Key::Project => project,
                    Key::Department => department,
                    Key::CostCentre => cost_centre,
                    Key::Account => run.account,
                    Key::Partition => run.partition,
                    Key::Qos => run.qos,
                    Key::Cluster => Some(run.cluster),
                    Key::Node => row.node,
                    Key::GpuType => row.gpu_type,
                    Key::Day | Key::Month => Some(period.start_ms),
                };
                let cost = pricer.cost(run, row, part)?;
                sums.entry(by.iter().map(id).collect()).or_default().add(run, usage, cost);
                total.add(run, usage, cost);
            }
            within_limit(sums.len())?;
        }
        Ok(ControlFlow::Continue(()))
    })?;

    let day = |start_ms| site.zone.local(start_ms).date();
    let name = |(key, id): (&Key, Option<i64>)| match key {
        Key::Day => Ok(id.map(|start_ms| day(start_ms).to_string())),
        Key::Month => Ok(id.map(|start_ms| Month::of(day(start_ms)).to_string())),
        Key::Project | Key::Department | Key::CostCentre => {
            Ok(id.map(|at| payers.names[at as usize].clone()))
        }
        _ => db.maybe_text(id),
    };
    let mut groups = Vec::new();
    for (ids, sum) in sums {
        groups.push(Group {
            keys: by.iter().zip(ids).map(name).collect::<rusqlite::Result<_>>()?,
            ..sum.group
        });
    }
    groups.sort_by(|a, b| a.keys.cmp(&b.keys));
    Ok(Groups { groups, total: total.group })
}
