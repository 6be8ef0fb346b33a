//! The web view's page of every card now, for admins.
//!
//! It has the totals, the cards that need attention, and a map of the nodes. A small site gets a row
//! for every card too. On a large one, each node of the map leads to the rows of its own cards.

use std::collections::BTreeSet;

use askama::{Result, Template};
use gpuacct_analysis::fleet::{
    CardNow, Concern, FailingCard, Holder, NodeNow, NodeStanding, Occupancy, Reading,
};
use gpuacct_slurm::node_state::NodeState;
use gpuacct_units::name::Name;
use gpuacct_units::text;
use gpuacct_view::coverage::AT_LEAST;
use gpuacct_view::numbers::grouped;
use gpuacct_view::{Cell, Field, Unit};

use crate::address::{Choice, Key, Route};
use crate::context::{Context, Frame};
use crate::html::parts::Figure;
use crate::html::table::HtmlTable;
use crate::links::Links;

/// The most cards in a table. More would make the page slow to refresh.
const MAX_ROWS: usize = 256;

#[derive(Template)]
#[template(path = "cards_now.html")]
struct Page<'a> {
    title: String,
    frame: Frame,
    links: &'a Links,
    /// The whole site's page, on that of a node.
    all_href: Option<String>,
    figures: Vec<Figure>,
    attention: Option<HtmlTable>,
    /// The nodes that Slurm has, and that have listed no card.
    unlisted: Option<String>,
    map: Vec<MapNode>,
    table: Option<HtmlTable>,
}

struct MapNode {
    name: String,
    href: String,
    /// Who holds its cards, or its state.
    caption: String,
    needs_attention: bool,
    specks: Vec<Speck>,
}

/// A card on the map.
struct Speck {
    class: &'static str,
    mark: &'static str,
    tip: String,
}

/// A card, as a row of a table.
struct Row {
    card: CardNow,
    node: NodeStanding,
    /// With the cluster, where there are several.
    node_name: String,
}

impl Row {
    fn name(&self) -> String {
        match self.card.number {
            Some(number) => format!("{}:{number}", self.node_name),
            None => format!("{} {}", self.node_name, self.card.uuid),
        }
    }

    /// A value that all its holders have.
    fn common<'a, T: PartialEq>(&'a self, value: impl Fn(&'a Holder) -> Option<T>) -> Option<T> {
        let first = value(self.card.holders.first()?)?;
        self.card.holders.iter().all(|it| value(it).as_ref() == Some(&first)).then_some(first)
    }
}

/// `nodes` are those of the whole site. None if the address asks for a node that is not among them.
pub fn render(mut nodes: Vec<NodeNow>, context: &Context) -> Option<Result<String>> {
    let links = &context.links;
    let has_clusters =
        nodes.iter().any(|it| !Name::same(&it.standing.cluster, &nodes[0].standing.cluster));
    let [cluster, node] = [Key::Cluster, Key::Node].map(|key| links.here.choice.get(&key));
    nodes.retain(|NodeNow { standing, .. }| {
        cluster.is_none_or(|it| Name::same(it, &standing.cluster))
            && node.is_none_or(|it| *it == standing.node)
    });
    let chosen = node.or(cluster);
    if chosen.is_some() && nodes.is_empty() {
        return None;
    }
    let name = |it: &NodeStanding| match has_clusters {
        true => format!("{}/{}", it.cluster, it.node),
        false => it.node.clone(),
    };
    let cards = || nodes.iter().flat_map(|node| node.cards.iter().map(move |card| (node, card)));
    let table_of = |cards: Vec<(&NodeNow, &CardNow)>| {
        let row = |&(NodeNow { standing, .. }, card): &(&NodeNow, &CardNow)| Row {
            card: card.clone(),
            node: standing.clone(),
            node_name: name(standing),
        };
        let rows = Vec::from_iter(cards.iter().take(MAX_ROWS).map(row));
        (!rows.is_empty()).then(|| table(&rows, context).out_of(cards.len()))
    };

    let mut concerning = Vec::from_iter(cards().filter(|(_, card)| !card.concerns.is_empty()));
    concerning.sort_by_key(|(_, card)| card.concerns.first());
    let unlisted = nodes.iter().filter(|node| node.cards.is_empty()).map(|it| name(&it.standing));
    let unlisted = Vec::from_iter(unlisted);
    let is_small = node.is_some() || cards().count() <= MAX_ROWS;
    let on_map = nodes.iter().filter(|it| node.is_none() && !it.cards.is_empty());
    let page = Page {
        title: chosen
            .map_or("Cards now".into(), |it| format!("Cards of {} now", text::printable(it))),
        frame: Frame::new(context)
            .live(cards().filter_map(|(_, it)| Some(it.reading?.at_ms)).max()),
        links,
        all_href: links.cards().filter(|_| chosen.is_some()),
        figures: figures(&Vec::from_iter(cards().map(|(_, card)| card))),
        attention: table_of(concerning).filter(|_| node.is_none()),
        unlisted: (!unlisted.is_empty()).then(|| text::printable(&text::some_of(&unlisted)).into()),
        map: on_map.map(|it| map_node(it, &name(&it.standing), has_clusters, links)).collect(),
        table: is_small
            .then(|| table_of(cards().collect()))
            .flatten()
            .map(|it| it.leading_with(|_| true)),
    };
    Some(page.render())
}

