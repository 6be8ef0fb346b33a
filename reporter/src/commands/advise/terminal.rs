//! Shows the outlook of a job on a terminal.

use std::io::{Result, Write};

use gpuacct_analysis::advice::Advice;
use gpuacct_protocol::query::History;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::text;
use gpuacct_view::pricing::{COST_LABEL, Pricing};
use gpuacct_view::{advice, findings, numbers};
use rust_decimal::Decimal;

use super::outlook::{Draw, Outlook, Size};
use crate::app::App;
use crate::commands::job::canvas::Canvas;
use crate::output;

pub fn show(outlook: &Outlook, app: &App) -> Result<()> {
    let mut out = output::stdout();
    let canvas = &mut Canvas::new(&mut out);
    let pricing = &app.pricing;
    canvas.heading(&format!("Job {}", outlook.name), "not submitted")?;
    canvas.line("Account", outlook.account.as_deref().unwrap_or(""))?;
    canvas.line("Partition", &outlook.partitions.join(", "))?;
    canvas.line("At most", &outlook.size.map(size).unwrap_or_default())?;
    match &outlook.cost {
        Ok(cost) => {
            let amount = pricing.with_currency(numbers::grouped(&cost.to_string()));
            canvas.line("Cost", &format!("at most {amount}"))?;
            canvas.line("", COST_LABEL)?;
        }
        Err(_) if outlook.problem.is_some() => canvas.line("Cost", "unknown")?,
        Err(why) => canvas.line("Cost", &format!("unknown, because {why}"))?,
    }
    for draw in &outlook.budgets {
        canvas.line("Budget", &budget(draw, pricing))?;
    }
    if outlook.history.needs.runs > 0 {
        writeln!(canvas.out)?;
        history(&outlook.history, canvas, app)?;
        write_advice(&outlook.advice, canvas)?;
        if outlook.advice.completed > 0 && outlook.advice.changes.is_empty() {
            canvas.line("Advice", "What is known of these runs calls for no other request.")?;
        }
    }
    if !outlook.notes.is_empty() {
        writeln!(canvas.out)?;
    }
    for note in &outlook.notes {
        canvas.line("Note", note)?;
    }
    out.flush()
}

/// Writes the advice, if there is any.
pub fn write_advice(advice: &Advice, canvas: &mut Canvas) -> Result<()> {
    canvas.line("Advice", &advice::in_words(advice).unwrap_or_default())?;
    // These are not indented, since sbatch would then ignore them.
    advice::lines(advice).iter().try_for_each(|line| writeln!(canvas.out, "{line}"))
}

fn size(size: Size) -> String {
    if size.gpus == 0.0 {
        return "no GPU".into();
    }
    let tasks = if size.array_tasks > 1 {
        format!("{} tasks, each with ", size.array_tasks)
    } else {
        String::new()
    };
    let held = format!("{tasks}{}", text::gpus(size.gpus));
    match size.longest_run_s.zip(size.gpu_hours.and_then(|hours| f64::try_from(hours).ok())) {
        Some((seconds, hours)) => format!(
            "{held} for {}: {} GPU-hours",
            text::duration(seconds as f64),
            numbers::amount(hours)
        ),
        None => format!("{held}, with no known time limit"),
    }
}

fn budget(draw: &Draw, pricing: &Pricing) -> String {
    let row = &draw.row;
    let amount = |value| row.quantity(value, pricing);
    let source = row.until.map_or(" under Slurm's limit".into(), |day| format!(" until {day}"));
    let Some(left) = row.left() else {
        return format!(
            "{} has {}{source}, and its use is unknown.",
            row.account,
            amount(row.limit)
        );
    };
    if left < Decimal::ZERO {
        return format!("{} is overdrawn by {}.", row.account, amount(-left));
    }
    let verdict = match draw.most {
        Some(most) if most > left => {
            format!("This job could overdraw that by {}.", amount(most - left))
        }
        Some(_) => "That covers this job.".into(),
        None => "Whether that covers this job is unknown.".into(),
    };
    let bound = if row.energy_gap.is_some_and(|gap| !gap.coverage.is_full())
        || row.unknown_shares > Some(0)
    {
        "at most "
    } else {
        ""
    };
    format!("{} has {bound}{} left{source}. {verdict}", row.account, amount(left))
}

fn history(history: &History, canvas: &mut Canvas, app: &App) -> Result<()> {
    let History { needs, total, span, .. } = history;
    let days =
        span.map(|span| [span.start_ms, span.end_ms].map(|ms| app.clock.zone.local(ms).date()));
    let when = match days {
        Some([first, last]) if first != last => format!(" from {first} to {last}"),
        _ => days.map_or(String::new(), |[day, _]| format!(" on {day}")),
    };
    let ends = [(needs.timed_out, "timed out"), (needs.out_of_memory, "ran out of memory")];
    let ends = String::from_iter(
        ends.iter().filter(|it| it.0 > 0).map(|(count, how)| format!(", {count} {how}")),
    );
    canvas
        .line("Last runs", &format!("{}{when}: {} completed{ends}", needs.runs, needs.completed))?;
    let held = app.pricing.time_and_money(GpuMs(total.usage.allocated_ms), total.cost);
    canvas.line("Together", &held)?;
    if let Some(percent) = total.usage.efficiency_percent() {
        let measured = total.usage.activity_coverage();
        let part = if measured.is_full() { "" } else { ", in the time that was measured" };
        canvas.line("Efficiency", &format!("{}{part}", text::percent(percent)))?;
    }
    if total.wasted_ms() > 0 {
        let causes = Vec::from_iter(total.causes().iter().map(|loss| loss.id.name())).join(", ");
        let wasted = findings::wasted_time_and_money(total, &total.usage, &app.pricing);
        canvas.line("Wasted", &format!("{wasted}: {causes}"))?;
    }
    canvas.line("Used at most", &advice::peaks(needs))
}
