//! The line that `cli_filter.lua` has sbatch print about a job that it has just submitted.
//!
//! The filter gives only the job's id, and ends this command when its time is up.

use std::process::ExitCode;

use anyhow::Result;
use gpuacct_protocol::query::{Group, History, JobBudgets, PastRuns};
use gpuacct_slurm::command::{self, Command};
use gpuacct_slurm::{conf, lookup};
use gpuacct_units::millis::{DAY_MS, WallMs};
use gpuacct_units::text;
use gpuacct_view::advice::wasted_percent;
use gpuacct_view::budget_row::Row;
use rust_decimal::Decimal;

use crate::app::App;
use crate::args::filters::caller;
use crate::output;

const MUCH_WASTE_PERCENT: f64 = 25.0;
const NEARLY_GONE_PERCENT: f64 = 90.0;
/// These keep the question short.
const RECENT_MS: i64 = 30 * DAY_MS;
const RECENT_RUNS: u32 = 10;

pub fn run(job_id: u32, app: &App) -> Result<ExitCode> {
    let delimiter = command::delimiter();
    let format = format!("--Format=Name:{delimiter},{}", lookup::SQUEUE_FORMAT);
    let words = ["--noheader", "--states=all", &format!("--jobs={job_id}"), &format];
    let output = Command::new("squeue").args(words).output()?;
    // A heterogeneous job has a line for each component.
    let with_gpus = |line| {
        let (name, rest) = str::split_once(line, &delimiter)?;
        Some((name, lookup::from_squeue(rest).pop().filter(|job| job.has_gpus == Some(true))?))
    };
    let Some((name, job)) = output.lines().find_map(with_gpus) else {
        return Ok(ExitCode::SUCCESS);
    };

    let now = app.clock.now();
    let question = PastRuns {
        owner: caller(),
        name: name.into(),
        since: WallMs(now.0 - RECENT_MS),
        max_runs: RECENT_RUNS,
    };
    let waste = waste(name, app.backend.ask(question)?.as_ref());
    let question =
        JobBudgets { account: job.account.clone(), cluster: conf::cluster_name(None), now };
    let balances = app.backend.ask(question).unwrap_or_default().into_iter();
    let budget = budget(balances.map(|it| Row::of_award(it, app.clock.today(), &app.pricing)), app);
    if let Some(warning) = waste.into_iter().chain(budget).reduce(|a, b| format!("{a}, and {b}")) {
        output::print(&format!(
            "gpuacct: {}; see `gpuacct advise SCRIPT`\n",
            text::printable(&warning)
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// None once the latest run has done well, since the script has then been mended.
fn waste(name: &str, History { needs, total, latest, .. }: &History) -> Option<String> {
    let much = |runs: &Group| wasted_percent(runs).filter(|&percent| percent >= MUCH_WASTE_PERCENT);
    let percent = much(latest).and(much(total))?;
    let runs = if needs.runs == 1 { "run".into() } else { format!("{} runs", needs.runs) };
    let cause = total.main_cause()?.id;
    Some(format!(
        "your last {runs} of {} wasted {percent:.0}% of the GPU time ({cause})",
        text::fit(name, 30)
    ))
}

fn budget(rows: impl Iterator<Item = Row>, app: &App) -> Option<String> {
    let is_nearly_gone = |row: &Row| {
        row.left() <= Some(Decimal::ZERO) && row.used.is_some()
            || row.percent(row.used) >= Some(NEARLY_GONE_PERCENT)
    };
    let row = rows.filter(is_nearly_gone).min_by_key(|row| row.left() >= Some(Decimal::ZERO))?;
    let amount = |value| row.quantity(value, &app.pricing);
    Some(match row.left()? {
        left if left < Decimal::ZERO => {
            format!("the budget of {} is overdrawn by {}", row.account, amount(-left))
        }
        left => format!("the budget of {} has only {} left", row.account, amount(left)),
    })
}
