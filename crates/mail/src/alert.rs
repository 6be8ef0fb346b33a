//! What the owner of a running job is told about a severe finding.

use gpuacct_analysis::alert::{Alert, gpus_among};
use gpuacct_billing::price::Cost;
use gpuacct_units::millis::{GpuMs, HOUR_MS};
use gpuacct_units::text;
use gpuacct_view::pricing::{COST_LABEL, Pricing};

use crate::message::{Mail, Paragraph, Recipient};
use crate::texts;

pub fn mail(alert: &Alert, pricing: &Pricing) -> Mail {
    let (first, finding) = alert.runs[0];
    let ids = Vec::from_iter(alert.runs.iter().map(|(run, _)| run.summary.id().to_string()));
    let (named, mut id) = (texts::named(&first.summary), ids[0].clone());
    let mut opening = format!("Your job {named} is still running, and holds");
    if let Some(task) = first.summary.job.array {
        id = task.leader_id.to_string();
        opening = format!(
            "This is about {} of your array, such as {named}, and is the only such mail about it. Running now: {}, with",
            text::count(ids.len(), "task"),
            text::some_of(&ids)
        );
    }
    let mut paragraphs = vec![
        format!("{opening} {}.", text::gpus(alert.held_gpus())).into(),
        texts::advice("", finding),
        each_further_hour(alert, pricing).into(),
        Paragraph::with_command("For details, run:", format!("gpuacct job {id}")),
    ];
    let end = "gpuacct cancels nothing for this. If the job is of no more use, run:";
    paragraphs.push(Paragraph::with_command(
        end,
        format!("scancel {}", ids[..ids.len().min(50)].join(" ")),
    ));
    Mail {
        id: alert.key.clone(),
        to: Recipient::User(alert.user.into()),
        subject: format!("Job {id} may be wasting its GPUs ({})", finding.id),
        paragraphs,
        statement: None,
    }
}

/// What an hour of the GPUs concerned costs, at each run's mean price so far.
fn each_further_hour(alert: &Alert, pricing: &Pricing) -> String {
    let an_hour_of = |gpus: f64| GpuMs((gpus * HOUR_MS as f64) as u64);
    let costs = alert.runs.iter().map(|(run, finding)| {
        let (cost, usage) = run.summary.cost.zip(run.summary.usage)?;
        Some(cost.portion(an_hour_of(gpus_among(run, &finding.places)).0, usage.allocated_ms))
    });
    let cost = costs.reduce(Cost::sum).flatten();
    format!(
        "If this goes on, each further hour of the {} concerned costs {}{}.",
        text::gpus(alert.wasted_gpus()),
        pricing.time_and_money(an_hour_of(alert.wasted_gpus()), cost),
        cost.map_or(String::new(), |_| format!(" {COST_LABEL}")),
    )
}
