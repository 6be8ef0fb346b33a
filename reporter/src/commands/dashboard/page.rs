//! The dashboard's page: the answers, use over time, who used the GPUs, and the hardware.

use anyhow::Result;
use askama::Template;
use gpuacct_analysis::fleet::Demand;
use gpuacct_protocol::query::Filter;

use super::cards::{self, NodeTiles};
use super::consumers::{self, CauseBar};
use super::contents::Contents;
use super::remarks::{self, RemarkBox};
use super::summary::{self, Answer};
use super::{jobs, supply};
use crate::app::App;
use crate::output::html;
use crate::output::html::chart::Chart;
use crate::output::html::links::Links;
use crate::output::html::parts::{Figure, TitledTable};

/// With more cards than this, tiles are small. That keeps the page under 2 MB for 10,000 cards.
const MAX_LARGE_TILES: usize = 32;

#[derive(Template)]
#[template(path = "dashboard.html")]
struct DashboardPage {
    title: String,
    made: String,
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
}

pub fn render(title: &str, filter: &Filter, app: &App, links: &Links) -> Result<String> {
    let contents = Contents::fetch(filter, app)?;
    let is_about_people = contents.is_about_people;
    let cards = &contents.fleet.cards;
    let nodes =
        if is_about_people { vec![] } else { cards::tiles_by_node(cards, &app.config.findings) };
    let mut consumers = consumers::tables(filter, &contents, app, links);
    consumers.extend(jobs::tables(&contents, app, links));
    let page = DashboardPage {
        title: title.into(),
        made: html::made(&app.clock),
        links: links.clone(),
        scope: summary::scope(filter, &contents, &app.clock),
        partial: contents.partial.clone(),
        is_about_people,
        figures: summary::figures(&contents, &app.pricing),
        demand: summary::demand(&contents),
        demand_in_full: contents.fleet.demand.iter().map(Demand::sentence).collect(),
        waste: summary::waste(&contents, &app.clock),
        health: summary::health(&contents).filter(|it| it.is_urgent || !is_about_people),
        supply: supply::charts(&contents, &app.clock.zone),
        causes: consumers::cause_bars(&contents.waste.sums.total, &app.pricing),
        consumers,
        lacks_job_list: !filter.users.is_empty()
            && contents.used.total.runs > 0
            && contents.jobs.is_empty(),
        remarks: remarks::boxes(&contents.remarks),
        has_large_tiles: nodes.iter().map(|node| node.tiles.len()).sum::<usize>()
            <= MAX_LARGE_TILES,
        nodes,
        places: cards::tables(cards, app),
    };
    Ok(page.render()?)
}
