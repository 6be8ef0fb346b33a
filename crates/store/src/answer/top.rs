//! Answers [`TopRuns`]. A pack's runs are ranked by their columns, and only those that could make the
//! list are put together.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use gpuacct_billing::currency::Decimals;
use gpuacct_billing::price::Cost;
use gpuacct_billing::scheme::CostBound;
use gpuacct_protocol::query::{Cursor, Figure, Group, Ranked, Selection, Shortlist, TopRuns};
use gpuacct_units::period::Window;
use gpuacct_units::text::MAX_NAMED;
use gpuacct_units::usage::Usage;

use super::groups::sum;
use super::lists::listed;
use super::reply_size::ReplySize;
use crate::derived::context::{Context, within_limit};
use crate::derived::packed::DayPack;
use crate::derived::pricer::Pricer;
use crate::derived::scan::{Among, ScannedRun, Scanner, Scope};
use crate::error::Result;
use crate::tables::labels::{RUNNING, SUSPENDED};
use crate::tables::runs;

/// A run's place by its figure. The least is the first.
type Rank = u64;

struct Ranking<'a> {
    question: &'a TopRuns,
    /// One more than was asked for, to tell of a tie.
    best: BTreeMap<(Rank, Cursor), ScannedRun>,
    /// If the dearest runs are wanted.
    cost_bound: Option<CostBound>,
    /// Costs are ranked as they are shown, which is rounded.
    decimals: Decimals,
    runs: u64,
    runs_without_usage: u64,
}

impl Ranking<'_> {
    /// No figure is negative, so its bits are in the same order as it is.
    #[inline]
    fn rank(&self, figure: Option<f64>) -> Rank {
        let flip = if self.question.is_ascending { 0 } else { u64::MAX >> 1 };
        figure.map_or(Rank::MAX, |figure| figure.abs().to_bits() ^ flip)
    }

    /// The rank that a run must beat, if it starts after all that are on the list.
    fn bar(&self) -> Option<Rank> {
        let is_full = self.best.len() > self.question.count as usize;
        self.best.last_key_value().filter(|_| is_full).map(|((rank, _), _)| *rank)
    }

    fn offer(&mut self, run: &ScannedRun, ranked: &Ranked) {
        self.runs += 1;
        self.runs_without_usage += u64::from(run.rows.is_empty());
        let (rank, bar) = (self.rank(self.question.by.of(ranked)), self.bar());
        if bar.is_none_or(|bar| rank < bar) {
            self.best.insert((rank, run.at), run.clone());
            bar.and_then(|_| self.best.pop_last());
        }
    }

    /// A cost that a run with no more than this usage does not exceed, as it is shown.
    fn highest_cost(&self, usage: Option<Usage>) -> Option<f64> {
        let most_rounding = 0.5 / 10f64.powi(self.decimals.0 as i32);
        Some(self.cost_bound?.of(&usage?) + most_rounding)
    }

    /// A rank that none of a pack's runs beats, if that can be told without reading them.
    fn best_rank_in(&self, pack: &DayPack) -> Option<Rank> {
        let figure = match (self.question.by, self.question.is_ascending) {
            (Figure::Start | Figure::End, true) => Some(pack.extent().start_ms as f64),
            (_, true) => return None,
            (Figure::Cost, false) => {
                self.highest_cost(pack.greatest().ceiling(Figure::Cost)?.usage)
            }
            (by, false) => by.of(&pack.greatest().ceiling(by)?),
        };
        Some(self.rank(figure))
    }

    /// Counts the runs that lie wholly in the window and cannot make the list, and takes them out of `rows`.
    fn drop_losers(
        &mut self,
        pack: &DayPack,
        rows: &mut Vec<u32>,
        only: Option<&Selection>,
    ) -> Result<()> {
        let by = self.question.by;
        let mut inside = pack.take_inside(rows, self.question.list.filter.window)?;
        if let Some(selection) = only {
            pack.retain_selected(&mut inside, rows, selection)?;
        }
        let bar = self.bar();
        let mut best = Vec::new();
        let mut consider = |run: Range<u32>, figure: Option<f64>| {
            let rank = self.rank(figure);
            if bar.is_none_or(|bar| rank < bar) {
                best.push((rank, run));
            }
        };
        if bar.is_some_and(|bar| self.best_rank_in(pack) >= Some(bar)) {
            // They are only counted.
        } else if self.cost_bound.is_some() {
            let example = Usage { allocated_ms: 1, energy_mj: Some(1), ..Usage::default() };
            pack.visit_usages(&inside, example, |run, usage| {
                consider(run, self.highest_cost(usage))
            })?;
        } else if let Some(example) = by.usage_needed() {
            pack.visit_usages(&inside, example, |run, usage| {
                consider(run, by.of(&Ranked { usage, ..Ranked::default() }))
            })?;
        } else {
            let (times, usages, suspensions) = (pack.times()?, pack.usages()?, pack.suspensions()?);
            for run in pack.runs_of(&inside) {
                let ranked = Ranked {
                    wait_s: (by == Figure::Wait).then(|| usages.wait_s(run.clone())).flatten(),
                    span: Some(times.of_run(run.start)),
                    suspended_s: suspensions.get(run.start).checked_sub(1),
                    ..Ranked::default()
                };
                consider(run, by.of(&ranked));
            }
        }
        let room = self.question.count as usize + 1;
        if best.len() > room && self.cost_bound.is_none() {
            best.select_nth_unstable_by_key(room, |(rank, run)| (*rank, run.start));
            best.truncate(room);
        }
        let winners = Vec::from_iter(best.into_iter().flat_map(|(_, run)| run));
        let (all, won) = (pack.count_runs(&inside), pack.count_runs(&winners));
        self.runs += all.0 - won.0;
        self.runs_without_usage += all.1 - won.1;
        rows.extend(winners);
        rows.sort_unstable();
        Ok(())
    }
}

