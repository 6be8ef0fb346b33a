//! What `gpuacct notify` writes. Users' text goes only into a body, and only made printable.

use gpuacct_analysis::findings::{Finding, Id};
use gpuacct_analysis::fleet::{Fleet, Pool};
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_config::Notify;
use gpuacct_store::query::{Group, Ranking, Wasteful};
use gpuacct_units::text::{self, or_unknown};

use crate::output::findings;
use crate::source::Source;

const WIDTH: usize = 72;
const MAX_LISTED: usize = 5;

pub struct Letter {
    /// The same for every letter that would say the same thing.
    pub key: String,
    pub to: Recipient,
    /// Made of our own words and numbers only.
    subject: String,
    paragraphs: Vec<String>,
}

pub enum Recipient {
    User(String),
    Admins,
}

/// Nothing that could end a header, name a second mailbox, or be a file, pipe or option to sendmail.
fn is_plain(address: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-+@".contains(c);
    address.len() <= 254
        && address.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && address.chars().all(is_allowed)
}

impl Letter {
    /// An error says why it has nowhere to go.
    pub fn message(&self, config: &Notify) -> Result<String, String> {
        let to = match (&self.to, &config.domain) {
            (Recipient::User(name), Some(domain)) => vec![format!("{name}@{domain}")],
            (Recipient::User(name), None) => vec![name.clone()],
            (Recipient::Admins, _) => config.admins.clone(),
        };
        if let Some(odd) =
            to.iter().find(|address| !is_plain(address) || address.matches('@').count() > 1)
        {
            return Err(format!("`{}` is not a plain mail address", text::fit(odd, 60)));
        }
        let from = config
            .from
            .as_ref()
            .map_or(String::new(), |from| format!("From: {}\n", text::printable(from)));
        // Indented, so that no line is a lone dot, or reads as a header to a careless command.
        let wrapped = |words: &String| {
            text::wrap(words, WIDTH).iter().map(|line| format!("  {line}\n")).collect::<String>()
        };
        Ok(format!(
            "{from}To: {}\nSubject: {}\nAuto-Submitted: auto-generated\nMIME-Version: 1.0\n\
             Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n{}",
            to.join(", "),
            self.subject,
            self.paragraphs.iter().map(wrapped).collect::<Vec<_>>().join("\n"),
        ))
    }
}

fn named(run: &RunSummary) -> String {
    let name =
        run.job.name.as_ref().map_or(String::new(), |name| format!(" ({})", text::fit(name, 40)));
    format!("{}{name} on {}", run.id(), run.job.cluster)
}

/// By when a node first saw it, which unlike the run's start is never corrected.
fn run_key(run: &RunDetail, node: &str) -> String {
    let (job, own) = (&run.summary.job, run.nodes.iter().find(|known| known.node == node));
    format!("{} {} {node} {}", job.cluster, job.job_id, own.map_or(0, |own| own.span.start_ms))
}

fn advice(finding: &Finding) -> String {
    let sbatch =
        finding.sbatch.as_ref().map_or(String::new(), |flags| format!(" (#SBATCH {flags})"));
    let url = finding.url.as_ref().map_or(String::new(), |url| format!(" See {url}"));
    format!("{} {}{sbatch}{url}", finding.message, finding.advice)
}

/// `idle_ms` is for how long all its GPUs have now been idle.
pub fn idle(run: &RunDetail, idle_ms: u64, source: &Source) -> Option<Letter> {
    let (summary, length) = (&run.summary, text::duration(idle_ms as f64 / 1e3));
    let gpus: f64 = run.gpus().map(|gpu| gpu.whole.share.as_f64()).sum();
    let gpu_ms = (gpus * idle_ms as f64) as u64;
    let cost = summary
        .cost
        .zip(summary.usage)
        .map(|(cost, usage)| cost.portion(gpu_ms, usage.allocated_ms));
    let mut paragraphs = vec![format!(
        "Your job {} holds {}, and has not used any for {length}. So far that is {}.",
        named(summary),
        text::gpus(gpus),
        findings::time_and_money(gpu_ms, cost, source),
    )];
    paragraphs.extend(run.findings.iter().find(|finding| finding.id.is_waste()).map(advice));
    paragraphs.push(format!("For details, run: gpuacct job {}", summary.id()));
    paragraphs.push(format!("If you no longer need it, run: scancel {}", summary.id()));
    Some(Letter {
        key: format!("idle {}", run_key(run, &run.nodes.first()?.node)),
        to: Recipient::User(summary.job.user.clone()?),
        subject: format!("Job {} has left its GPUs idle for {length}", summary.id()),
        paragraphs,
    })
}

