//! Answers that add usage up by keys.

use std::collections::HashMap;
use std::ops::ControlFlow;

use gpuacct_analysis::bill::{self, Charge};
use gpuacct_analysis::period::{Month, Window, Zone};
use gpuacct_analysis::usage::Usage;
use serde::{Deserialize, Serialize};

use super::scan::{ScannedRun, scan};
use super::{Chargeback, Context, Filter, Group, Groups, Report, Statement, within_limit};
use crate::ledger::LedgerRow;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    User,
    Project,
    Account,
    Partition,
    Qos,
    Node,
    GpuType,
    Cluster,
    Day,
    Month,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    runs: u64,
    last_run: i64,
    usage: Usage,
}

impl Sum {
    /// A run's rows arrive together, so counting runs needs no set.
    fn add(&mut self, run: &ScannedRun, usage: Usage) {
        self.runs += u64::from(self.last_run != run.at.run);
        self.last_run = run.at.run;
        self.usage += usage;
    }
}

/// Cuts time into the periods that are grouped by.
struct Calendar<'a> {
    zone: &'a Zone,
    unit: Option<Key>,
    last: Window,
}

impl Calendar<'_> {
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

/// Adds up each ledger row's part of each `unit` (a day or a month) under the key that
/// `key_of` gives it. Also returns the total.
fn sum_by<K: Eq + std::hash::Hash>(
    context: &Context,
    filter: &Filter,
    unit: Option<Key>,
    key_of: impl Fn(&ScannedRun, &LedgerRow, Window) -> K,
) -> Result<(HashMap<K, Sum>, Sum)> {
    let window = filter.window;
    let mut calendar =
        Calendar { zone: &context.site.zone, unit, last: Window { start_ms: 0, end_ms: 0 } };
    let (mut sums, mut total) = (HashMap::<K, Sum>::new(), Sum::default());
    scan(context, filter, None, |run| {
        for row in &run.rows {
            let mut from_ms = row.span.start_ms.max(window.start_ms);
            loop {
                let period = calendar.period_of(from_ms);
                let part = Window { start_ms: from_ms, end_ms: period.end_ms.min(window.end_ms) };
                if let Some(usage) = row.usage.clip(row.span, part) {
                    sums.entry(key_of(run, row, period)).or_default().add(run, usage);
                    total.add(run, usage);
                }
                from_ms = period.end_ms;
                if from_ms >= row.span.end_ms.min(window.end_ms) {
                    break;
                }
            }
        }
        within_limit(sums.len())?;
        Ok(ControlFlow::Continue(()))
    })?;
    Ok((sums, total))
}

pub(super) fn report(context: &Context, Report { filter, by }: &Report) -> Result<Groups> {
    if (1..by.len()).any(|at| by[..at].contains(&by[at])) {
        return Err(Error::Request("a report can have each key only once".into()));
    }
    let unit = [Key::Day, Key::Month].into_iter().find(|unit| by.contains(unit));
    let (sums, total) = sum_by(context, filter, unit, |run, row, period| {
        let id = |key: &Key| match key {
            Key::User => run.user,
            Key::Project | Key::Account => run.account,
            Key::Partition => run.partition,
            Key::Qos => run.qos,
            Key::Cluster => Some(run.cluster),
            Key::Node => row.node,
            Key::GpuType => row.gpu_type,
            Key::Day | Key::Month => Some(period.start_ms),
        };
        by.iter().map(id).collect::<Vec<_>>()
    })?;

    let day = |start_ms| context.site.zone.local(start_ms).date();
    let name = |(key, id): (&Key, Option<i64>)| match key {
        Key::Day => Ok(id.map(|start_ms| day(start_ms).to_string())),
        Key::Month => Ok(id.map(|start_ms| Month::of(day(start_ms)).to_string())),
        _ => context.db.maybe_text(id),
    };
    let mut groups = Vec::new();
    for (ids, Sum { runs, usage, .. }) in sums {
        let keys = by.iter().zip(ids).map(name).collect::<rusqlite::Result<_>>()?;
        groups.push(Group { keys, runs, usage });
    }
    groups.sort_by(|a, b| a.keys.cmp(&b.keys));
    Ok(Groups { groups, total: Group { keys: vec![], runs: total.runs, usage: total.usage } })
}

pub(super) fn chargeback(context: &Context, question: &Chargeback) -> Result<Statement> {
    let Context { db, site, .. } = context;
    let filter =
        Filter { window: site.zone.month_window(question.month), ..question.filter.clone() };
    // Rates change only at midnight.
    let (sums, _) = sum_by(context, &filter, Some(Key::Day), |run, row, day| {
        (run.account, row.gpu_type, row.is_mig, day.start_ms)
    })?;
    let mut charges = Vec::new();
    for ((account, gpu_type, is_mig, day_ms), sum) in sums {
        let (account, gpu_type) = (db.maybe_text(account)?, db.maybe_text(gpu_type)?);
        let day = site.zone.local(day_ms).date();
        charges.push(Charge { account, gpu_type, is_mig, day, usage: sum.usage });
    }
    let lines =
        bill::lines(charges, &site.rates).map_err(|error| Error::Request(error.to_string()))?;
    Ok(Statement { lines, currency: site.currency.clone() })
}
