//! Asks what a request can cost, which budgets it draws on, and how its last runs went.

use std::cmp::Reverse;

use anyhow::Result;
use gpuacct_analysis::advice::{self, Advice, Asked};
use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{History, JobBudgets, PastRuns, Quote};
use gpuacct_slurm::submit::ceiling::Ceiling;
use gpuacct_units::millis::WallMs;
use gpuacct_units::text;
use gpuacct_view::budget_row::{BILLING_HOURS, Row};
use rust_decimal::Decimal;

use super::reading::{Component, Reading};
use crate::app::App;
use crate::args::filters::caller;
use crate::commands::budget::{LACKS_SUB_ACCOUNTS, slurm};

/// The most that a whole job can hold, with all its tasks and components. What is none has no bound.
#[derive(Clone, Copy)]
pub struct Size {
    pub array_tasks: u64,
    /// These two are of one task.
    pub gpus: f64,
    pub longest_run_s: Option<u64>,
    pub gpu_hours: Option<Decimal>,
    billing_hours: Option<Decimal>,
}

/// A budget, and the most that the job can take from it.
pub struct Draw {
    pub row: Row,
    pub most: Option<Decimal>,
}

impl Draw {
    pub fn could_overdraw(&self) -> Option<bool> {
        let left = self.row.left()?;
        if left < Decimal::ZERO { Some(true) } else { Some(self.most? > left) }
    }
}

pub struct Outlook {
    pub name: String,
    pub account: Option<String>,
    pub partitions: Vec<String>,
    pub size: Option<Size>,
    /// The greatest cost, or why it is unknown.
    pub cost: Result<Decimal, String>,
    /// The one that the job could take most of comes first.
    pub budgets: Vec<Draw>,
    pub history: History,
    pub advice: Advice,
    pub problem: Option<String>,
    pub notes: Vec<String>,
}

impl Outlook {
    pub fn of(reading: Reading, app: &App) -> Result<Self> {
        let components = &reading.components[..];
        let size = Size::of(components).filter(|_| reading.problem.is_none());
        let cost = match (&reading.problem, size) {
            (None, Some(size)) => cost(&reading, size, app)?,
            (problem, _) => Err(problem.clone().unwrap_or_default()),
        };
        let mut history = History::default();
        if components.len() <= 1 {
            let (owner, name) = (caller(), reading.name.clone());
            history =
                *app.backend.ask(PastRuns { owner, name, since: WallMs(0), max_runs: u32::MAX })?;
        }
        let advice = match components {
            [Component { request, ceilings, compact, .. }] if !compact.gpus.is_empty() => {
                let allowed_s = ceilings.iter().filter_map(|it| it.allowed_s).min();
                let asked = Asked { allowed_s, ..Asked::of_request(request, compact) };
                advice::advise(&asked, &history.needs, &app.config.findings)
            }
            _ => Advice::default(),
        };
        let account = components.first().and_then(|first| first.account.clone());
        let mut notes = [reading.notes.clone(), remarks(components)].concat();
        let mut budgets = Vec::new();
        if let Some(account) = &account {
            // A mistake in the awards must not take the cost and the advice away.
            match rows(account, &reading, app) {
                Ok(rows) => budgets = draws(rows, size, cost.clone().ok()),
                Err(error) => notes.push(format!("The budget is unknown: {error:#}")),
            }
        }
        if budgets.iter().any(|it| it.row.lacks_sub_accounts) {
            notes.push(LACKS_SUB_ACCOUNTS.into());
        }
        let ceilings = components.iter().flat_map(|it| &it.ceilings);
        let mut partitions = Vec::from_iter(ceilings.filter_map(|it| it.partition.clone()));
        partitions.dedup();
        let Reading { name, problem, .. } = reading;
        Ok(Self { name, account, partitions, size, cost, budgets, history, advice, problem, notes })
    }
}

impl Size {
    fn of(components: &[Component]) -> Option<Self> {
        let array_tasks = components.first()?.request.array_tasks;
        let gpus = |it: &Ceiling| it.gpus.iter().map(|count| count.amount.as_f64()).sum::<f64>();
        // Only what holds GPUs is accounted.
        let hours = |amount: &dyn Fn(&Ceiling) -> Option<f64>| {
            let of_ceiling = |it: &Ceiling| match gpus(it) > 0.0 {
                true => Decimal::try_from(
                    amount(it)? * (it.longest_run_s? as f64 * array_tasks as f64) / 3600.0,
                )
                .ok(),
                false => Some(Decimal::ZERO),
            };
            let most = |it: &Component| {
                it.ceilings.iter().map(of_ceiling).collect::<Option<Vec<_>>>()?.into_iter().max()
            };
            components.iter().map(most).try_fold(Decimal::ZERO, |sum, it| sum.checked_add(it?))
        };
        let runs_s = components.iter().flat_map(|it| &it.ceilings).map(|it| it.longest_run_s);
        Some(Self {
            array_tasks,
            gpus: components
                .iter()
                .map(|it| it.ceilings.iter().map(gpus).fold(0.0, f64::max))
                .sum(),
            longest_run_s: runs_s.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max()),
            gpu_hours: hours(&|it| Some(gpus(it))),
            billing_hours: hours(&|it| it.billing.map(Into::into)),
        })
    }
}

