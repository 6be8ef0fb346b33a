//! `gpuacct fleet`: the use and health of the cards.

use anyhow::Result;
use gpuacct_analysis::fleet::{Demand, Fleet, FleetPeriod, Pool};
use gpuacct_protocol::query::{Cards, Filter};
use gpuacct_view::fleet::{self, Grouping};

use crate::app::App;
use crate::args::filters::{FilterArgs, everyone_by_default};
use crate::args::output::{OutputArgs, TableSpec};
use crate::args::period::{PeriodArgs, starts_by_default};
use crate::args::refusal::refuse;
use crate::output::privacy::Privacy;
use crate::output::{Footer, field, scope};

const MAX_REMARKS: usize = 20;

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
    /// All cards together, over time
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
        let fields = fleet::step_fields();
        let writer = options.output.open(TableSpec::new(&fields, &fleet::STEP_TABLE, zone))?;
        if let Some(total) = FleetPeriod::sum(&answer.steps) {
            footer.total = field::cells(&fields, &total);
            footer.total.retain(|total| !["start", "end"].contains(&total.name));
        }
        field::sort(&mut answer.steps, &fields, &options.sort)?;
        return Ok(writer.write_all(&answer.steps, footer)?);
    };
    let fields = fleet::fields(by);
    let in_table = fleet::in_table(by, fleet::has_clusters(&answer.cards));
    let writer = options.output.open(TableSpec::new(&fields, &in_table, zone))?;
    let mut rows = fleet::rows(&answer.cards, by);
    field::sort(&mut rows, &fields, &options.sort)?;
    footer.total = field::cells(&fleet::pool_fields(), &Pool::of(&answer.cards));
    Ok(writer.write_all(&rows, footer)?)
}

/// The scope and the remarks. The caller adds the total.
fn footer(fleet: &Fleet, filter: &Filter, app: &App) -> Result<Footer> {
    let remarks = fleet.remarks(&app.config.findings, &app.clock.zone);
    let scope = scope::describe(filter, &app.clock.zone);
    let mut caption = vec![format!("GPUs {scope}")];
    let privacy = Privacy::of_cards(filter, &app.backend)?;
    if !fleet.is_whole && !privacy.is_partial() {
        caption.push("Only the jobs that you chose are counted.".into());
    }
    for remark in remarks.iter().take(MAX_REMARKS) {
        caption.push(format!("{}: {}", remark.id, remark.message));
    }
    if remarks.len() > MAX_REMARKS {
        caption.push(format!("--json has all {} remarks.", remarks.len()));
    }
    let mut none = format!("no GPUs are known {scope}");
    if fleet.cards.iter().all(|card| card.by_partition.is_empty())
        && scope::pruned(filter.window, app)?.is_none()
        && let Some(advice) = scope::advice(filter, app)?
    {
        caption.push(format!("No job ran in this time. {advice}."));
        none += &format!(". {advice}");
    }
    let if_empty = Some(none);
    let lead = fleet.demand.iter().map(Demand::sentence).collect();
    let notes = scope::left_out(filter, app)?;
    Ok(Footer { lead, caption, notes, if_empty, privacy, ..Footer::default() }
        .with_json("demand", Vec::from_iter(fleet.demand.iter().map(demand_json)))
        .with_json("remarks", serde_json::json!(remarks)))
}

fn demand_json(demand: &Demand) -> serde_json::Value {
    let mut object = serde_json::json!(demand);
    object["need"] = serde_json::json!(demand.need());
    object["message"] = demand.sentence().into();
    object
}