fn figures(cards: &[&CardNow]) -> Vec<Figure> {
    let number = |count: usize| Some(grouped(&count.to_string()));
    let having = |occupancy| cards.iter().filter(move |card| card.occupancy == occupancy);
    let count_of = |occupancy, words| {
        Some(having(occupancy).count()).filter(|&it| it > 0).map(|count| format!("{count} {words}"))
    };
    let measured =
        |known: usize, all: usize| (known < all).then(|| format!("known for {known} of {all}"));
    let in_jobs = having(Occupancy::InJob).count();
    let busy = Vec::from_iter(having(Occupancy::InJob).filter_map(|it| it.reading?.busy_percent));
    let mean_busy =
        (!busy.is_empty()).then(|| f64::from(busy.iter().sum::<u32>()) / busy.len() as f64);
    let powers_mw = Vec::from_iter(cards.iter().filter_map(|card| card.reading?.power_mw));
    let bound = if powers_mw.len() < cards.len() { AT_LEAST } else { "" };
    let kilowatts = powers_mw.iter().map(|&mw| f64::from(mw) / 1e6).reduce(|a, b| a + b);
    let failing = cards.iter().filter(|card| is_failing(card)).count();
    vec![
        Figure::new("In jobs", number(in_jobs), format!("of {}", text::count(cards.len(), "card"))),
        Figure::new("Free", number(having(Occupancy::Free).count()), None)
            .and(count_of(Occupancy::Unavailable, "unavailable"))
            .and(count_of(Occupancy::Unknown, "unknown")),
        Figure::new("Busy", mean_busy.map(text::percent), "the mean of those in jobs".to_owned())
            .and(measured(busy.len(), in_jobs)),
        Figure::new("Power", kilowatts.map(|kw| format!("{bound}{} kW", text::amount(kw))), None)
            .and(measured(powers_mw.len(), cards.len())),
        Figure::new(
            "Need attention",
            number(cards.iter().filter(|card| !card.concerns.is_empty()).count()),
            (failing > 0).then(|| format!("{failing} failing")),
        ),
    ]
}

fn is_failing(card: &CardNow) -> bool {
    matches!(card.concerns.first(), Some(Concern::Fault(_)))
}

fn health(card: &CardNow, node: &NodeStanding) -> String {
    let mut failing = FailingCard::default();
    let mut parts = Vec::new();
    for concern in &card.concerns {
        match *concern {
            Concern::Fault(cause) => drop(failing.causes.insert(cause)),
            Concern::Node(trouble) => parts.push(format!("Node {}", trouble.words())),
            Concern::Hot => parts.push("Hot".into()),
            Concern::PowerBrake => parts.push("Slowed by the power supply".into()),
            Concern::OutsideProcess => parts.push("Held outside any job".into()),
        }
    }
    if is_failing(card) {
        parts.insert(0, format!("Failing: {}", failing.causes_text()));
    }
    match card.occupancy {
        _ if !parts.is_empty() => parts.join(". "),
        _ if node.state() == Some(NodeState::PoweredDown) => "Node powered down".into(),
        Occupancy::Unknown => "No recent news".into(),
        Occupancy::InJob if card.reading.is_none() => "No recent news".into(),
        _ => "No fault reported".into(),
    }
}

/// The holders' ids, or why there are none.
fn jobs(card: &CardNow) -> Option<String> {
    let job =
        |it: &Holder| format!("{}{}", it.id, if it.is_suspended { " (suspended)" } else { "" });
    Some(match card.occupancy {
        Occupancy::InJob if card.holders.is_empty() => "starting or ending".into(),
        Occupancy::InJob => Vec::from_iter(card.holders.iter().map(job)).join(", "),
        Occupancy::Free => "free".into(),
        Occupancy::Unavailable => "unavailable".into(),
        Occupancy::Unknown => return None,
    })
}

/// The different values that some holders have.
fn listed<'a>(
    holders: impl IntoIterator<Item = &'a Holder>,
    value: fn(&Holder) -> &Option<String>,
) -> Option<String> {
    let values = BTreeSet::from_iter(holders.into_iter().filter_map(|it| value(it).clone()));
    (!values.is_empty()).then(|| text::some_of(&Vec::from_iter(values)))
}

