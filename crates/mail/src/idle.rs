//! What the owner of an idle job is told, by `reclaim` and by `notify`.

use gpuacct_analysis::reclaim::{Event, Evidence, Judged, Policy, reminder_key};
use gpuacct_units::clock;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use gpuacct_view::pricing::{COST_LABEL, Pricing};

use crate::error::Error;
use crate::message::{Mail, Paragraph, Recipient};
use crate::texts;

fn duration(ms: u64) -> String {
    text::duration(ms as f64 / 1e3)
}

fn evidence(job: &Judged) -> Result<&Evidence, Error> {
    job.decision.evidence().ok_or(Error::NotIdle)
}

fn holding(evidence: &Evidence) -> String {
    let (gpus, idle) = (text::gpus(evidence.gpus), duration(evidence.idle_ms()));
    format!("holds {gpus}, and has not used any for {idle}.")
}

/// The warning for the job's log. It has no text from users, and ends with its command.
pub fn line(job: &Judged, policy: &Policy) -> Result<String, Error> {
    let evidence = evidence(job)?;
    let Paragraph { words, to_copy } = what_to_do(job, evidence, policy);
    let start = format!("gpuacct: Job {} {} {words}", job.run.summary.id(), holding(evidence));
    Ok([vec![start], to_copy].concat().join(" "))
}

/// The reminder or the warning. They differ only in whether the job will be cancelled.
pub fn mail(job: &Judged, policy: &Policy, pricing: &Pricing) -> Result<Mail, Error> {
    let (summary, evidence) = (&job.run.summary, evidence(job)?);
    let id = summary.id();
    let idle_gpu_time = GpuMs((evidence.gpus * evidence.idle_ms() as f64) as u64);
    let cost = summary
        .cost
        .zip(summary.usage)
        .map(|(cost, usage)| cost.portion(idle_gpu_time.0, usage.allocated_ms));
    let opening = format!(
        "Your job {} {} So far that is {}{}.",
        texts::named(summary),
        holding(evidence),
        pricing.time_and_money(idle_gpu_time, cost),
        cost.map_or(String::new(), |_| format!(" {COST_LABEL}")),
    );
    let mut paragraphs = vec![opening.into(), what_to_do(job, evidence, policy)];
    let waste = job.run.findings.iter().find(|finding| finding.id.is_waste());
    paragraphs.extend(waste.map(|finding| texts::advice("", finding)));
    paragraphs.push(Paragraph::with_command("For details, run:", format!("gpuacct job {id}")));
    let subject = match evidence.grace_ms {
        Some(ms) => format!("Job {id} is idle, and will be cancelled in {}", duration(ms)),
        None => format!("Job {id} has left its GPUs idle for {}", duration(evidence.idle_ms())),
    };
    let to = Recipient::User(summary.job.user.clone().ok_or(Error::UnknownOwner)?);
    Ok(Mail { id: reminder_key(&job.run), to, subject, paragraphs, statement: None })
}

fn what_to_do(job: &Judged, evidence: &Evidence, policy: &Policy) -> Paragraph {
    let id = job.run.summary.id();
    let Some((grace_ms, live)) = evidence.grace_ms.zip(job.live.as_ref()) else {
        return Paragraph::with_command("If you no longer need it, run:", format!("scancel {id}"));
    };
    let threat =
        format!("Unless it uses a GPU within {}, it will be cancelled.", duration(grace_ms));
    let most_ms = policy.limits(&live.partition, &live.qos).max_excuse_ms();
    if most_ms <= evidence.idle_ms() {
        return threat.into();
    }
    Paragraph::with_command(
        format!("{threat} To let it be idle for {} in all, run:", duration(most_ms)),
        format!("scontrol update job={id} comment=gpuacct:idle={}m", most_ms.div_ceil(60_000)),
    )
}

pub fn cancellation_key(event: &Event) -> String {
    format!("cancelled {} {} {}", event.cluster, event.job_id_raw, event.start_s)
}

/// The mail that says that a job has been cancelled.
pub fn cancellation(event: &Event, zone: &Zone) -> Result<Mail, Error> {
    let Event { job_id, cluster, evidence, .. } = event;
    let what = format!(
        "Your job {job_id} on {cluster} was cancelled at {}, after a warning. It held {}, and had not used any for {}.",
        clock::to_the_minute(event.at_ms, zone),
        text::gpus(evidence.gpus),
        duration(evidence.idle_ms())
    );
    let paragraphs = vec![
        what.into(),
        Paragraph::with_command("For details, run:", format!("gpuacct job {job_id}")),
    ];
    Ok(Mail {
        id: cancellation_key(event),
        to: Recipient::User(event.user.clone().ok_or(Error::UnknownOwner)?),
        subject: format!("Job {job_id} was cancelled, because its GPUs were idle"),
        paragraphs,
        statement: None,
    })
}
