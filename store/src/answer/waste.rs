//! The runs that wasted the most.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gpuacct_billing::mapping::Mapping;
use gpuacct_billing::price::Cost;
use gpuacct_units::period::Window;

use super::cells::contribute;
use super::groups::{mapping_for, priced, sum};
use super::jobs::in_full;
use super::pricer::Pricer;
use super::scan::{Among, ScannedRun, Scope, first_to_last, scan};
use super::{Context, Cursor, Group, Rank, Ranking, Underused, Viewer, Wasteful, within_limit};
use crate::Result;

/// Runs that rank lower than this are not in the index `wasteful_run`.
const INDEXED_MS: u64 = 3_600_000;
/// No GPU draws this much, which bounds what the energy of an hour can cost.
const MAX_WATTS: u64 = 5_000;

type Score = (Option<Cost>, u64);

/// The worst runs so far.
struct Board<'a> {
    context: &'a Context<'a>,
    question: &'a Underused,
    pricer: Pricer<'a>,
    runs: BTreeMap<(Reverse<Score>, Cursor), (ScannedRun, Group)>,
}

impl Board<'_> {
    fn score(&self, cost: Option<Cost>, rank_ms: u64) -> Score {
        (cost.filter(|_| self.question.rank == Rank::Money), rank_ms)
    }

    fn consider(&mut self, among: Among) -> Result<()> {
        let Underused { filter, selection, limit, .. } = self.question;
        scan(self.context, filter, Scope { among, is_judged: true, after: None }, |run| {
            if run.is_in(selection, filter.window) {
                let mut cells = Vec::new();
                for piece in self.pricer.pieces(filter.window) {
                    contribute(run, piece, true, |dims, tally| {
                        cells.push((dims, tally, piece.start_ms))
                    });
                }
                let mut part =
                    Group { cost: self.pricer.has_rates().then(Cost::default), ..Group::default() };
                for (dims, tally, time_ms) in cells {
                    part.absorb(&priced(&mut self.pricer, &dims, &tally, time_ms)?);
                }
                let key = (Reverse(self.score(part.wasted_cost(), part.rank_ms())), run.at);
                if self.runs.len() < *limit
                    || self.runs.last_key_value().is_some_and(|(last, _)| key < *last)
                {
                    self.runs.insert(key, (run.clone(), part));
                }
                if self.runs.len() > *limit {
                    self.runs.pop_last();
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Whether no run whose whole rank is `rank_ms` or less could get on the board.
    fn is_beyond(&self, rank_ms: u64) -> bool {
        let rates = self.context.site.billing.rates.iter();
        let most =
            self.score(rates.map(|rate| rate.cost(rank_ms, rank_ms * MAX_WATTS)).max(), rank_ms);
        self.runs.len() == self.question.limit
            && self.runs.last_key_value().is_none_or(|((Reverse(last), _), _)| *last > most)
    }

    /// Goes down the stored ranks. False if they ran out before the board was certain.
    fn fill_from_index(&mut self) -> Result<bool> {
        let Window { start_ms, end_ms } = self.question.filter.window;
        let mut select = self.context.db.prepare_cached(&format!(
            "SELECT rank_ms, id FROM run INDEXED BY wasteful_run
             WHERE rank_ms >= {INDEXED_MS} AND end_ms >= ? AND start_ms < ? ORDER BY rank_ms DESC"
        ))?;
        for candidate in select.query_map([start_ms, end_ms], |row| row.try_into())? {
            let (rank_ms, id) = candidate?;
            if self.is_beyond(rank_ms) {
                return Ok(true);
            }
            self.consider(Among::One(id))?;
        }
        Ok(self.is_beyond(INDEXED_MS))
    }
}

pub(super) fn underused(context: &Context, question: &Underused) -> Result<Ranking> {
    let Underused { filter, selection, by, limit, .. } = question;
    within_limit(*limit)?;
    let sums = sum(context, filter, by, Some(selection))?;
    let mut board =
        Board { context, question, pricer: Pricer::new(context), runs: BTreeMap::new() };
    if *limit > 0 && sums.total.runs > 0 {
        board.consider(Among::Open)?;
        // Among few runs, or one user's, the index would mostly name others.
        let is_broad = sums.total.runs > 100 * *limit as u64 && context.has_current_verdicts()?;
        if !(is_broad && board.fill_from_index()?) {
            board.consider(Among::Finished)?;
        }
    }
    let (mut worst, mapping) = (Vec::new(), mapping_for(context, by)?);
    for (run, part) in board.runs.into_values() {
        let whole = in_full(context, &mut board.pricer, &run)?;
        let mut summary = whole.summary;
        (summary.usage, summary.cost) = (Some(part.usage), part.cost);
        let job = &summary.job;
        let payer = |mapping: &Mapping| {
            mapping.payer(job.account.as_deref(), job.user.as_deref(), job.wckey.as_deref())
        };
        let payer = mapping.as_ref().map(payer).unwrap_or_default();
        worst.push(Wasteful { run: summary, findings: whole.findings, part, payer });
    }
    Ok(Ranking { worst, sums, period: period(context, filter.window)? })
}

/// When others' runs began and ended is not for a user to learn, so a user's is the whole window.
fn period(context: &Context, window: Window) -> Result<Window> {
    let is_admin = *context.viewer == Viewer::Everything;
    let known = is_admin.then(|| first_to_last(context.db)).transpose()?.flatten();
    Ok(known.map_or(window, |known| window.clamp(known)))
}
