//! The text of each kind of mail. Text from users, such as a job name, goes only into the body.

use gpuacct_analysis::findings::{Finding, Id, Rules};
use gpuacct_analysis::fleet::{Fleet, Pool};
use gpuacct_analysis::run::{GpuDetail, RunDetail, RunSummary};
use gpuacct_protocol::query::{Group, Loss, Ranking, Wasteful};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::text;

use super::mail::{Mail, Recipient, is_plain};
use crate::clock::Clock;
use crate::output::pricing::Pricing;
use crate::output::{self, findings};

/// The most jobs or users that a mail lists.
const MAX_LISTED: usize = 5;

fn named(run: &RunSummary) -> String {
    let name =
        run.job.name.as_ref().map_or(String::new(), |name| format!(" ({})", text::fit(name, 40)));
    format!("{}{name} on {}", run.id(), run.job.cluster)
}

/// Identifies a run on one node. It uses the time at which the node first saw the run, because the
/// run's own start can be corrected later.
fn stay_id(run: &RunDetail, node: &str) -> String {
    let job = &run.summary.job;
    let own = run.nodes.iter().find(|known| known.node == node);
    format!("{} {} {node} {}", job.cluster, job.job_id, own.map_or(0, |own| own.span.start_ms))
}

fn advice(finding: &Finding) -> String {
    let sbatch =
        finding.sbatch.as_ref().map_or(String::new(), |flags| format!(" (#SBATCH {flags})"));
    let url = finding.url.as_ref().map_or(String::new(), |url| format!(" See {url}"));
    format!("{} {}{sbatch}{url}", finding.message, finding.advice)
}

/// The warning to a job's owner, when all its GPUs have been idle for `idle_ms`.
pub fn idle(run: &RunDetail, idle_ms: u64, pricing: &Pricing) -> Option<Mail> {
    let summary = &run.summary;
    let length = text::duration(idle_ms as f64 / 1e3);
    let gpus: f64 = run.gpus().map(|gpu| gpu.whole.share.as_f64()).sum();
    let idle_gpu_time = GpuMs((gpus * idle_ms as f64) as u64);
    let cost = summary
        .cost
        .zip(summary.usage)
        .map(|(cost, usage)| cost.portion(idle_gpu_time.0, usage.allocated_ms));
    let mut paragraphs = vec![format!(
        "Your job {} holds {}, and has not used any for {length}. So far that is {}.",
        named(summary),
        text::gpus(gpus),
        pricing.time_and_money(idle_gpu_time, cost),
    )];
    paragraphs.extend(run.findings.iter().find(|finding| finding.id.is_waste()).map(advice));
    paragraphs.push(format!("For details, run: gpuacct job {}", summary.id()));
    paragraphs.push(format!("If you no longer need it, run: scancel {}", summary.id()));
    Some(Mail {
        id: format!("idle {}", stay_id(run, &run.nodes.first()?.node)),
        to: Recipient::User(summary.job.user.clone()?),
        subject: format!("Job {} has left its GPUs idle for {length}", summary.id()),
        paragraphs,
        statement: None,
    })
}

/// The mails to the admins about a run's faulty GPUs. There is one for each GPU, so that a second
/// fault in a long job is reported too.
pub fn faults(run: &RunDetail) -> Vec<Mail> {
    let Some(finding) = run.findings.iter().find(|finding| finding.id == Id::HardwareFault) else {
        return vec![];
    };
    let mail = |gpu: &GpuDetail| {
        let uuid = gpu.whole.device.as_ref().map_or("unknown", |device| &device.uuid);
        let node = Some(&*gpu.node).filter(|node| is_plain(node)).unwrap_or("a node");
        Mail {
            id: format!("fault {} {}", stay_id(run, &gpu.node), gpu.whole.number),
            to: Recipient::Admins,
            subject: format!("Hardware fault on {node} GPU {}", gpu.whole.number),
            paragraphs: vec![
                format!("{} ({uuid}) failed during job {}.", gpu.place(), named(&run.summary)),
                advice(finding),
                format!("For details, run: gpuacct job {} -v", run.summary.id()),
            ],
            statement: None,
        }
    };
    run.gpus().filter(|gpu| gpu.whole.has_fault()).map(mail).collect()
}