fn table(rows: &[Row], context: &Context) -> HtmlTable {
    type F = Field<Row>;
    let now_ms = context.clock.now_ms;
    let of_reading = |name, title, cell: fn(&Reading) -> Cell| {
        Field::new(name, title, cell).within(|row: &Row| row.card.reading.as_ref())
    };
    let fields = [
        F::new("card", "Card", Row::name),
        F::new("job_id", "Job", |row| jobs(&row.card)),
        F::new("user", "User", |row| listed(&row.card.holders, |it| &it.user)),
        of_reading("busy", "Busy, %", |it| Unit::Integer.of_integer(it.busy_percent)),
        F::new("health", "Health", |row| health(&row.card, &row.node)),
        of_reading("memory", "Memory", |it| Unit::Bytes.of_integer(it.memory_bytes)),
        of_reading("power", "Power, W", |it| {
            Unit::Integer.of_integer(it.power_mw.map(|mw| mw / 1000))
        }),
        of_reading("heat", "Heat, °C", |it| Unit::Integer.of_integer(it.temperature_c)),
        F::new("age", "Age, s", move |row| {
            Some(Unit::Rounded.of((now_ms - row.card.reading?.at_ms).max(0) as f64 / 1e3))
        }),
        F::new("name", "Name", |row| listed(&row.card.holders, |it| &it.name)),
        F::new("account", "Account", |row| listed(&row.card.holders, |it| &it.account)),
        F::new("gpu_type", "Type", |row| row.card.gpu_type.clone()),
    ];
    let links = &context.links;
    let list = |choice: Choice| links.to(Route::List { before: None }, choice);
    let of_card = |row: &Row| (Key::Card, row.card.uuid.clone());
    let of_jobs = rows.iter().map(|row| match row.common(|it| Some(it.id)) {
        Some(id) => links.job(id),
        None if row.card.holders.is_empty() => None,
        None => list([of_card(row), (Key::State, "RUNNING".into())].into()),
    });
    let of_users =
        rows.iter().map(|row| links.dashboard_with(Key::User, row.common(|it| it.user.as_deref())));
    let of_accounts = rows
        .iter()
        .map(|row| links.dashboard_with(Key::Account, row.common(|it| it.account.as_deref())));
    HtmlTable::new(&fields, &fields.each_ref().map(|it| it.name), rows, rows.len(), context)
        .with_links("card", rows.iter().map(|row| list([of_card(row)].into())))
        .with_links("job_id", of_jobs)
        .with_links("user", of_users)
        .with_links("account", of_accounts)
}

fn map_node(
    NodeNow { standing, cards }: &NodeNow,
    name: &str,
    has_clusters: bool,
    links: &Links,
) -> MapNode {
    let mut choice = Choice::from([(Key::Node, standing.node.clone())]);
    choice.extend(has_clusters.then(|| (Key::Cluster, standing.cluster.clone())));
    let is_off = standing.state() == Some(NodeState::PoweredDown);
    let state = standing.trouble.map(|it| it.words()).or(is_off.then_some("powered down"));
    let users = listed(cards.iter().flat_map(|card| &card.holders), |it| &it.user);
    let caption = Vec::from_iter(state.map(String::from).into_iter().chain(users)).join("; ");
    MapNode {
        name: text::printable(name).into(),
        href: links.to(Route::Cards, choice).unwrap_or_default(),
        caption: text::printable(&caption).into(),
        needs_attention: cards.iter().any(|card| !card.concerns.is_empty()),
        specks: cards.iter().map(speck).collect(),
    }
}

fn speck(card: &CardNow) -> Speck {
    let busy_percent = card.reading.and_then(|it| it.busy_percent);
    let class = match (card.occupancy, busy_percent) {
        (Occupancy::Free, _) => "free",
        (Occupancy::Unavailable, _) => "off",
        (Occupancy::InJob, Some(percent)) => {
            ["b0", "b1", "b2", "b3", "b4"][percent.min(99) as usize / 20]
        }
        _ => "lx",
    };
    let is_own = |concern: &Concern| !matches!(concern, Concern::Node(_));
    let mark = match card.concerns.iter().find(|it| is_own(it)) {
        Some(Concern::Fault(_)) => "!",
        Some(Concern::Hot) => "^",
        Some(_) => "?",
        None => "",
    };
    let parts = [
        card.number.map(|number| format!("GPU {number}")),
        jobs(card),
        listed(&card.holders, |it| &it.user),
        busy_percent.map(|percent| format!("{percent}% busy")),
    ];
    let tip = Vec::from_iter(parts.into_iter().flatten()).join(", ");
    Speck { class, mark, tip: text::printable(&tip).into() }
}
