//! Answers that add usage up by keys.

use foldhash::HashMap;
use gpuacct_billing::mapping::{Mapping, Payer};
use gpuacct_billing::price::Cost;
use gpuacct_units::period::{Month, Window};
use serde::{Deserialize, Serialize};

use super::cells::{Dim, Dims, Grain, Tally};
use super::pricer::Pricer;
use super::totals::Totals;
use super::{Context, Filter, Group, Groups, Loss, Report, Selection, within_limit};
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

const PAYER_DIMS: [Dim; 3] = [Dim::Account, Dim::User, Dim::Wckey];

impl Key {
    fn dims(self) -> &'static [Dim] {
        match self {
            Self::User => &[Dim::User],
            Self::Project | Self::Department | Self::CostCentre => &PAYER_DIMS,
            Self::Account => &[Dim::Account],
            Self::Partition => &[Dim::Partition],
            Self::Qos => &[Dim::Qos],
            Self::Node => &[Dim::Node],
            Self::GpuType => &[Dim::GpuType],
            Self::Cluster => &[Dim::Cluster],
            Self::Day | Self::Month => &[],
        }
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
    fn of(&mut self, db: &Db, dims: &Dims) -> Result<[Option<i64>; 3]> {
        let labels = PAYER_DIMS.map(|dim| dims.label(dim));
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

/// It is read only if a key needs it, so that a broken file costs only those reports.
pub(super) fn mapping_for(context: &Context, by: &[Key]) -> Result<Option<Mapping>> {
    by.iter().any(|key| key.dims() == PAYER_DIMS).then(|| context.site.mapping()).transpose()
}

/// What one cell adds to a group.
pub(super) fn priced(
    pricer: &mut Pricer,
    dims: &Dims,
    tally: &Tally,
    time_ms: i64,
) -> Result<Group> {
    let mut losses = Vec::new();
    for (id, &(gpu_ms, energy_mj)) in dims.causes().iter().zip(&tally.stakes) {
        losses.push(Loss { id, gpu_ms, cost: pricer.cost(dims, gpu_ms, energy_mj, time_ms)? });
    }
    let cost =
        pricer.cost(dims, tally.usage.allocated_ms, tally.usage.energy_mj.unwrap_or(0), time_ms)?;
    Ok(Group { usage: tally.usage, cost, losses, ..Group::default() })
}

pub(super) fn report(context: &Context, Report { filter, by }: &Report) -> Result<Groups> {
    sum(context, filter, by, None)
}

pub(super) fn sum(
    context: &Context,
    filter: &Filter,
    by: &[Key],
    selection: Option<&Selection>,
) -> Result<Groups> {
    if (1..by.len()).any(|at| by[..at].contains(&by[at])) {
        return Err(Error::Request("a report can have each key only once".into()));
    }
    let Context { db, site, .. } = context;
    let mapping = mapping_for(context, by)?;
    let (is_mapped, mapping) = (mapping.is_some(), mapping.unwrap_or_default());
    let (mut payers, mut pricer) = (Payers { mapping, ..Payers::default() }, Pricer::new(context));
    let dims = by.iter().flat_map(|key| key.dims()).copied().chain(pricer.dims());
    let mut totals = Totals::new(context, filter, selection, dims)?;
    let Some(window) = totals.window()? else { return Ok(Groups::default()) };
    let grain = Grain { by_type: by.contains(&Key::GpuType), by_node: by.contains(&Key::Node) };
    let period_around = |time_ms| match (by.contains(&Key::Day), by.contains(&Key::Month)) {
        (true, _) => site.zone.day_window(time_ms),
        (_, true) => site.zone.month_around(time_ms),
        _ => window,
    };

    let empty = Group { cost: pricer.has_rates().then(Cost::default), ..Group::default() };
    let (mut groups, mut total) = (Vec::new(), empty.clone());
    let mut positions = HashMap::<Box<[_]>, usize>::default();
    let mut start_ms = window.start_ms;
    while start_ms < window.end_ms {
        // Each piece lies in one period and has one set of rates.
        let period = period_around(start_ms);
        let end_ms = period.end_ms.min(window.end_ms).min(pricer.next_change_ms(start_ms));
        let end_ms = end_ms.min(start_ms + totals.piece_ms());
        for (dims, tally) in totals.of(Window { start_ms, end_ms })? {
            let [project, department, cost_centre] =
                if is_mapped { payers.of(db, &dims)? } else { [None; 3] };
            let id = |key: &Key| match key {
                Key::Project => project,
                Key::Department => department,
                Key::CostCentre => cost_centre,
                Key::Day | Key::Month => Some(period.start_ms),
                _ => dims.label(key.dims()[0]),
            };
            let mut part = priced(&mut pricer, &dims, &tally, start_ms)?;
            part.runs = tally.runs(Grain::default(), start_ms == window.start_ms);
            total.absorb(&part);
            part.runs = tally.runs(grain, start_ms == period.start_ms.max(window.start_ms));
            let at = *positions.entry(by.iter().map(id).collect()).or_insert_with(|| {
                groups.push(empty.clone());
                groups.len() - 1
            });
            groups[at].absorb(&part);
        }
        within_limit(groups.len())?;
        start_ms = end_ms;
    }

    let day = |start_ms| site.zone.local(start_ms).date();
    let name = |(key, id): (&Key, Option<i64>)| match key {
        Key::Day => Ok(id.map(|start_ms| day(start_ms).to_string())),
        Key::Month => Ok(id.map(|start_ms| Month::of(day(start_ms)).to_string())),
        Key::Project | Key::Department | Key::CostCentre => {
            Ok(id.map(|at| payers.names[at as usize].clone()))
        }
        _ => db.maybe_text(id),
    };
    for (ids, at) in positions {
        groups[at].keys = by.iter().zip(ids).map(name).collect::<rusqlite::Result<_>>()?;
    }
    groups.retain(|group| group.runs > 0);
    groups.sort_unstable_by(|a, b| a.keys.cmp(&b.keys));
    Ok(Groups { total: if groups.is_empty() { Group::default() } else { total }, groups })
}
