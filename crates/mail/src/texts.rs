//! The text of each kind of mail. Text from users, such as a job name, goes only into the body.

use gpuacct_analysis::findings::{Finding, Id, Rules};
use gpuacct_analysis::fleet::{FailingCard, Fleet, Pool};
use gpuacct_analysis::run::{GpuDetail, RunDetail, RunSummary};
use gpuacct_billing::awards::Award;
use gpuacct_billing::budget::Balance;
use gpuacct_config::Notify;
use gpuacct_protocol::query::{Group, Groups, Loss, Ranking, Wasteful};
use gpuacct_units::clock::{self, Clock};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::{Month, Zone};
use gpuacct_units::text;
use gpuacct_view::coverage::{self, Basis};
use gpuacct_view::pricing::{COST_NOTE, Pricing, UNPRICED_NOTE};
use gpuacct_view::{budget, findings, hours};
use time::Date;

use crate::message::{Mail, Paragraph, Recipient, is_plain};

/// The most jobs or users that a mail lists.
const MAX_LISTED: usize = 5;

pub(crate) fn named(run: &RunSummary) -> String {
    let name =
        run.job.name.as_ref().map_or(String::new(), |name| format!(" ({})", text::fit(name, 40)));
    format!("{}{name} on {}", run.id(), run.job.cluster)
}

/// A finding and its advice, after `lead`.
pub(crate) fn advice(lead: &str, finding: &Finding) -> Paragraph {
    let sbatch = finding.sbatch.iter().map(|flags| format!("#SBATCH {flags}"));
    Paragraph {
        words: format!("{lead} {} {}", finding.message, finding.advice),
        to_copy: sbatch.chain(finding.url.clone()).collect(),
    }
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
            id: format!("fault {} {}", run.stay_id(&gpu.node), gpu.whole.number),
            to: Recipient::Admins,
            subject: format!("Hardware fault on {node} GPU {}", gpu.whole.number),
            paragraphs: vec![
                format!(
                    "{} ({uuid}) on {} failed during job {}.",
                    gpu.place(),
                    run.summary.job.cluster,
                    named(&run.summary)
                )
                .into(),
                advice("", finding),
                Paragraph::with_command(
                    "For details, run:",
                    format!("gpuacct job {} -v", run.summary.id()),
                ),
            ],
            statement: None,
        }
    };
    run.gpus().filter(|gpu| gpu.whole.has_fault()).map(mail).collect()
}

/// The mail about a card whose fault no job has met.
pub fn card_fault(card: &FailingCard, zone: &Zone) -> Mail {
    let FailingCard { cluster, node, uuid, first_ms, .. } = card;
    let place =
        if is_plain(node) && card.number.is_some() { card.place() } else { "a node".into() };
    Mail {
        id: format!("fault {cluster} {uuid} {first_ms}"),
        to: Recipient::Admins,
        subject: format!("Hardware fault on {place}"),
        paragraphs: vec![
            format!(
                "{} ({uuid}) on {cluster} failed at {}: {}. No job is known to have been harmed.",
                card.place(),
                clock::to_the_minute(*first_ms, zone),
                card.causes_text()
            )
            .into(),
            Paragraph::with_command(
                "Drain the node and test the card. When it has been repaired, run:",
                format!("gpuacct nodes --repaired {uuid}"),
            ),
        ],
        statement: None,
    }
}

/// The opening paragraphs of a digest or a summary.
fn overview(used: &Group, waste: Option<&Group>, pricing: &Pricing) -> Vec<Paragraph> {
    let efficiency = used.usage.efficiency_percent().map_or("not measured".into(), text::percent);
    let energy = used
        .usage
        .energy_text()
        .map_or("Energy was not measured".into(), |energy| format!("The GPUs used {energy}"));
    let mut paragraphs = vec![format!(
        "{} held {}. Efficiency was {efficiency}. {energy}.",
        text::count(used.runs as usize, "job"),
        pricing.time_and_money(GpuMs(used.usage.allocated_ms), used.cost),
    )];
    if let Some(waste) = waste.filter(|waste| waste.runs > 0) {
        let cause =
            |loss: &Loss| format!("{} {}", loss.id, text::amount(hours(GpuMs(loss.gpu_ms))));
        let causes: Vec<_> = waste.causes().iter().map(cause).collect();
        let all = findings::wasted_time_and_money(waste, &used.usage, pricing);
        paragraphs.push(format!("Wasted: {all}. By cause, in GPU-hours: {}.", causes.join(", ")));
    }
    let gaps = [Basis::Activity, Basis::Waste, Basis::Energy].map(|it| it.gap_in(&used.usage));
    let mut notes = coverage::notes(gaps.into_iter().chain(pricing.cost_gap(&used.usage)));
    let of_cost = if used.cost.is_some() { COST_NOTE } else { UNPRICED_NOTE };
    notes.extend(pricing.has_rates.then(|| of_cost.into()));
    paragraphs.extend((!notes.is_empty()).then(|| notes.join(" ")));
    paragraphs.into_iter().map(Paragraph::from).collect()
}

