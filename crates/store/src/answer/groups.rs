//! Answers that add usage up by dimensions.

use foldhash::HashMap;
use gpuacct_billing::bill::By;
use gpuacct_billing::mapping::JobNames;
use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{
    Attribute, Dimension, Filter, Group, Groups, Loss, Origin, Report, Selection,
};
use gpuacct_units::period::Window;
use time::Date;

use super::reply_size::{MIN_GROUP_BYTES, ReplySize};
use crate::db::Numbering;
use crate::derived::cell_key::CellKey;
use crate::derived::cells::{CellSums, Counting, contribute};
use crate::derived::context::{Context, within_limit};
use crate::derived::payers::Payers;
use crate::derived::pricer::Pricer;
use crate::derived::scan::ScannedRun;
use crate::derived::totals::Totals;
use crate::error::{Error, Result};
use crate::tables::labels::LabelId;

/// What the site's mapping finds a payer by.
const PAYER_ATTRIBUTES: [Attribute; 4] =
    [Attribute::Account, Attribute::User, Attribute::Wckey, Attribute::Cluster];

/// A cell's values of those.
type PayerLabels = [Option<LabelId>; 4];

/// The attributes that a dimension's values depend on.
fn attributes(dimension: &Dimension) -> Vec<Attribute> {
    match dimension.origin() {
        Origin::Stored(attribute) => vec![attribute],
        Origin::Mapped(_) => PAYER_ATTRIBUTES.into(),
        Origin::Calendar(_) => vec![],
    }
}

/// Numbers the names that the site's mapping gives, so that they group like labels.
#[derive(Default)]
struct PayerNames {
    by_labels: HashMap<(PayerLabels, By, Date), Option<i64>>,
    numbers: HashMap<String, i64>,
    names: Vec<String>,
}

impl PayerNames {
    /// The number of a cell's project, department or cost centre on `day`.
    fn number(
        &mut self,
        context: &Context,
        key: &CellKey,
        by: By,
        day: Date,
    ) -> Result<Option<i64>> {
        let labels = PAYER_ATTRIBUTES.map(|attribute| key.label(attribute));
        if let Some(&number) = self.by_labels.get(&(labels, by, day)) {
            return Ok(number);
        }
        let [account, user, wckey, cluster] = labels.map(|id| context.db.maybe_text(id));
        let payer = context.payers()?.of(
            context,
            JobNames::of(&[account?, user?, wckey?, cluster?]),
            day,
        )?;
        let number = by.in_payer(&payer).map(|name| {
            *self.numbers.entry(name.clone()).or_insert_with(|| {
                self.names.push(name.clone());
                self.names.len() as i64 - 1
            })
        });
        self.by_labels.insert((labels, by, day), number);
        Ok(number)
    }
}

/// The payers, if a dimension needs them. A broken mapping then fails only those reports.
pub fn payers_for<'a>(context: &'a Context, by: &[Dimension]) -> Result<Option<&'a Payers>> {
    let is_needed = by.iter().any(|dimension| matches!(dimension.origin(), Origin::Mapped(_)));
    is_needed.then(|| context.payers()).transpose()
}

/// What one cell adds to a group. The rates must not change during `piece`.
fn priced(pricer: &mut Pricer, key: &CellKey, sums: &CellSums, piece: Window) -> Result<Group> {
    let mut losses = Vec::new();
    for (id, share) in key.causes().iter().zip(&sums.waste) {
        let cost = pricer.usage_cost(key, &share.of(&sums.usage), piece)?;
        losses.push(Loss { id, gpu_ms: share.time.0, cost });
    }
    let cost = pricer.usage_cost(key, &sums.usage, piece)?;
    Ok(Group { usage: pricer.with_co2e(sums.usage, piece)?, cost, losses, ..Group::default() })
}

/// What one run adds to a group during `window`: its usage, and the waste of its stored findings.
pub fn of_run(pricer: &mut Pricer, run: &ScannedRun, window: Window) -> Result<Group> {
    let mut part = Group { cost: pricer.has_rates().then(Cost::default), ..Group::default() };
    for piece in pricer.changes.pieces(window) {
        let mut cells = Vec::new();
        contribute(run, piece, true, |key, sums| cells.push((key, sums)));
        for (key, sums) in cells {
            part.absorb(&priced(pricer, &key, &sums, piece)?);
        }
    }
    Ok(part)
}

pub fn report(
    context: &Context,
    Report { filter, by }: &Report,
    size: &ReplySize,
) -> Result<Groups> {
    sum(context, filter, by, None, size)
}