/// The greatest cost of all tasks and components, or why it is unknown.
fn cost(reading: &Reading, size: Size, app: &App) -> Result<Result<Decimal, String>> {
    let has_gpus = |it: &&Component| it.ceilings.iter().any(|ceiling| !ceiling.gpus.is_empty());
    let mut total = None;
    for Component { account, wckey, ceilings, untold, .. } in
        reading.components.iter().filter(has_gpus)
    {
        let quote = Quote {
            user: caller().name,
            account: account.clone(),
            wckey: wckey.clone(),
            cluster: reading.cluster.clone(),
            untold: untold.clone(),
            ceilings: ceilings.clone(),
            now: app.clock.now(),
        };
        match app.backend.ask(quote)? {
            Ok(cost) => total = Some(cost.plus(total.unwrap_or_default())),
            Err(why) => return Ok(Err(why)),
        }
    }
    let of_all = |cost: Cost| cost.times(size.array_tasks.into()).rounded_to(app.pricing.decimals);
    Ok(total.map(of_all).ok_or("it asks for no GPU, and gpuacct bills only jobs with GPUs".into()))
}

/// The account's current awards. Without any, Slurm's own limits on it.
fn rows(account: &str, reading: &Reading, app: &App) -> Result<Vec<Row>> {
    let question = JobBudgets {
        account: account.into(),
        cluster: reading.cluster.clone(),
        now: app.clock.now(),
    };
    let of_award = |balance| Row::of_award(balance, app.clock.today(), &app.pricing);
    let mut rows = Vec::from_iter(app.backend.ask(question)?.into_iter().map(of_award));
    let is_here = reading.components.iter().all(|it| it.request.cluster.is_none());
    if rows.is_empty() && reading.has_slurmdbd && is_here {
        let shares = slurm::shares().unwrap_or_default();
        rows.extend(
            shares
                .iter()
                .filter(|it| it.account.is(account))
                .flat_map(slurm::limits)
                .map(Row::of_slurm),
        );
    }
    Ok(rows)
}

fn draws(rows: Vec<Row>, size: Option<Size>, cost: Option<Decimal>) -> Vec<Draw> {
    let draw = |row: Row| {
        let most = match row.unit.as_str() {
            _ if row.is_money => cost,
            BILLING_HOURS => size.and_then(|it| it.billing_hours),
            _ => size.and_then(|it| it.gpu_hours),
        };
        Draw { row, most }
    };
    let mut draws = Vec::from_iter(rows.into_iter().map(draw));
    draws.sort_by_key(|it| {
        let risk = it.could_overdraw().map_or(1, |could| 2 * u8::from(could));
        Reverse((risk, it.most.zip(it.row.left()).and_then(|(most, left)| most.checked_div(left))))
    });
    draws
}

/// What a user may not expect of the request.
fn remarks(components: &[Component]) -> Vec<String> {
    let mut remarks = Vec::new();
    for Component { request, ceilings, .. } in components {
        let nodes = ceilings.iter().map(|it| it.nodes).max().unwrap_or(1);
        let is_open = request.nodes.is_none()
            && request.tasks_per_node.is_none()
            && request.node_list.is_empty();
        if is_open && nodes > 1 && request.tasks.is_some() && !ceilings[0].is_exclusive {
            remarks.push(format!("Without --nodes, Slurm may spread the tasks over {nodes} nodes, and that is what is counted."));
        }
        if ceilings.iter().any(|it| it.is_exclusive) {
            remarks.push("It gets whole nodes, so all their GPUs are counted.".into());
        }
        let exceeded = |it: &Ceiling| {
            it.allowed_s.filter(|&allowed_s| it.time_limit_s.is_none_or(|own| own > allowed_s))
        };
        if let Some(allowed_s) = ceilings
            .iter()
            .map(exceeded)
            .collect::<Option<Vec<_>>>()
            .and_then(|all| all.into_iter().max())
        {
            remarks.push(format!(
                "Its time limit is over the {} that Slurm allows, so it may never start.",
                text::duration(allowed_s as f64)
            ));
        }
    }
    remarks.extend(
        (components.len() > 1)
            .then(|| "A heterogeneous job gets no advice from earlier runs.".into()),
    );
    remarks.dedup();
    remarks
}
