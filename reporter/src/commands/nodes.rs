//! `gpuacct nodes`: which nodes report, with what release, and what is wrong with them; and marking a
//! card as repaired.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gpuacct_analysis::fleet::{FailingCard, Fleet, FleetCard, Remark};
use gpuacct_protocol::change::Repair;
use gpuacct_protocol::query::{Attention, Cards, Filter};
use gpuacct_protocol::query::{NodeStatus, Nodes, RequireAdmin};
use gpuacct_slurm::conf::Conf;
use gpuacct_slurm::node_state::NodeState;
use gpuacct_slurm::sinfo;
use gpuacct_units::clock::DAY_MS;
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;
use gpuacct_units::text;

use super::repairs;
use crate::app::App;
use crate::args::output::{OutputArgs, TableSpec};
use crate::messages::note;
use crate::output::{Cell, Field, Footer, Unit, field};

#[derive(clap::Args)]
#[command(after_help = "Only admins can use it.")]
pub struct Options {
    /// Mark a card as repaired, which clears its faults so far, in reports and in its node's health check
    #[arg(long, value_name = "NODE:GPU or UUID")]
    repaired: Option<String>,
    /// With --repaired, only say which card would be marked
    #[arg(long)]
    dry_run: bool,
    /// Sort by these fields. Prefix + for ascending or - for descending
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    #[command(flatten)]
    output: OutputArgs,
}

struct Row {
    status: NodeStatus,
    slurm_state: Option<String>,
    failing_cards: u64,
}

pub fn run(options: &Options, app: &App, config_path: Option<&Path>) -> Result<()> {
    if let Some(card) = &options.repaired {
        if !app.is_file_from_flag && repairs::mark_on_this_node(card, options.dry_run, config_path)?
        {
            return Ok(());
        }
        return mark_repaired(card, options.dry_run, app);
    }
    let fields = fields();
    let in_table = fields.each_ref().map(|field| field.name);
    let writer = options.output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?;
    let known = app.backend.ask(Nodes {})?;
    let present = app.backend.ask(Attention { now: app.clock.now() })?;
    let (cluster, mut states) = slurms_gpu_nodes().unwrap_or_else(|error| {
        note(format_args!("nodes that have never reported are left out: {error:#}"));
        Default::default()
    });

    let mut rows = Vec::new();
    for status in known {
        let is_own = Name::same(&status.cluster, &cluster);
        let place = (&status.cluster, &status.node);
        let surveyed = || present.nodes.iter().find(|it| (&it.cluster, &it.node) == place)?.state();
        let slurm_state = match is_own {
            true => states.remove(&status.node),
            false => surveyed().map(|state| state.name().into()),
        };
        let failing = present.failing.iter().filter(|it| (&it.cluster, &it.node) == place);
        rows.push(Row { failing_cards: failing.count() as u64, status, slurm_state });
    }
    let is_expected =
        |state: &str| NodeState::parse(state).is_some_and(|it| it != NodeState::PoweredDown);
    let silent = states.iter().filter(|(_, state)| is_expected(state));
    let silent = Vec::from_iter(silent.map(|(node, _)| node.clone()));
    rows.extend(states.into_iter().map(|(node, state)| Row {
        status: NodeStatus { cluster: cluster.clone(), node, ..NodeStatus::default() },
        slurm_state: Some(state),
        failing_cards: 0,
    }));
    field::sort(&mut rows, &fields, &options.sort)?;
    let place = if present.has_clusters { format!(" on {cluster}") } else { String::new() };
    let never =
        (!silent.is_empty()).then(|| format!("Never reported{place}: {}.", text::some_of(&silent)));
    let remarks =
        super::fleet::remarks(&Fleet { present, ..Fleet::default() }, &Filter::default(), app);
    let mut others = remarks.clone();
    others.retain(|Remark { id, subject, .. }| {
        let is_named = subject.cluster.as_ref() == Some(&cluster)
            && subject.node.as_ref().is_some_and(|node| silent.contains(node));
        *id != "never-reported" || !is_named
    });
    let caption = super::fleet::lines(&others).into_iter().chain(never).collect();
    let footer =
        Footer { caption, if_empty: Some("no node has reported".into()), ..Footer::default() };
    Ok(writer.write_all(&rows, footer.with_json("remarks", serde_json::json!(remarks)))?)
}

