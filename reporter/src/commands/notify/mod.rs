//! `gpuacct notify`: warnings, digests and word of faults, each sent once.

mod mail;

use std::collections::HashMap;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use gpuacct_analysis::run::RunDetail;
use gpuacct_record::Status;
use gpuacct_store::change::Change;
use gpuacct_store::query::{
    Cards, Faulty, Filter, Group, Key, Notices, Report, Running, Underused, Wasteful,
};
use gpuacct_units::period::Window;
use gpuacct_units::text;

use self::mail::Letter;
use crate::source::Source;
use crate::{note, output};

const DAY_MS: i64 = 86_400_000;
/// Data older than this says nothing of what a job is doing now.
const STALE_MS: i64 = 300_000;
/// The digests name only jobs that are among this many of the week's worst.
const WORST_JOBS: usize = 2_000;
const SEND_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// Send the messages. Without it they are only printed
    #[arg(long)]
    send: bool,
    /// Only these kinds of message [default: all]
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    only: Vec<Kind>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    /// To the owner of a running job whose GPUs have been idle too long
    Idle,
    /// To the admins, on hardware faults in the last week
    Faults,
    /// On last week: to each user, and a summary to the admins
    Digest,
}

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let wants = |kind| options.only.is_empty() || options.only.contains(&kind);
    let unsent = |keys| source.ask(Notices { keys });
    // It needs an admin, so this fails before anything else is asked.
    let week = Week::last(source);
    let is_week_due =
        !unsent(vec![week.key()])?.is_empty() && wants(Kind::Digest) && source.config.notify.digest;

    let mut letters = Vec::new();
    if wants(Kind::Faults) {
        let window = Window { start_ms: source.now_ms - 7 * DAY_MS, ..Window::ALL_TIME };
        letters.extend(
            source
                .ask(Faulty { filter: Filter { window, ..Filter::default() } })?
                .iter()
                .flat_map(mail::faults),
        );
    }
    if wants(Kind::Idle) {
        let runs = source.ask(Running { filter: Filter::default() })?;
        letters.extend(
            runs.iter().filter_map(|run| mail::idle(run, long_idle_ms(run, source)?, source)),
        );
    }
    if is_week_due {
        letters.extend(week.letters(source)?);
    }
    let keys = unsent(letters.iter().map(|letter| letter.key.clone()).collect())?;
    letters.retain(|letter| keys.contains(&letter.key));

    let mut messages = Vec::new();
    for letter in &letters {
        match letter.message(&source.config.notify) {
            Ok(message) => messages.push((&*letter.key, message)),
            Err(why) => note(format_args!("a message is left out: {why}")),
        }
    }
    if options.send {
        return send_all(&messages, is_week_due.then(|| week.key()), source);
    }
    let mut out = output::stdout();
    messages.iter().try_for_each(|(_, message)| writeln!(out, "{message}"))?;
    out.flush()?;
    note(format_args!("{} would be sent with --send", text::count(messages.len(), "message")));
    Ok(())
}

/// For how long all of a run's GPUs are known to have been idle, if that is too long.
fn long_idle_ms(run: &RunDetail, source: &Source) -> Option<u64> {
    let is_current =
        |node: &gpuacct_analysis::run::NodeDetail| node.span.end_ms >= source.now_ms - STALE_MS;
    let is_watched = run.summary.status == Status::Running
        && run.is_complete()
        && run.nodes.iter().all(is_current);
    let idle_ms = run.gpus().map(|gpu| gpu.idle().map(|idle| idle.trailing_ms)).min()??;
    (is_watched
        && idle_ms > 0
        && idle_ms >= source.config.notify.idle_after.ms
        && !source.site.rules.exempt.covers(&run.summary.job))
    .then_some(idle_ms)
}

/// From Monday to Monday.
struct Week {
    monday: String,
    window: Window,
}

impl Week {
    fn last(source: &Source) -> Self {
        // An hour on, so that the nodes have sent their Sunday.
        let today = source.zone().local(source.now_ms - DAY_MS / 24).date();
        let end = today - time::Duration::days(today.weekday().number_days_from_monday().into());
        let start = end - time::Duration::WEEK;
        let window = Window {
            start_ms: source.zone().day_start_ms(start),
            end_ms: source.zone().day_start_ms(end),
        };
        Self { monday: start.to_string(), window }
    }

    /// Noted once all of its letters have gone, so that it is not worked out again.
    fn key(&self) -> String {
        format!("week {}", self.monday)
    }

    fn letters(&self, source: &Source) -> Result<Vec<Letter>> {
        let (filter, by) = (Filter { window: self.window, ..Filter::default() }, vec![Key::User]);
        let used = source.ask(Report { filter: filter.clone(), by: by.clone() })?;
        if used.groups.is_empty() {
            return Ok(vec![]);
        }
        let waste = source.ask(Underused {
            filter: filter.clone(),
            by,
            limit: WORST_JOBS,
            ..Underused::default()
        })?;
        let waste_of: HashMap<_, _> =
            waste.sums.groups.iter().map(|group| (&group.keys, group)).collect();
        let digest = |group: &Group| {
            let user = group
                .keys
                .first()?
                .as_ref()
                .filter(|user| !source.site.rules.exempt.users.contains(user))?;
            let worst: Vec<&Wasteful> =
                waste.worst.iter().filter(|row| row.run.job.user.as_ref() == Some(user)).collect();
            Some(mail::digest(
                &self.monday,
                user,
                group,
                waste_of.get(&group.keys).copied(),
                &worst,
                source,
            ))
        };
        let mut wasters: Vec<&Group> = waste.sums.groups.iter().collect();
        wasters.sort_by_key(|group| std::cmp::Reverse(group.wasted_ms()));
        let fleet = source.ask(Cards { filter, now_ms: source.now_ms, with_steps: true })?;
        let summary = mail::summary(&self.monday, &used.total, &waste, &wasters, &fleet, source);
        Ok(used.groups.iter().filter_map(digest).chain([summary]).collect())
    }
}

/// Each is noted before it is sent, so that neither a crash nor a second run at once can repeat it.
fn send_all(messages: &[(&str, String)], finally: Option<String>, source: &Source) -> Result<()> {
    let (mut writer, now_ms, mut failures) = (source.writer()?, source.now_ms, 0);
    for &(key, ref message) in messages {
        if writer.apply(&Change::Claim { key: key.into(), now_ms })?.count == 0 {
            continue;
        }
        match send(message, &source.config.notify.command) {
            Ok(true) => continue,
            Ok(false) => note(
                "the mail command did not finish in a minute; its message will not be sent again",
            ),
            Err(error) => {
                writer.apply(&Change::Release { key: key.into() })?;
                note(format_args!("{error:#}"));
            }
        }
        failures += 1;
    }
    if let Some(key) = finally.filter(|_| failures == 0) {
        writer.apply(&Change::Claim { key, now_ms })?;
    }
    writer.close()?;
    ensure!(
        failures == 0,
        "{} could not be sent; check `command` under [notify]",
        text::count(failures, "message")
    );
    Ok(())
}

/// False if it cannot be told whether the message went.
fn send(message: &str, command: &[String]) -> Result<bool> {
    let (program, arguments) = command.split_first().context("the mail command is empty")?;
    let mut child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    // A message fits in a pipe. If the command does not read it, its status says so.
    let _ = child.stdin.take().map(|mut input| input.write_all(message.as_bytes()));
    let deadline = Instant::now() + SEND_TIME;
    while Instant::now() < deadline {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(true),
            Some(status) => bail!("{program} failed ({status})"),
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
    child.kill().and_then(|()| child.wait())?;
    Ok(false)
}
