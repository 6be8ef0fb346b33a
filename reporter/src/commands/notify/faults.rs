//! The mails to the admins about hardware faults. A fault that struck a job is mailed with that job.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuacct_analysis::fleet::FailingCard;
use gpuacct_mail::{Mail, texts};
use gpuacct_protocol::query::{Attention, Faulty, Filter, Running};
use gpuacct_units::clock::DAY_MS;
use gpuacct_units::period::Window;

use crate::app::App;

/// A node tells of a fault at once, and the record of the job on that card follows within this time.
const JOBS_RECORD_MS: i64 = 5 * 60_000;

pub fn mails(app: &App) -> Result<Vec<Mail>> {
    let window = Window { start_ms: app.clock.now_ms - 7 * DAY_MS, ..Window::ALL_TIME };
    let runs = app.backend.ask(Faulty { filter: Filter { window, ..Filter::default() } })?;
    let present = app.backend.ask(Attention { now: app.clock.now() })?;
    let mut cards = present.failing;
    cards.retain(|card| card.jobs == 0);
    let is_young = |card: &FailingCard| app.clock.now_ms - card.first_ms < JOBS_RECORD_MS;
    if cards.iter().any(is_young) {
        let running = app.backend.ask(Running { filter: Filter::default() })?;
        let devices =
            running.iter().flat_map(|run| run.gpus()).filter_map(|it| it.whole.device.as_ref());
        let held = BTreeSet::from_iter(devices.map(|it| it.card_uuid.as_ref().unwrap_or(&it.uuid)));
        cards.retain(|card| !is_young(card) || !held.contains(&card.uuid));
    }
    let of_cards = cards.iter().map(|card| texts::card_fault(card, &app.clock.zone));
    Ok(runs.iter().flat_map(texts::faults).chain(of_cards).collect())
}
