//! What the owner of an idle job is told.

use anyhow::{Context, Result};
use gpuacct_analysis::reclaim::{Evidence, Limits};
use gpuacct_analysis::run::RunSummary;
use gpuacct_units::text;

use crate::commands::notify::mail::{Mail, Recipient};

fn duration(ms: u64) -> String {
    text::duration(ms as f64 / 1e3)
}

/// The warning for the job's terminal or log. It has no text from users.
pub fn line(run: &RunSummary, evidence: &Evidence, limits: Limits) -> String {
    format!("gpuacct: {}", sentences(run, evidence, limits).join(" "))
}

pub fn mail(run: &RunSummary, evidence: &Evidence, limits: Limits, id: String) -> Result<Mail> {
    let job_id = run.id();
    let name =
        run.job.name.as_deref().map_or(String::new(), |it| format!(" ({})", text::fit(it, 40)));
    let mut paragraphs =
        vec![format!("This is about your job {job_id}{name} on {}.", run.job.cluster)];
    paragraphs.extend(sentences(run, evidence, limits));
    paragraphs.push(format!("For details, run: gpuacct job {job_id}"));
    let subject = match evidence.grace_ms {
        Some(ms) => format!("Job {job_id} is idle, and will be cancelled in {}", duration(ms)),
        None => format!("Job {job_id} is idle"),
    };
    let to = Recipient::User(run.job.user.clone().context("its owner is unknown")?);
    Ok(Mail { id, to, subject, paragraphs, statement: None })
}

fn sentences(run: &RunSummary, evidence: &Evidence, limits: Limits) -> Vec<String> {
    let (id, gpus, idle) = (run.id(), text::gpus(evidence.gpus), duration(evidence.idle_ms()));
    let mut sentences = vec![format!("Job {id} holds {gpus}, and has not used any for {idle}.")];
    let Some(grace_ms) = evidence.grace_ms else {
        sentences.push(format!("If you no longer need it, run: scancel {id}"));
        return sentences;
    };
    sentences
        .push(format!("Unless it uses a GPU within {}, it will be cancelled.", duration(grace_ms)));
    let most_ms = limits.max_excuse_ms();
    if most_ms > evidence.idle_ms() {
        sentences.push(format!(
            "To let it be idle for {} in all, run: scontrol update job={id} comment=gpuacct:idle={}m",
            duration(most_ms),
            most_ms.div_ceil(60_000)
        ));
    }
    sentences
}