/// The opening paragraphs of a digest or a summary.
fn overview(used: &Group, waste: Option<&Group>, pricing: &Pricing) -> Vec<String> {
    let efficiency = used.usage.efficiency_percent().map_or("not measured".into(), text::percent);
    let energy = used.usage.energy_joules().map_or("Energy was not measured".into(), |joules| {
        format!("The GPUs used {}", text::energy(joules))
    });
    let mut paragraphs = vec![format!(
        "{} held {}. Efficiency was {efficiency}. {energy}.",
        text::count(used.runs as usize, "job"),
        pricing.time_and_money(GpuMs(used.usage.allocated_ms), used.cost),
    )];
    if let Some(waste) = waste.filter(|waste| waste.runs > 0) {
        let cause = |loss: &Loss| {
            format!("{} {}", loss.id, text::amount(output::hours(GpuMs(loss.gpu_ms))))
        };
        let causes: Vec<_> = waste.causes().iter().map(cause).collect();
        let all = findings::wasted_time_and_money(waste, pricing);
        paragraphs.push(format!("Wasted: {all}. By cause, in GPU-hours: {}.", causes.join(", ")));
    }
    paragraphs
}

/// A user's weekly digest. `week` is the date of the week's Monday.
pub fn digest(
    week: &str,
    user: &str,
    used: &Group,
    waste: Option<&Group>,
    worst: &[&Wasteful],
    pricing: &Pricing,
) -> Mail {
    let mut paragraphs = overview(used, waste, pricing);
    for Wasteful { run, findings, part, .. } in worst.iter().take(MAX_LISTED) {
        let cause = part
            .causes()
            .first()
            .and_then(|loss| findings.iter().find(|finding| finding.id == loss.id));
        if let Some(cause) = cause {
            paragraphs.push(format!("Job {}, {}: {}", named(run), cause.id, advice(cause)));
        }
    }
    paragraphs.push(format!("For all your jobs, run: gpuacct jobs -S {week}"));
    Mail {
        id: format!("digest {week} {user}"),
        to: Recipient::User(user.into()),
        subject: format!("Your GPU jobs in the week of {week}"),
        paragraphs,
        statement: None,
    }
}

/// The admins' weekly summary. `waste` is added up by user.
pub fn summary(
    week: &str,
    used: &Group,
    waste: &Ranking,
    fleet: &Fleet,
    rules: &Rules,
    clock: &Clock,
    pricing: &Pricing,
) -> Mail {
    let mut paragraphs = overview(used, Some(&waste.sums.total), pricing);
    paragraphs.extend(findings::waste_in_gpus(waste, clock, pricing));
    if let Some(percent) = Pool::of(&fleet.cards).allocated_percent() {
        paragraphs.push(format!("{} of the capacity was allocated.", text::percent(percent)));
    }
    let mut wasters: Vec<&Group> = waste.sums.groups.iter().collect();
    wasters.sort_by_key(|group| std::cmp::Reverse(group.wasted_ms()));
    for group in wasters.into_iter().take(MAX_LISTED) {
        let user = group.keys.first().cloned().flatten().unwrap_or("An unknown user".into());
        let amount = findings::wasted_time_and_money(group, pricing);
        let cause =
            group.causes().first().map_or(String::new(), |loss| format!(", mostly {}", loss.id));
        paragraphs.push(format!("{user} wasted {amount}{cause}."));
    }
    for remark in fleet.remarks_in(rules, &clock.zone).into_iter().take(2 * MAX_LISTED) {
        paragraphs.push(remark.message);
    }
    paragraphs.push(format!("For more, run: gpuacct underused -a -S {week}"));
    Mail {
        id: format!("summary {week}"),
        to: Recipient::Admins,
        subject: format!("GPU use in the week of {week}"),
        paragraphs,
        statement: None,
    }
}