/// This host's cluster, and the state of each of its nodes with GPUs.
fn slurms_gpu_nodes() -> Result<(String, BTreeMap<String, String>)> {
    let conf = Conf::of_this_host()?.context("this host has no Slurm")?;
    let cluster = conf.value("ClusterName").context("Slurm's config has no ClusterName")?;
    let states = sinfo::ask()?.into_iter().map(|(name, node)| (name, node.state));
    Ok((cluster.to_ascii_lowercase(), states.collect()))
}

fn fields() -> [Field<Row>; 9] {
    type F = Field<Row>;
    [
        F::new("cluster", "Cluster", |row| row.status.cluster.clone()),
        F::new("node", "Node", |row| row.status.node.clone()),
        F::new("gpus", "GPUs", |row| Unit::Integer.of_integer(row.status.gpus)),
        F::new("slurm_state", "State", |row| row.slurm_state.clone()),
        F::new("version", "Version", |row| {
            row.status.heartbeat.as_ref().and_then(|it| it.version.clone())
        }),
        F::new("last_contact", "Last contact", |row| row.status.last_contact_ms.map(Cell::Time)),
        F::new("spooled", "Spooled", |row| {
            Unit::Integer.of_integer(row.status.heartbeat.as_ref().map(|it| it.spooled))
        }),
        F::new("rejected", "Rejected", |row| {
            Unit::Integer.of_integer(row.status.heartbeat.as_ref().map(|it| it.rejected))
        }),
        F::new("failing_cards", "Failing", |row| Unit::Integer.of_integer(Some(row.failing_cards)))
            .not_in_csv(),
    ]
}

fn mark_repaired(name: &str, dry_run: bool, app: &App) -> Result<()> {
    let now = app.clock.now();
    let window = Window { start_ms: now.0 - 365 * DAY_MS, ..Window::ALL_TIME };
    let filter = Filter { window, ..Filter::default() };
    let Fleet { mut cards, present, .. } =
        app.backend.ask(Cards { filter, now, with_steps: false })?;
    // A card that has gone may be known only by its fault.
    cards.extend(present.failing.into_iter().map(
        |FailingCard { cluster, node, number, uuid, .. }| FleetCard {
            cluster,
            node: Some(node),
            number,
            uuid: Some(uuid),
            ..FleetCard::default()
        },
    ));
    let place = |card: &FleetCard| Some(format!("{}:{}", card.node.as_ref()?, card.number?));
    cards.retain(|card| {
        card.uuid.as_ref().is_some_and(|uuid| uuid == name || place(card).as_deref() == Some(name))
    });
    let shown = text::fit(name, 60);
    ensure!(
        !cards.is_empty(),
        "there is no card `{shown}`; see `gpuacct fleet --by card -o +uuid`"
    );
    let clusters = BTreeSet::from_iter(cards.iter().map(|card| &card.cluster));
    ensure!(clusters.len() == 1, "`{shown}` is on several clusters; give the card's UUID");
    if dry_run {
        app.backend.ask(RequireAdmin {})?;
        note(format_args!(
            "{} would be marked as repaired (nothing was changed)",
            cards[0].place()
        ));
        return Ok(());
    }

    let mut session = app.backend.open_for_changes()?;
    for uuid in cards.iter().filter_map(|card| card.uuid.clone()) {
        session.apply(Repair { uuid, at: now })?;
    }
    session.close()?;
    note(format_args!("{} is marked as repaired", cards[0].place()));
    Ok(())
}
