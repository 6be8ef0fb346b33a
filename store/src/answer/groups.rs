//! Answers that add usage up by keys.

use foldhash::HashMap;
use gpuacct_billing::bill::By;
use gpuacct_billing::mapping::Mapping;
use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{Dimension, Filter, Group, Groups, Loss, Origin, Report, Selection};
use gpuacct_units::period::Window;

use super::cells::{Dim, Dims, Grain, Tally};
use super::pricer::Pricer;
use super::totals::Totals;
use super::{Context, within_limit};
use crate::names::{Db, LabelId};
use crate::{Error, Result};

/// What the site's mapping finds a payer by.
const PAYER_ATTRIBUTES: [Dim; 3] = [Dim::Account, Dim::User, Dim::Wckey];

/// The attributes that a dimension's values depend on.
fn attributes(dimension: &Dimension) -> Vec<Dim> {
    match dimension.origin() {
        Origin::Stored(attribute) => vec![attribute],
        Origin::Mapped(_) => PAYER_ATTRIBUTES.into(),
        Origin::Calendar(_) => vec![],
    }
}

/// Numbers the names that the site's mapping gives, so that they group like labels.
#[derive(Default)]
struct PayerNames {
    mapping: Mapping,
    by_labels: HashMap<([Option<LabelId>; 3], By), Option<i64>>,
    numbers: HashMap<String, i64>,
    names: Vec<String>,
}

impl PayerNames {
    /// The number of a cell's project, department or cost centre.
    fn number(&mut self, db: &Db, dims: &Dims, by: By) -> Result<Option<i64>> {
        let labels = PAYER_ATTRIBUTES.map(|attribute| dims.label(attribute));
        if let Some(&number) = self.by_labels.get(&(labels, by)) {
            return Ok(number);
        }
        let [account, user, wckey] = labels.map(|id| db.maybe_text(id));
        let payer = self.mapping.payer(account?.as_deref(), user?.as_deref(), wckey?.as_deref());
        let number = by.in_payer(&payer).map(|name| {
            *self.numbers.entry(name.clone()).or_insert_with(|| {
                self.names.push(name.clone());
                self.names.len() as i64 - 1
            })
        });
        self.by_labels.insert((labels, by), number);
        Ok(number)
    }
}

/// The site's mapping, if a dimension needs it. A broken file then fails only those reports.
pub(super) fn mapping_for(context: &Context, by: &[Dimension]) -> Result<Option<Mapping>> {
    let is_needed = by.iter().any(|dimension| matches!(dimension.origin(), Origin::Mapped(_)));
    is_needed.then(|| context.site.mapping()).transpose()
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
    by: &[Dimension],
    selection: Option<&Selection>,
) -> Result<Groups> {
    if (1..by.len()).any(|at| by[..at].contains(&by[at])) {
        return Err(Error::Request("a report can have each key only once".into()));
    }
    let Context { db, site, .. } = context;
    let mapping = mapping_for(context, by)?.unwrap_or_default();
    let mut payers = PayerNames { mapping, ..PayerNames::default() };
    let mut pricer = Pricer::new(context);
    let dims = by.iter().flat_map(attributes).chain(pricer.dims());
    let mut totals = Totals::new(context, filter, selection, dims)?;
    let Some(window) = totals.window()? else { return Ok(Groups::default()) };
    let grain =
        Grain { by_type: by.contains(&Dimension::GpuType), by_node: by.contains(&Dimension::Node) };
    // By week and month, a week in which a month ends makes two periods.
    let period_around = |time_ms| {
        let periods = by.iter().filter_map(|dimension| dimension.period());
        periods
            .map(|period| period.around(time_ms, &site.zone))
            .reduce(Window::clamp)
            .unwrap_or(window)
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
            let id = |dimension: &Dimension| match dimension.origin() {
                Origin::Stored(attribute) => Ok(dims.label(attribute)),
                Origin::Mapped(by) => payers.number(db, &dims, by),
                Origin::Calendar(_) => Ok(Some(period.start_ms)),
            };
            let ids = by.iter().map(id).collect::<Result<_>>()?;
            let mut part = priced(&mut pricer, &dims, &tally, start_ms)?;
            part.runs = tally.runs(Grain::default(), start_ms == window.start_ms);
            total.absorb(&part);
            part.runs = tally.runs(grain, start_ms == period.start_ms.max(window.start_ms));
            let at = *positions.entry(ids).or_insert_with(|| {
                groups.push(empty.clone());
                groups.len() - 1
            });
            groups[at].absorb(&part);
        }
        within_limit(groups.len())?;
        start_ms = end_ms;
    }

    let name = |(dimension, id): (&Dimension, Option<i64>)| match dimension.origin() {
        Origin::Stored(_) => db.maybe_text(id),
        Origin::Mapped(_) => Ok(id.map(|at| payers.names[at as usize].clone())),
        Origin::Calendar(period) => {
            Ok(id.map(|start_ms| period.name(site.zone.local(start_ms).date())))
        }
    };
    for (ids, at) in positions {
        groups[at].keys = by.iter().zip(ids).map(name).collect::<rusqlite::Result<_>>()?;
    }
    groups.retain(|group| group.runs > 0);
    groups.sort_unstable_by(|a, b| a.keys.cmp(&b.keys));
    Ok(Groups { total: if groups.is_empty() { Group::default() } else { total }, groups })
}
