//! The weekly mails: a digest for each user, and a summary for the admins.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use gpuacct_config::Notify;
use gpuacct_mail::{Mail, texts};
use gpuacct_protocol::query::{Cards, Dimension, Filter, Report, Underused};
use gpuacct_units::clock::{Clock, HOUR_MS};
use gpuacct_units::period::Window;

use crate::app::App;
use crate::output::scope;

/// How many of the week's most wasteful jobs to ask for. A digest names only jobs among them.
const WORST_JOBS: usize = 2_000;

/// A week, from Monday to Monday in the site's zone.
pub struct Week {
    /// The date on which it starts.
    monday: String,
    window: Window,
}

impl Week {
    /// The last week that ended at least an hour ago. The hour lets nodes send Sunday's records.
    pub fn last(clock: &Clock) -> Self {
        let today = clock.zone.local(clock.now_ms - HOUR_MS).date();
        let end = today - time::Duration::days(today.weekday().number_days_from_monday().into());
        let start = end - time::Duration::WEEK;
        let window = Window {
            start_ms: clock.zone.day_start_ms(start),
            end_ms: clock.zone.day_start_ms(end),
        };
        Self { monday: start.to_string(), window }
    }

    /// The id that is recorded once all the week's mails are sent, so that later runs skip the
    /// week.
    pub fn id(&self) -> String {
        format!("week {}", self.monday)
    }

    pub fn mails(&self, opted_out: &HashSet<String>, app: &App) -> Result<Vec<Mail>> {
        let filter = Filter { window: self.window, ..Filter::default() };
        let used = app.backend.ask(Report { filter: filter.clone(), by: vec![Dimension::User] })?;
        if used.groups.is_empty() {
            return Ok(vec![]);
        }
        let left_out = scope::left_out(&filter, app)?;
        let waste = app.backend.ask(Underused {
            filter: filter.clone(),
            by: vec![Dimension::User],
            limit: WORST_JOBS,
            ..Underused::default()
        })?;
        let fleet = app.backend.ask(Cards { filter, now: app.clock.now(), with_steps: true })?;

        let rules = &app.config.findings;
        let waste_by_user: HashMap<_, _> =
            waste.sums.groups.iter().map(|group| (&group.keys, group)).collect();
        // A lookup can be slow, and only an exemption by uid needs it.
        let has_uids = rules.exempt.users.iter().any(|it| it.parse::<u32>().is_ok());
        let uid_of = |name| has_uids.then(|| Some(uzers::get_user_by_name(name)?.uid()))?;
        let mut mails = Vec::new();
        for group in &used.groups {
            let Some(user) = group.key(0) else { continue };
            if rules.exempt.has_user(user, uid_of(user)) || opted_out.contains(user) {
                continue;
            }
            let wasted = waste_by_user.get(&group.keys).copied();
            let worst: Vec<_> = waste
                .worst
                .iter()
                .filter(|row| row.run.job.user.as_deref() == Some(user))
                .collect();
            mails.push(texts::digest(
                &self.monday,
                user,
                group,
                wasted,
                &worst,
                &app.pricing,
                &app.config.notify,
            ));
        }
        let mut summary =
            texts::summary(&self.monday, &used, &waste, &fleet, rules, &app.clock, &app.pricing);
        summary.paragraphs.extend(left_out.into_iter().map(Into::into));
        mails.push(summary);
        Ok(mails)
    }
}

/// The users who want no digest: those that the config names, and the owners of the files in its
/// directory.
pub fn opted_out(config: &Notify) -> Result<HashSet<String>> {
    let mut names = HashSet::from_iter(config.no_digest.iter().cloned());
    if let Some(dir) = &config.no_digest_dir {
        let uids = owners(dir).with_context(|| {
            format!(
                "no digest is sent until {} can be read (`no_digest_dir` under [notify])",
                dir.display()
            )
        })?;
        let found = uids.into_iter().filter_map(uzers::get_user_by_uid);
        names.extend(found.map(|user| user.name().to_string_lossy().into_owned()));
    }
    Ok(names)
}

/// The owner counts and not the file's name, so that nobody can opt another user out. Links are not
/// followed.
fn owners(dir: &Path) -> io::Result<HashSet<u32>> {
    let mut uids = HashSet::new();
    for entry in dir.read_dir()? {
        match entry?.metadata() {
            Ok(file) => uids.extend([file.uid()]),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(uids)
}
