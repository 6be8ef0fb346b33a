//! Asks for the page of every card now.

use anyhow::Result;
use gpuacct_pages::{Links, cards_now};
use gpuacct_protocol::query::CardsNow;

use super::request::Refusal;
use crate::app::App;

/// The collector answers only admins, whatever this program does.
pub fn html(links: Links, app: &App) -> Result<String> {
    if links.cards().is_none() {
        return Err(Refusal::not_found("There is no such page.").into());
    }
    let nodes = app.backend.ask(CardsNow { now: app.clock.now() })?;
    let page = cards_now::render(nodes, &app.page_context(links));
    Ok(page.ok_or(Refusal::not_found("There is no such node with GPUs."))??)
}