/// One for each faulty GPU, so that a second fault in a long job is told of too.
pub fn faults(run: &RunDetail) -> Vec<Letter> {
    let Some(finding) = run.findings.iter().find(|finding| finding.id == Id::HardwareFault) else {
        return vec![];
    };
    let letter = |gpu: &gpuacct_analysis::run::GpuDetail| {
        let uuid = gpu.whole.device.as_ref().map_or("unknown", |device| &device.uuid);
        let node = Some(&*gpu.node).filter(|node| is_plain(node)).unwrap_or("a node");
        Letter {
            key: format!("fault {} {}", run_key(run, &gpu.node), gpu.whole.number),
            to: Recipient::Admins,
            subject: format!("Hardware fault on {node} GPU {}", gpu.whole.number),
            paragraphs: vec![
                format!("{} ({uuid}) failed during job {}.", gpu.place(), named(&run.summary)),
                advice(finding),
                format!("For details, run: gpuacct job {} -v", run.summary.id()),
            ],
        }
    };
    run.gpus().filter(|gpu| gpu.whole.has_fault()).map(letter).collect()
}

fn overview(used: &Group, waste: Option<&Group>, source: &Source) -> Vec<String> {
    let mut paragraphs = vec![format!(
        "{} held {}. Efficiency was {}, and the GPUs used {}.",
        text::count(used.runs as usize, "job"),
        findings::time_and_money(used.usage.allocated_ms, used.cost, source),
        or_unknown(used.usage.efficiency_percent(), text::percent),
        or_unknown(used.usage.energy_joules(), text::energy),
    )];
    paragraphs.extend(waste.filter(|waste| waste.runs > 0).map(|waste| {
        let causes: Vec<_> = waste
            .causes()
            .iter()
            .map(|loss| format!("{} {}", loss.id, text::amount(loss.gpu_ms as f64 / 3.6e6)))
            .collect();
        let all = findings::time_and_money(waste.wasted_ms(), waste.wasted_cost(), source);
        format!("Wasted: {all}. By cause, in GPU-hours: {}.", causes.join(", "))
    }));
    paragraphs
}

/// `week` is the date of its Monday.
pub fn digest(
    week: &str,
    user: &str,
    used: &Group,
    waste: Option<&Group>,
    worst: &[&Wasteful],
    source: &Source,
) -> Letter {
    let mut paragraphs = overview(used, waste, source);
    for Wasteful { run, findings, part, .. } in worst.iter().take(MAX_LISTED) {
        let cause = part
            .causes()
            .first()
            .and_then(|loss| findings.iter().find(|finding| finding.id == loss.id));
        paragraphs.extend(
            cause.map(|cause| format!("Job {}, {}: {}", named(run), cause.id, advice(cause))),
        );
    }
    paragraphs.push(format!("For all your jobs, run: gpuacct jobs -S {week}"));
    Letter {
        key: format!("digest {week} {user}"),
        to: Recipient::User(user.into()),
        subject: format!("Your GPU jobs in the week of {week}"),
        paragraphs,
    }
}

/// `wasters` are users, the worst first.
pub fn summary(
    week: &str,
    used: &Group,
    waste: &Ranking,
    wasters: &[&Group],
    fleet: &Fleet,
    source: &Source,
) -> Letter {
    let mut paragraphs = overview(used, Some(&waste.sums.total), source);
    paragraphs.extend(findings::in_gpus(waste, source));
    let allocated = Pool::of(&fleet.cards).allocated_percent();
    paragraphs.extend(
        allocated
            .map(|percent| format!("{} of the capacity was allocated.", text::percent(percent))),
    );
    let waster = |group: &&Group| {
        let user = group.keys.first().cloned().flatten().unwrap_or("An unknown user".into());
        let cause =
            group.causes().first().map_or(String::new(), |loss| format!(", mostly {}", loss.id));
        format!(
            "{user} wasted {}{cause}.",
            findings::time_and_money(group.wasted_ms(), group.wasted_cost(), source)
        )
    };
    paragraphs.extend(wasters.iter().take(MAX_LISTED).map(waster));
    paragraphs.extend(
        fleet
            .remarks(&source.site.rules)
            .into_iter()
            .take(2 * MAX_LISTED)
            .map(|remark| remark.message),
    );
    paragraphs.push(format!("For more, run: gpuacct underused -a -S {week}"));
    Letter {
        key: format!("summary {week}"),
        to: Recipient::Admins,
        subject: format!("GPU use in the week of {week}"),
        paragraphs,
    }
}