/// Adds up the runs that the filter selects. With `selection`, it adds up their waste too.
pub fn sum(
    context: &Context,
    filter: &Filter,
    by: &[Dimension],
    selection: Option<&Selection>,
    size: &ReplySize,
) -> Result<Groups> {
    if (1..by.len()).any(|at| by[..at].contains(&by[at])) {
        return Err(Error::Request("a report can have each key only once".into()));
    }
    let Context { db, site, .. } = context;
    let payer_changes = payers_for(context, by)?.map(|it| it.changes(context, filter.window));
    let payer_changes = payer_changes.transpose()?.unwrap_or_default();
    let scheme = context.scheme()?;
    // The day from which the payers at a time have held.
    let mapping_day =
        |time_ms| *payer_changes.range(..=scheme.day_at(time_ms)).next_back().unwrap_or(&Date::MIN);
    let mut payers = PayerNames::default();
    let mut pricer = Pricer::new(context)?;
    let kept_apart = by.iter().flat_map(attributes).chain(pricer.attributes());
    let mut totals = Totals::new(context, filter, selection, kept_apart)?;
    let Some(window) = totals.window()? else { return Ok(Groups::default()) };
    let counting = Counting {
        per_type: by.contains(&Dimension::GpuType),
        per_node: by.contains(&Dimension::Node),
    };
    // By week and month, a week in which a month ends makes two periods.
    let period_around = |time_ms| {
        let periods = by.iter().filter_map(|dimension| dimension.period());
        periods
            .map(|period| period.around(time_ms, &site.zone))
            .reduce(Window::clamp)
            .unwrap_or(window)
    };

    let empty = Group { cost: pricer.has_rates().then(Cost::default), ..Group::default() };
    let mut groups = Vec::new();
    let mut total = empty.clone();
    let mut keys = Numbering::<Vec<Option<i64>>>::default();
    let mut ids = Vec::new();
    let mut start_ms = window.start_ms;
    while start_ms < window.end_ms {
        // Each piece lies in one period and has one set of rates and payers.
        let period = period_around(start_ms);
        let end_ms = period.end_ms.min(window.end_ms).min(start_ms + totals.piece_ms());
        let piece = pricer.changes.first_piece(Window { start_ms, end_ms });
        let (_, piece) = scheme.cut_at(piece, &payer_changes)[0];
        let (day, day_before) = (mapping_day(start_ms), mapping_day(start_ms - 1));
        for (key, sums) in totals.of(piece)? {
            let mut has_new_payer = false;
            ids.clear();
            for dimension in by {
                ids.push(match dimension.origin() {
                    Origin::Stored(attribute) => key.label(attribute),
                    Origin::Mapped(by) => {
                        let id = payers.number(context, &key, by, day)?;
                        has_new_payer |= day != day_before
                            && payers.number(context, &key, by, day_before)? != id;
                        id
                    }
                    Origin::Calendar(_) => Some(period.start_ms),
                });
            }
            let mut part = priced(&mut pricer, &key, &sums, piece)?;
            part.runs = sums.runs(Counting::ONCE, start_ms == window.start_ms);
            total.absorb(&part);
            part.runs = sums
                .runs(counting, has_new_payer || start_ms == period.start_ms.max(window.start_ms));
            let at = keys.number(&ids[..]) as usize - 1;
            if at == groups.len() {
                groups.push(empty.clone());
            }
            groups[at].absorb(&part);
        }
        within_limit(groups.len())?;
        size.require_room(groups.len() * MIN_GROUP_BYTES)?;
        start_ms = piece.end_ms;
    }

    let name = |dimension: Dimension, id: Option<i64>| match dimension.origin() {
        Origin::Stored(Attribute::Program | Attribute::JobName) => {
            Ok(id.and_then(|number| db.own_names.borrow().get(number as u32).cloned()))
        }
        Origin::Stored(_) => db.maybe_text(id),
        Origin::Mapped(_) => Ok(id.map(|at| payers.names[at as usize].clone())),
        Origin::Calendar(period) => {
            Ok(id.map(|start_ms| period.name(site.zone.local(start_ms).date())))
        }
    };
    let groups = in_order(groups, keys.values(), by, name)?;
    Ok(Groups { total: if groups.is_empty() { Group::default() } else { total }, groups })
}

/// Gives the groups that have runs their keys, and sorts them by those. `ids` are each group's.
/// A name is looked up and compared only once, however many groups have it.
fn in_order(
    mut groups: Vec<Group>,
    ids: &[Vec<Option<i64>>],
    by: &[Dimension],
    name: impl Fn(Dimension, Option<i64>) -> rusqlite::Result<Option<String>>,
) -> Result<Vec<Group>> {
    let mut order = Vec::from_iter((0..groups.len()).filter(|&at| groups[at].runs > 0));
    groups.iter_mut().for_each(|group| group.keys = vec![None; by.len()]);
    for (position, &dimension) in by.iter().enumerate().rev() {
        let mut known = Numbering::default();
        let places =
            Vec::from_iter(ids.iter().map(|ids| known.number(&ids[position]) as usize - 1));
        let names = known.values().iter().map(|&id| name(dimension, id));
        let names = names.collect::<rusqlite::Result<Vec<_>>>()?;
        let mut sorted = Vec::from_iter(&names);
        sorted.sort_unstable();
        let ranks =
            Vec::from_iter(names.iter().map(|name| sorted.partition_point(|it| *it < name)));
        order.sort_by_key(|&at| ranks[places[at]]);
        for (group, &place) in groups.iter_mut().zip(&places) {
            group.keys[position].clone_from(&names[place]);
        }
    }
    Ok(order.into_iter().map(|at| std::mem::take(&mut groups[at])).collect())
}
