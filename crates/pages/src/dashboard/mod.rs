//! The dashboard: an overview of the site, or of some accounts or users.
//!
//! Each module turns the [`Contents`] into one part of the page. From the top, they are `summary`,
//! `supply` for the use over time, `consumers` and `jobs`, and then `remarks` and `cards` for the
//! hardware.

mod cards;
mod consumers;
mod contents;
mod jobs;
mod phrase;
mod remarks;
mod summary;
mod supply;

use askama::{Result, Template};
use gpuacct_analysis::fleet::Pool;
use gpuacct_protocol::query::Filter;
use gpuacct_view::fleet::outside_energy;

use self::cards::NodeTiles;
use self::consumers::CauseBar;
pub use self::contents::{CONSUMERS, Contents, WORST_JOBS};
use self::remarks::{RemarkBox, Remarks};
use self::summary::Answer;
use crate::context::{Context, Frame};
use crate::html::chart::Chart;
use crate::html::parts::{Figure, TitledTable};
use crate::links::Links;

/// With more cards than this, tiles are small. That keeps the page under 2 MB for 10,000 cards.
const MAX_LARGE_TILES: usize = 32;

#[derive(Template)]
#[template(path = "dashboard.html")]
struct DashboardPage {
    title: String,
    frame: Frame,
    links: Links,
    scope: String,
    partial: Option<String>,
    /// Such a page leads with its people and jobs.
    is_about_people: bool,
    figures: Vec<Figure>,
    demand: Vec<Answer>,
    /// For each GPU type, the answer again with its grounds.
    demand_in_full: Vec<String>,
    waste: Option<Answer>,
    health: Option<Answer>,
    service: Option<Answer>,
    supply: Vec<Chart>,
    causes: Vec<CauseBar>,
    consumers: Vec<TitledTable>,
    mapping_problem: Option<String>,
    /// The list of the page's jobs, if there are any and the page is served.
    all_jobs: Option<String>,
    remarks: Vec<RemarkBox>,
    nodes: Vec<NodeTiles>,
    has_large_tiles: bool,
    has_clusters: bool,
    places: Vec<TitledTable>,
    outside_energy: Option<String>,
    cost_note: Option<&'static str>,
}

/// The page of the jobs that `filter` selects.
pub fn render(
    title: &str,
    filter: &Filter,
    contents: &Contents,
    context: &Context,
) -> Result<String> {
    let is_about_people = contents.is_about_people;
    let fleet = &contents.fleet;
    let remarks = Remarks { contents, links: &context.links };
    let mut frame = Frame::new(context);
    if filter.window.end_ms >= context.clock.now_ms {
        let heartbeats_ms = fleet.present.nodes.iter().filter_map(|node| node.last_heartbeat_ms);
        frame = frame.live(heartbeats_ms.max());
    }
    let nodes = if is_about_people { vec![] } else { cards::tiles_by_node(contents, context) };
    let mut consumers = consumers::tables(filter, contents, context);
    consumers.extend(jobs::tables(filter.window, contents, context));
    let page = DashboardPage {
        title: title.into(),
        frame,
        links: context.links.clone(),
        scope: summary::scope(filter, contents, context.clock),
        partial: contents.partial.clone(),
        is_about_people,
        figures: summary::figures(filter, contents, context),
        demand: summary::demand(contents),
        demand_in_full: fleet
            .demand
            .iter()
            .map(|it| it.sentence(fleet.present.has_clusters))
            .collect(),
        waste: summary::waste(contents, context),
        health: remarks.on_cards().filter(|it| it.is_urgent || !is_about_people),
        service: remarks.on_nodes(),
        supply: supply::charts(contents, &context.clock.zone),
        causes: consumers::cause_bars(&contents.waste.sums.total, context),
        consumers,
        mapping_problem: contents.mapping_problem.clone(),
        all_jobs: context.links.jobs(&[]).filter(|_| contents.used.total.runs > 0),
        remarks: remarks.boxes(),
        has_large_tiles: nodes.iter().map(|node| node.tiles.len()).sum::<usize>()
            <= MAX_LARGE_TILES,
        has_clusters: fleet.present.has_clusters,
        nodes,
        places: cards::tables(contents, context),
        outside_energy: outside_energy(&Pool::of(&fleet.cards)),
        cost_note: context.pricing.cost_note(),
    };
    page.render()
}
