//! `gpuacct fleet`: the use and health of the cards.

use anyhow::Result;
use gpuacct_analysis::fleet::{Demand, Fleet, FleetPeriod, Pool, Remark};
use gpuacct_analysis::site_power::PowerStep;
use gpuacct_protocol::query::{Cards, Filter, OutsideProcesses, PeakPower};
use gpuacct_units::name::Name;
use gpuacct_units::text;
use gpuacct_view::fleet::{self, Grouping};
use gpuacct_view::site_power;

use crate::app::App;
use crate::args::filters::{FilterArgs, everyone_by_default};
use crate::args::output::{OutputArgs, TableSpec};
use crate::args::period::{PeriodArgs, starts_by_default};
use crate::args::refusal::refuse;
use crate::output::privacy::Privacy;
use crate::output::{Footer, Format, field, scope};

/// How many remarks of one kind are given in full.
const MAX_FAILURES: usize = 50;
const MAX_OTHERS: usize = 5;
const MOSTLY_RECORDED_PERCENT: f64 = 90.0;

#[derive(clap::Args)]
#[command(
    after_help = "It covers everyone's jobs and the last 30 days unless told otherwise. -N chooses cards, not jobs."
)]
#[command(mut_arg("starttime", starts_by_default("30 days ago")))]
#[command(mut_arg("user", everyone_by_default))]
#[command(mut_args = refuse(&["card"], "it shows whole nodes; give -N and --by card, or see `gpuacct jobs --card`"))]
pub struct Options {
    /// A row for each of these
    #[arg(long, default_value = "node", value_name = "KEY")]
    by: By,
    /// Sort by these fields, quantities largest first. Prefix + for ascending or - for descending
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// What one row stands for.
#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    #[value(alias = "gpu")]
    Card,
    Node,
    #[value(name = "gpu-type", aliases = ["type", "gpu_type"])]
    Type,
    Partition,
    Cluster,
    /// All cards together, over time, with their peak power
    #[value(alias = "time")]
    Day,
}

impl By {
    /// None if the rows are times, and not cards.
    fn grouping(self) -> Option<Grouping> {
        match self {
            Self::Card => Some(Grouping::Card),
            Self::Node => Some(Grouping::Node),
            Self::Type => Some(Grouping::Type),
            Self::Partition => Some(Grouping::Partition),
            Self::Cluster => Some(Grouping::Cluster),
            Self::Day => None,
        }
    }
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let filter = options.filter.of_fleet(&options.period, app)?;
    let mut answer = app.backend.ask(Cards {
        filter: filter.clone(),
        now: app.clock.now(),
        with_steps: true,
    })?;
    let mut footer = footer(&answer, &filter, app)?;
    let zone = &app.clock.zone;

    let Some(by) = options.by.grouping() else {
        // They take time to work out, and CSV has them only on request.
        let is_csv = options.output.asked_format() == Some(Format::Csv);
        let fields_with = |power| [fleet::step_fields(), site_power::fields(power)].concat();
        let names_none = options.output.named(&fields_with(vec![]))?.is_empty();
        let is_shown = !(is_csv && names_none && options.sort.is_empty());
        let power = if is_shown { peak_power(&answer, &filter, app)? } else { vec![] };
        let has_all_steps = power.len() == answer.steps.len();
        let mut in_table = fleet::STEP_TABLE.to_vec();
        if power.iter().any(|step| step.peak_mw > 0) {
            in_table.extend(site_power::IN_TABLE);
            footer.caption.push(site_power::CAPTION.into());
            footer.caption.extend((!has_all_steps).then(|| site_power::ONLY_LATEST.into()));
        }
        let fields = fields_with(power);
        let writer = options.output.open(TableSpec::new(&fields, &in_table, zone))?;
        if let Some(total) = FleetPeriod::sum(&answer.steps) {
            footer.total = field::cells(&fields, &total);
            footer.total.retain(|total| !["start", "end"].contains(&total.name));
        }
        field::sort(&mut answer.steps, &fields, &options.sort)?;
        return Ok(writer.write_all(&answer.steps, footer)?);
    };
    let fields = fleet::fields(by);
    let in_table = fleet::in_table(by, &answer);
    let writer = options.output.open(TableSpec::new(&fields, &in_table, zone))?;
    let mut rows = fleet::rows(&answer, by);
    field::sort(&mut rows, &fields, &options.sort)?;
    footer.total = field::cells(&fleet::pool_fields(), &Pool::of(&answer.cards));
    Ok(writer.write_all(&rows, footer)?)
}

