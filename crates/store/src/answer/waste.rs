//! The runs that wasted the most.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use gpuacct_billing::mapping::JobNames;
use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{Cursor, Filter, Group, Rank, Ranking, Underused, Viewer, Wasteful};
use gpuacct_units::millis::{GpuMs, HOUR_MS};
use gpuacct_units::period::Window;
use rusqlite::named_params;

use super::full_run::in_full;
use super::grouping::payers_for;
use super::groups::{of_run, sum, sum_with_standings};
use super::leaders::{Leaders, Owner};
use super::reply_size::{MIN_RUN_BYTES, ReplySize};
use crate::derived::context::{Context, within_limit};
use crate::derived::pricer::Pricer;
use crate::derived::scan::{Among, ScannedRun, Scope, first_to_last, scan};
use crate::error::Result;

/// Runs that rank lower than this are not in the index `wasteful_run`.
const INDEXED: GpuMs = GpuMs(3_600_000);

/// How bad a run is. The cost counts only when ranking by money.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    cost: Option<Cost>,
    time: GpuMs,
}

/// A run among the worst.
#[derive(Clone)]
struct Candidate {
    run: ScannedRun,
    /// What lies in the window.
    part: Group,
}

/// The worst runs so far.
struct TopRuns<'a> {
    context: &'a Context<'a>,
    question: &'a Underused,
    pricer: Pricer<'a>,
    highest_hourly_cost: Option<Cost>,
    /// The worst comes first.
    runs: BTreeMap<(Reverse<Score>, Cursor), Candidate>,
    leaders: Leaders<Candidate>,
}

