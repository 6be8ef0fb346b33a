//! The dashboard: an overview of the site, or of some accounts or users.
//!
//! Each module turns the [`Contents`] into one part of the page. From the top, they are `summary`,
//! `supply` for the use over time, `consumers` and `jobs`, and then `remarks` and `cards` for the
//! hardware.

mod cards;
mod consumers;
mod contents;
mod jobs;
mod remarks;
mod summary;
mod supply;

use askama::{Result, Template};
use gpuacct_analysis::fleet::Demand;
use gpuacct_protocol::query::Filter;

use self::cards::NodeTiles;
use self::consumers::CauseBar;
pub use self::contents::{CONSUMERS, Contents};
use self::remarks::RemarkBox;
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
    supply: Vec<Chart>,
    causes: Vec<CauseBar>,
    consumers: Vec<TitledTable>,
    /// Whether the page is of a user who has too many jobs to list.
    lacks_job_list: bool,
    remarks: Vec<RemarkBox>,
    nodes: Vec<NodeTiles>,
    has_large_tiles: bool,
    places: Vec<TitledTable>,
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
    let cards = &contents.fleet.cards;
    let nodes = if is_about_people { vec![] } else { cards::tiles_by_node(cards, context.rules) };
    let mut consumers = consumers::tables(filter, contents, context);
    consumers.extend(jobs::tables(filter.window, contents, context));
    let page = DashboardPage {
        title: title.into(),
        frame: Frame::new(context),
        links: context.links.clone(),
        scope: summary::scope(filter, contents, context.clock),
        partial: contents.partial.clone(),
        is_about_people,
        figures: summary::figures(filter, contents, context.pricing),
        demand: summary::demand(contents),
        demand_in_full: contents.fleet.demand.iter().map(Demand::sentence).collect(),
        waste: summary::waste(contents, context.clock),
        health: summary::health(contents).filter(|it| it.is_urgent || !is_about_people),
        supply: supply::charts(contents, &context.clock.zone),
        causes: consumers::cause_bars(&contents.waste.sums.total, context.pricing),
        consumers,
        lacks_job_list: !filter.users.is_empty()
            && contents.used.total.runs > 0
            && contents.jobs.is_empty(),
        remarks: remarks::boxes(&contents.remarks),
        has_large_tiles: nodes.iter().map(|node| node.tiles.len()).sum::<usize>()
            <= MAX_LARGE_TILES,
        nodes,
        places: cards::tables(cards, context),
        cost_note: context.pricing.cost_note(),
    };
    page.render()
}