pub fn shortlist(context: &Context, question: &TopRuns, size: &mut ReplySize) -> Result<Shortlist> {
    let TopRuns { list, by, count, .. } = question;
    within_limit(*count as usize)?;
    let (filter, window) = (&list.filter, list.filter.window);
    let only =
        list.only.map(|causes| Selection { causes, is_any_finding: true, ..Selection::default() });
    let scope = only.as_ref().map_or(Scope::default(), |it| Scope::for_selection(Among::All, it));

    let is_dearest = *by == Figure::Cost && !question.is_ascending;
    let cost_bound = context.scheme()?.cost_bound().filter(|_| is_dearest);
    let decimals = context.scheme()?.decimals();
    let best = BTreeMap::new();
    let ranking = Ranking { question, cost_bound, decimals, best, runs: 0, runs_without_usage: 0 };
    let ranking = RefCell::new(ranking);
    let mut drop_losers = |pack: &DayPack, rows: &mut Vec<u32>| {
        ranking.borrow_mut().drop_losers(pack, rows, only.as_ref())
    };
    // A cost depends on too much to be read off the columns, which only set a bound to it.
    let shortcut = (*by != Figure::Cost || cost_bound.is_some()).then_some(&mut drop_losers as _);
    let mut pricer = Pricer::new(context)?;
    let mut shortlist = Shortlist::default();
    let mut clipped = Vec::new();
    Scanner::new(context, filter, scope)?.scan(Window::ALL_TIME, window, shortcut, |run| {
        if only.as_ref().is_none_or(|selection| run.is_in(selection, window)) {
            let cost = if *by == Figure::Cost { pricer.run_cost(run, window)? } else { None };
            let ranked = Ranked {
                usage: run.usage_in(window),
                cost: cost.map(|exact| Cost::of_amount(exact.rounded_to(decimals))),
                wait_s: run.wait_s,
                span: Some(run.span()),
                suspended_s: run.suspended_s,
                is_under_way: matches!(run.state, Some(RUNNING | SUSPENDED)),
            };
            ranking.borrow_mut().offer(run, &ranked);
            if run.span().clamp(window) != run.span() {
                shortlist.clipped_count += 1;
                clipped.extend((clipped.len() < MAX_NAMED).then_some(run.at.run));
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;

    let Ranking { mut best, runs, runs_without_usage, .. } = ranking.into_inner();
    if let Some(((next, _), _)) = (best.len() > *count as usize).then(|| best.pop_last()).flatten()
    {
        shortlist.ends_in_a_tie = best.keys().next_back().is_some_and(|(last, _)| *last == next);
    }
    for run in best.values() {
        let row = listed(context, &mut pricer, run, list)?;
        size.add(&row)?;
        shortlist.runs.extend(row);
    }
    for id in clipped {
        shortlist.clipped_ids.push(runs::by_id(context.db, id)?.into_summary(None, None).id());
    }
    if runs == 0 {
        return Ok(shortlist);
    }
    let sums = sum(context, filter, &[], only.as_ref(), size)?.total;
    let cost = sums.cost.filter(|_| runs_without_usage == 0);
    shortlist.total = Group { runs, usage: sums.usage, cost, ..Group::default() };
    Ok(shortlist)
}
