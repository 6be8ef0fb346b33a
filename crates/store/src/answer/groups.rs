//! Answers that add usage up by dimensions.

use foldhash::HashMap;
use gpuacct_billing::bill::By;
use gpuacct_billing::mapping::JobNames;
use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{
    Attribute, Dimension, Filter, Group, Groups, Loss, Origin, Report, Selection,
};
use gpuacct_units::order::arrange;
use gpuacct_units::period::Window;
use smallvec::SmallVec;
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

/// A group's number for each dimension. Zero is unknown.
type KeyIds = SmallVec<[u32; 4]>;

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
    by_labels: HashMap<(PayerLabels, By, Date), u32>,
    names: Numbering<String>,
}

impl PayerNames {
    /// The number of a cell's project, department or cost centre on `day`, or zero.
    fn number(&mut self, context: &Context, key: &CellKey, by: By, day: Date) -> Result<u32> {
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
        let number = by.in_payer(&payer).map_or(0, |name| self.names.number(name));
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

    let mut groups = Vec::new();
    let mut total = Group { cost: pricer.has_rates().then(Cost::default), ..Group::default() };
    let mut keys = Numbering::<KeyIds>::default();
    let mut period_starts_ms = Numbering::default();
    let mut start_ms = window.start_ms;
    while start_ms < window.end_ms {
        // Each piece lies in one period and has one set of rates and payers.
        let period = period_around(start_ms);
        let end_ms = period.end_ms.min(window.end_ms).min(start_ms + totals.piece_ms());
        let piece = pricer.changes.first_piece(Window { start_ms, end_ms });
        let (_, piece) = scheme.cut_at(piece, &payer_changes)[0];
        let (day, day_before) = (mapping_day(start_ms), mapping_day(start_ms - 1));
        let period_id = period_starts_ms.number(&period.start_ms);
        let cells = totals.of(piece)?;
        groups.reserve(totals.cell_count());
        keys.reserve(totals.cell_count().saturating_sub(groups.len()));
        for (key, sums) in cells {
            let mut has_new_payer = false;
            let mut ids = KeyIds::new();
            for dimension in by {
                ids.push(match dimension.origin() {
                    Origin::Stored(attribute) => key.label(attribute).unwrap_or(0) as u32,
                    Origin::Mapped(by) => {
                        let id = payers.number(context, &key, by, day)?;
                        has_new_payer |= day != day_before
                            && payers.number(context, &key, by, day_before)? != id;
                        id
                    }
                    Origin::Calendar(_) => period_id,
                });
            }
            let mut part = priced(&mut pricer, &key, &sums, piece)?;
            part.runs = sums.runs(Counting::ONCE, start_ms == window.start_ms);
            total.absorb(&part);
            part.runs = sums
                .runs(counting, has_new_payer || start_ms == period.start_ms.max(window.start_ms));
            let at = keys.number(&ids) as usize - 1;
            match groups.get_mut(at) {
                Some(group) => Group::absorb(group, &part),
                None => groups.push(part),
            }
        }
        within_limit(groups.len())?;
        size.require_room(groups.len() * MIN_GROUP_BYTES)?;
        start_ms = piece.end_ms;
    }

    let name = |dimension: Dimension, id: u32| match dimension.origin() {
        Origin::Stored(Attribute::Program | Attribute::JobName) => {
            Ok(db.own_names.borrow().get(id).cloned())
        }
        Origin::Stored(_) => db.maybe_text(Some(id.into()).filter(|_| id != 0)),
        Origin::Mapped(_) => Ok(payers.names.get(id).cloned()),
        Origin::Calendar(period) => {
            Ok(period_starts_ms.get(id).map(|&ms| period.name(site.zone.local(ms).date())))
        }
    };
    let groups = in_order(groups, keys.values(), by, name)?;
    Ok(Groups { total: if groups.is_empty() { Group::default() } else { total }, groups })
}

/// Gives the groups that have runs their keys, and sorts them by those. `ids` are each group's.
/// A name is looked up and compared only once, however many groups have it.
fn in_order(
    mut groups: Vec<Group>,
    ids: &[KeyIds],
    by: &[Dimension],
    name: impl Fn(Dimension, u32) -> rusqlite::Result<Option<String>>,
) -> Result<Vec<Group>> {
    // For each dimension: its names in order, and each group's place among them.
    let mut columns = Vec::new();
    let mut order = Vec::from_iter(0..groups.len());
    for (position, &dimension) in by.iter().enumerate().rev() {
        let mut known = Numbering::default();
        let numbers = Vec::from_iter(ids.iter().map(|ids| known.number(&ids[position]) - 1));
        let names = known.values().iter().map(|&id| name(dimension, id));
        let names = names.collect::<rusqlite::Result<Vec<_>>>()?;
        let mut sorted = names.clone();
        sorted.sort_unstable();
        let ranks =
            Vec::from_iter(names.iter().map(|it| sorted.partition_point(|other| other < it)));
        let places = Vec::from_iter(numbers.into_iter().map(|number| ranks[number as usize]));
        order.sort_by_key(|&at| places[at]);
        columns.insert(0, (sorted, places));
    }
    for (at, group) in groups.iter_mut().enumerate() {
        group.keys = columns.iter().map(|(names, places)| names[places[at]].clone()).collect();
    }
    arrange(&mut groups, order);
    groups.retain(|group| group.runs > 0);
    Ok(groups)
}
