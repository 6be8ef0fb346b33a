//! The mails about severe findings of running jobs. A user gets only a few in a day.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use gpuacct_analysis::alert;
use gpuacct_mail::Mail;
use gpuacct_protocol::query::Notices;

use crate::app::App;
use crate::commands::reclaim::survey::Survey;

const MAX_PER_DAY: usize = 5;

/// A mail that is due, and the key that counts it among its recipient's mails of today.
pub struct Due {
    pub mail: Mail,
    pub turn: String,
}

/// What does not fit into today is due again tomorrow, if the job still runs.
pub fn due(app: &App) -> Result<Vec<Due>> {
    let runs = Survey::begin(vec![], app).stored_runs(vec![])?;
    let alerts = alert::of(&runs, app.clock.now());
    let today = app.clock.today();
    let turns_of = |user| (1..=MAX_PER_DAY).map(move |n| format!("findings {today} {user} {n}"));
    let users = BTreeSet::from_iter(alerts.iter().map(|alert| alert.user));
    let turns = users.iter().flat_map(|&user| turns_of(user));
    let keys = alerts.iter().map(|alert| alert.key.clone()).chain(turns).collect();
    let unsent = app.backend.ask(Notices { keys })?;

    let free_turns = |&user| (user, turns_of(user).filter(|turn| unsent.contains(turn)));
    let mut free_turns = HashMap::<&str, _>::from_iter(users.iter().map(free_turns));
    let due = alerts.iter().filter(|alert| unsent.contains(&alert.key)).filter_map(|alert| {
        let turn = free_turns.get_mut(alert.user)?.next()?;
        Some(Due { mail: gpuacct_mail::alert::mail(alert, &app.pricing), turn })
    });
    Ok(due.collect())
}
