//! Answers that add usage up by dimensions.

use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{
    Dimension, Filter, Group, GroupStanding, Groups, Loss, Report, Selection, Standings,
};
use gpuacct_units::order::arrange;
use gpuacct_units::period::{Period, Window};

use super::grouping::Grouping;
use super::reply_size::{GROUP_BYTES, ReplySize};
use crate::derived::cell_key::CellKey;
use crate::derived::cells::{CellSums, Counting, contribute};
use crate::derived::context::{Context, within_limit};
use crate::derived::pricer::Pricer;
use crate::derived::scan::ScannedRun;
use crate::derived::totals::Totals;
use crate::error::Result;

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
    Ok(Summing::new(context, filter, by, selection, size)?.finish(None)?.0)
}

/// The same for waste, with each group's standing.
pub fn sum_with_standings(
    context: &Context,
    filter: &Filter,
    by: &[Dimension],
    selection: &Selection,
    size: &ReplySize,
) -> Result<(Groups, Standings)> {
    let summing = Summing::new(context, filter, by, Some(selection), size)?;
    let all_use = Totals::new(context, filter, None, summing.grouping.attributes())?;
    summing.finish(Some(all_use))
}

/// A report that is being added up, a period at a time.
struct Summing<'a> {
    context: &'a Context<'a>,
    size: &'a ReplySize,
    grouping: Grouping<'a>,
    pricer: Pricer<'a>,
    totals: Totals<'a>,
    counting: Counting,
    /// By their numbers in `grouping`. They have no keys yet.
    groups: Vec<Group>,
    total: Group,
    standings: Standings,
    /// For each group, the start of the last week in which it wasted any.
    last_weeks_ms: Vec<Option<i64>>,
}

impl<'a> Summing<'a> {
    fn new(
        context: &'a Context<'a>,
        filter: &'a Filter,
        by: &'a [Dimension],
        selection: Option<&'a Selection>,
        size: &'a ReplySize,
    ) -> Result<Self> {
        let (grouping, pricer) =
            (Grouping::new(context, by, filter.window)?, Pricer::new(context)?);
        let kept_apart = grouping.attributes().into_iter().chain(pricer.attributes());
        Ok(Self {
            context,
            size,
            totals: Totals::new(context, filter, selection, kept_apart)?,
            counting: Counting {
                per_type: by.contains(&Dimension::GpuType),
                per_node: by.contains(&Dimension::Node),
            },
            groups: Vec::new(),
            total: Group { cost: pricer.has_rates().then(Cost::default), ..Group::default() },
            standings: Standings::default(),
            last_weeks_ms: Vec::new(),
            grouping,
            pricer,
        })
    }

    fn finish(mut self, mut all_use: Option<Totals>) -> Result<(Groups, Standings)> {
        let Some(window) = self.totals.window()? else { return Ok(Default::default()) };
        let counts_weeks = all_use.is_some() && !self.grouping.by.is_empty();
        let mut start_ms = window.start_ms;
        while start_ms < window.end_ms {
            let period = self.grouping.begin_period(start_ms, window);
            self.add_period(period, window, counts_weeks)?;
            if let Some(all_use) = &mut all_use {
                self.add_all_use(all_use, period)?;
            }
            start_ms = period.end_ms;
        }

        let Self { grouping, mut groups, total, mut standings, .. } = self;
        let mut order = grouping.name_and_order(&mut groups)?;
        // Those without runs go last.
        order.sort_by_key(|&at| groups[at].runs == 0);
        let count = order.partition_point(|&at| groups[at].runs > 0);
        if all_use.is_some() {
            standings.of_groups =
                order[..count].iter().map(|&at| standings.of_groups[at]).collect();
        }
        arrange(&mut groups, order);
        groups.truncate(count);
        Ok((Groups { total: if count == 0 { Group::default() } else { total }, groups }, standings))
    }

    fn add_period(&mut self, period: Window, window: Window, counts_weeks: bool) -> Result<()> {
        let mut start_ms = period.start_ms;
        while start_ms < period.end_ms {
            // Each piece has one set of rates and payers.
            let week = counts_weeks.then(|| Period::Week.around(start_ms, &self.context.site.zone));
            let end_ms = week.unwrap_or(period).end_ms.min(period.end_ms);
            let piece = Window { start_ms, end_ms: end_ms.min(start_ms + self.totals.piece_ms()) };
            let piece = self.grouping.begin_piece(self.pricer.changes.first_piece(piece));
            let cells = self.totals.of(piece)?;
            self.grouping.expect(self.totals.cell_count());
            for (key, sums) in cells {
                let mut part = priced(&mut self.pricer, &key, &sums, piece)?;
                part.runs = sums.runs(Counting::ONCE, start_ms == window.start_ms);
                self.total.absorb(&part);
                let is_first = start_ms == period.start_ms || self.grouping.has_new_payer(&key)?;
                part.runs = sums.runs(self.counting, is_first);
                let at = self.grouping.number(&key)?;
                if let Some(week) = week.filter(|_| part.wasted_ms() > 0) {
                    self.count_week(at, week);
                }
                match self.groups.get_mut(at) {
                    Some(group) => group.absorb(&part),
                    None => self.groups.push(part),
                }
            }
            within_limit(self.groups.len())?;
            self.size.require_room(self.groups.len() * GROUP_BYTES)?;
            start_ms = piece.end_ms;
        }
        Ok(())
    }

    fn make_standings(&mut self, count: usize) {
        let count = count.max(self.last_weeks_ms.len());
        self.last_weeks_ms.resize(count, None);
        self.standings.of_groups.resize(count, GroupStanding::default());
    }

    fn count_week(&mut self, group: usize, week: Window) {
        self.make_standings(group + 1);
        let is_new = self.last_weeks_ms[group].replace(week.start_ms) != Some(week.start_ms);
        self.standings.of_groups[group].weeks += u32::from(is_new);
    }

    /// Adds all runs to the standings of the groups that the period has.
    fn add_all_use(&mut self, totals: &mut Totals, period: Window) -> Result<()> {
        self.make_standings(self.groups.len());
        let mut start_ms = period.start_ms;
        while start_ms < period.end_ms {
            let end_ms = period.end_ms.min(start_ms + totals.piece_ms());
            let piece = self.pricer.changes.first_piece(Window { start_ms, end_ms });
            let piece = self.grouping.begin_piece(piece);
            if let Some(keys) = self.grouping.cell_keys() {
                totals.keep_apart_only(keys);
            }
            for (key, sums) in totals.of(piece)? {
                let usage = self.pricer.with_co2e(sums.usage, piece)?;
                self.standings.used += usage;
                if let Some(at) = self.grouping.find(&key)? {
                    self.standings.of_groups[at].usage += usage;
                }
            }
            start_ms = piece.end_ms;
        }
        Ok(())
    }
}