/// The remarks on a fleet, of which only admins get those on processes outside jobs.
pub fn remarks(fleet: &Fleet, filter: &Filter, app: &App) -> Vec<Remark> {
    let mut outside = app.backend.ask_if_admin(OutsideProcesses {}).unwrap_or_default();
    outside.retain(|process| {
        let clusters = &filter.clusters;
        (clusters.is_empty() || clusters.iter().any(|name| Name::same(name, &process.cluster)))
            && (filter.nodes.is_empty() || filter.nodes.contains(&process.node))
    });
    fleet.remarks(&outside, &app.config.findings, &app.clock.zone)
}

/// A line for each remark. Of a kind that has many, the later ones only name their card or node.
pub fn lines(remarks: &[Remark]) -> Vec<String> {
    let mut lines = Vec::new();
    for of_kind in remarks.chunk_by(|a, b| a.id == b.id) {
        let id = of_kind[0].id;
        let limit = if id == "failing-card" { MAX_FAILURES } else { MAX_OTHERS };
        let (in_full, others) = of_kind.split_at(of_kind.len().min(limit));
        lines.extend(in_full.iter().map(Remark::line));
        if !others.is_empty() {
            let labels = Vec::from_iter(others.iter().map(|it| it.subject.label.clone()));
            lines.push(format!("{id}: also {}. --json has them all.", text::some_of(&labels)));
        }
    }
    lines
}

/// The peaks of the fleet's steps. There are none if only some of the jobs are counted.
fn peak_power(fleet: &Fleet, filter: &Filter, app: &App) -> Result<Vec<PowerStep>> {
    let steps = fleet.steps.iter().map(|step| step.window).filter(|_| fleet.is_whole).collect();
    let (clusters, nodes) = (filter.clusters.clone(), filter.nodes.clone());
    app.backend.ask(PeakPower { clusters, nodes, steps, now: app.clock.now() })
}

/// The scope and the remarks. The caller adds the total.
fn footer(fleet: &Fleet, filter: &Filter, app: &App) -> Result<Footer> {
    let remarks = remarks(fleet, filter, app);
    let scope = scope::describe(filter, &app.clock.zone);
    let mut caption = vec![format!("GPUs {scope}")];
    let privacy = Privacy::of_cards(filter, &app.backend)?;
    if !fleet.is_whole && !privacy.is_partial() {
        caption.push("Only the jobs that you chose are counted.".into());
    }
    let all = Pool::of(&fleet.cards);
    let has_gaps = all.recorded_percent(|it| it.recorded_ms) < Some(MOSTLY_RECORDED_PERCENT);
    if has_gaps && all.unknown_percent() > Some(0.0) {
        caption.push(
            "Time is unknown where the nodes' states were not recorded. `gpuacct reconcile` for this period fetches them from slurmdbd.".into(),
        );
    }
    caption.extend(fleet::outside_energy(&all));
    caption.extend(lines(&remarks));
    let mut none = format!("no GPUs are known {scope}");
    if fleet.cards.iter().all(|card| card.by_partition.is_empty())
        && scope::pruned(filter.window, app)?.is_none()
        && let Some(advice) = scope::advice(filter, app)?
    {
        caption.push(format!("No job ran in this time. {advice}."));
        none += &format!(". {advice}");
    }
    // An empty table has no caption, but an unrepaired card is named whatever the filter.
    let if_empty = Some([vec![none], lines(&remarks)].concat().join("; "));
    let has_clusters = fleet.present.has_clusters;
    let lead = fleet.demand.iter().map(|it| it.sentence(has_clusters)).collect();
    let demand = fleet.demand.iter().map(|it| demand_json(it, has_clusters));
    let notes = scope::left_out(filter, app)?;
    Ok(Footer { lead, caption, notes, if_empty, privacy, ..Footer::default() }
        .with_json("demand", Vec::from_iter(demand))
        .with_json("remarks", serde_json::json!(remarks)))
}

fn demand_json(demand: &Demand, has_clusters: bool) -> serde_json::Value {
    let mut object = serde_json::json!(demand);
    object["need"] = serde_json::json!(demand.need());
    object["message"] = demand.sentence(has_clusters).into();
    object
}