impl TopRuns<'_> {
    fn score(&self, cost: Option<Cost>, time: GpuMs) -> Score {
        Score { cost: cost.filter(|_| self.question.rank == Rank::Money), time }
    }

    fn consider(&mut self, among: Among) -> Result<()> {
        self.consider_of(&self.question.filter, among)
    }

    /// `filter` is the question's, or a narrower one.
    fn consider_of(&mut self, filter: &Filter, among: Among) -> Result<()> {
        let Underused { selection, limit, .. } = self.question;
        scan(self.context, filter, Scope::for_selection(among, selection), |run| {
            if run.is_in(selection, filter.window) {
                let part = of_run(&mut self.pricer, run, filter.window)?;
                if !self.leaders.is_empty() {
                    let owner = owner(self.context, self.question, run)?;
                    let candidate = || Candidate { run: run.clone(), part: part.clone() };
                    self.leaders.offer(&owner, part.wasted_ms(), run.at, candidate);
                }
                let key = (Reverse(self.score(part.wasted_cost(), GpuMs(part.rank_ms()))), run.at);
                if self.runs.len() < *limit
                    || self.runs.last_key_value().is_some_and(|(last, _)| key < *last)
                {
                    self.runs.insert(key, Candidate { run: run.clone(), part });
                }
                if self.runs.len() > *limit {
                    self.runs.pop_last();
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Whether the list is full, and no run whose stored rank is `rank` or less could get on it.
    fn is_closed_to(&self, rank: GpuMs) -> bool {
        let highest_cost =
            self.highest_hourly_cost.map(|cost| cost.portion(rank.0 + 1, HOUR_MS as u64));
        let highest = self.score(highest_cost, rank);
        self.runs.len() == self.question.limit
            && self.runs.last_key_value().is_none_or(|((Reverse(last), _), _)| *last > highest)
    }

    /// Goes down the stored ranks. False if they ran out before the list was certain. The leaders' lists
    /// are filled on the way.
    fn fill_from_index(&mut self) -> Result<bool> {
        let window = self.question.filter.window;
        let mut select = self.context.db.prepare(&format!(
            "SELECT rank_ms, id, user FROM run INDEXED BY wasteful_run
             WHERE rank_ms >= {} AND end_ms >= :from AND start_ms < :to ORDER BY rank_ms DESC",
            INDEXED.0
        ))?;
        let values = named_params! { ":from": window.start_ms, ":to": window.end_ms };
        for row in select.query_map(values, |row| row.try_into())? {
            let (rank_ms, id, user) = row?;
            let is_full = self.is_closed_to(GpuMs(rank_ms));
            if is_full && self.leaders.are_closed_to(rank_ms) {
                return Ok(true);
            }
            if !is_full || self.leaders.may_want(&self.context.db.maybe_text(user)?, rank_ms) {
                self.consider(Among::One(id))?;
            }
        }
        if !self.is_closed_to(INDEXED) {
            return Ok(false);
        }
        // Only a leader all of whose runs are too small for the index needs a search of its own.
        let users = self.leaders.users_without_a_run_over(INDEXED.0);
        if !users.is_empty() {
            let mut filter = self.question.filter.clone();
            if filter.users.is_empty() {
                filter.users = users.into_iter().collect::<Option<_>>().unwrap_or_default();
            }
            self.consider_of(&filter, Among::Finished)?;
        }
        Ok(true)
    }
}

/// The payer is filled in only if the question is by project, department or cost centre.
fn owner(context: &Context, question: &Underused, run: &ScannedRun) -> Result<Owner> {
    let day = context.scheme()?.day_at(run.at.start_ms.max(question.filter.window.start_ms));
    let names = run.payer_names(context.db)?;
    let payer =
        payers_for(context, &question.by)?.map(|it| it.of(context, JobNames::of(&names), day));
    let payer = payer.transpose()?.unwrap_or_default();
    let [account, user, ..] = names;
    Ok(Owner { user, account, payer })
}

pub fn underused(context: &Context, question: &Underused, size: &mut ReplySize) -> Result<Ranking> {
    let Underused { filter, selection, by, limit, .. } = question;
    within_limit(*limit)?;
    let (sums, standings) = match question.with_standings {
        true => sum_with_standings(context, filter, by, selection, size)?,
        false => (sum(context, filter, by, Some(selection), size)?, Default::default()),
    };
    size.require_room((sums.total.runs as usize).min(*limit) * MIN_RUN_BYTES)?;
    let billing = &context.site.billing;
    let mut top = TopRuns {
        context,
        question,
        pricer: Pricer::new(context)?,
        highest_hourly_cost: context.scheme()?.highest_hourly_cost(),
        runs: BTreeMap::new(),
        leaders: Leaders::among(if question.with_leaders { &sums.groups } else { &[] }, by),
    };
    if *limit > 0 && sums.total.runs > 0 {
        top.consider(Among::Open)?;
        // Among few runs, or one user's, the index would mostly name others.
        let is_broad = sums.total.runs > 100 * *limit as u64 && context.has_current_waste()?;
        // The stored ranks say nothing about what a run's TRES cost.
        let is_bounded =
            question.rank == Rank::Time || !billing.rates.iter().any(|rate| rate.prices_tres());
        if !(is_broad && is_bounded && !selection.is_any_finding && top.fill_from_index()?) {
            top.consider(Among::Finished)?;
        }
    }
    let listed = BTreeSet::from_iter(top.runs.keys().map(|(_, at)| *at));
    let of_leaders = top.leaders.into_runs().filter(|it| !listed.contains(&it.run.at));
    let mut worst = Vec::new();
    for Candidate { run, part } in top.runs.into_values().chain(of_leaders) {
        let full = in_full(context, &mut top.pricer, &run)?;
        let mut summary = full.summary;
        summary.usage = Some(part.usage);
        summary.cost = part.cost;
        let Owner { payer, .. } = owner(context, question, &run)?;
        let listed = Wasteful { run: summary, findings: full.findings, part, payer };
        size.add(&listed)?;
        worst.push(listed);
    }
    Ok(Ranking { worst, sums, standings, period: period(context, filter.window)? })
}

/// The part of `window` for which there is data. A user gets all of the window, since they must
/// not learn when other people's runs began and ended.
fn period(context: &Context, window: Window) -> Result<Window> {
    let is_admin = *context.viewer == Viewer::Everything;
    let known = is_admin.then(|| first_to_last(context.db)).transpose()?.flatten();
    Ok(known.map_or(window, |known| window.clamp(known)))
}