/// A user's weekly digest. `week` is the date of the week's Monday.
pub fn digest(
    week: &str,
    user: &str,
    used: &Group,
    waste: Option<&Group>,
    worst: &[&Wasteful],
    pricing: &Pricing,
    config: &Notify,
) -> Mail {
    let mut paragraphs = overview(used, waste, pricing);
    for Wasteful { run, findings, part, .. } in worst.iter().take(MAX_LISTED) {
        let cause = part
            .main_cause()
            .and_then(|loss| findings.iter().find(|finding| finding.id == loss.id));
        if let Some(cause) = cause {
            paragraphs.push(advice(&format!("Job {}, {}:", named(run), cause.id), cause));
        }
    }
    paragraphs.push(Paragraph::with_command(
        "For all your jobs, run:",
        format!("gpuacct jobs -S {week}"),
    ));
    paragraphs.push(how_to_opt_out(config));
    Mail {
        id: format!("digest {week} {user}"),
        to: Recipient::User(user.into()),
        subject: format!("Your GPU jobs in the week of {week}"),
        paragraphs,
        statement: None,
    }
}

/// The last paragraph of a digest.
fn how_to_opt_out(config: &Notify) -> Paragraph {
    match &config.no_digest_dir {
        Some(dir) => Paragraph::with_command(
            "To get no more digests, run:",
            format!("touch {}/$USER", dir.display()),
        ),
        None => "To get no more digests, tell the cluster's admins.".to_owned().into(),
    }
}

/// The admins' weekly summary. `used` and `waste` are added up by user.
pub fn summary(
    week: &str,
    used: &Groups,
    waste: &Ranking,
    fleet: &Fleet,
    rules: &Rules,
    clock: &Clock,
    pricing: &Pricing,
) -> Mail {
    let mut paragraphs = overview(&used.total, Some(&waste.sums.total), pricing);
    paragraphs.extend(
        findings::waste_in_gpus(waste, &used.total.usage, clock, pricing).map(Paragraph::from),
    );
    if let Some(percent) = Pool::of(&fleet.cards).allocated_percent() {
        paragraphs
            .push(format!("{} of the capacity was allocated.", text::percent(percent)).into());
    }
    let mut wasters: Vec<&Group> = waste.sums.groups.iter().collect();
    wasters.sort_by_key(|group| std::cmp::Reverse(group.wasted_ms()));
    for group in wasters.into_iter().take(MAX_LISTED) {
        let user = group.key(0).unwrap_or("An unknown user");
        let own = used.groups.iter().find(|own| own.keys == group.keys).unwrap_or(group);
        let amount = findings::wasted_time_and_money(group, &own.usage, pricing);
        let cause =
            group.main_cause().map_or(String::new(), |loss| format!(", mostly {}", loss.id));
        paragraphs.push(format!("{user} wasted {amount}{cause}.").into());
    }
    for remark in fleet.remarks(&[], rules, &clock.zone).into_iter().take(2 * MAX_LISTED) {
        paragraphs.push(remark.message.into());
    }
    paragraphs
        .push(Paragraph::with_command("For more, run:", format!("gpuacct underused -a -S {week}")));
    Mail {
        id: format!("summary {week}"),
        to: Recipient::Admins,
        subject: format!("GPU use in the week of {week}"),
        paragraphs,
        statement: None,
    }
}

/// What a project is billed for a month, in the words of its page.
pub struct Statement<'a> {
    pub month: Month,
    pub project: &'a str,
    pub total: &'a str,
    pub gpu_hours: &'a str,
    /// What the charges leave out.
    pub notes: &'a [String],
    /// A sentence for each award.
    pub budgets: &'a [String],
    /// The HTML page, which is attached.
    pub page: String,
}

/// The mail that carries a project's statement.
pub fn statement(statement: Statement, to: Recipient) -> Mail {
    let Statement { month, project, total, gpu_hours, notes, budgets, page } = statement;
    let mut paragraphs = vec![format!(
        "The project {} is billed {total} for {month}, with {gpu_hours} GPU-hours.",
        text::fit(project, 60)
    )];
    paragraphs.extend_from_slice(notes);
    paragraphs.extend_from_slice(budgets);
    paragraphs.push("The attached page has the prices, the users and the trend.".into());
    Mail {
        id: format!("statement {month} {project}"),
        to,
        subject: format!("GPU statement for {month}"),
        paragraphs: paragraphs.into_iter().map(Paragraph::from).collect(),
        statement: Some(page),
    }
}

/// The warning about an award that has reached 80% or 100%. None for one that has not.
pub fn budget_warning(
    balance: &Balance,
    to: Recipient,
    today: Date,
    pricing: &Pricing,
) -> Option<Mail> {
    let percent = balance.warning_percent()?;
    let Award { account, from, unit, limit, cluster, .. } = &balance.award;
    let place = cluster.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
    let name = if is_plain(account) { account } else { "An account" };
    Some(Mail {
        // A new limit is a new award, with warnings of its own.
        id: format!("budget {percent} {account} {from} {} {limit}{place}", unit.key()),
        to,
        subject: format!("{name} has used {percent}% of its GPU budget"),
        paragraphs: vec![
            budget::sentence(balance, today, pricing).into(),
            Paragraph::with_command("For today's figures, run:", "gpuacct budget"),
        ],
        statement: None,
    })
}
