//! `gpuacct notify`: mails warnings, fault reports, digests and statements, each only once.
//!
//! `faults`, `idle`, `findings`, `week` and `money` each ask for what is due, and have `gpuacct_mail` write the mails.
//! Those whose ids the database has recorded are dropped. The rest are printed, or given to `send`.

mod faults;
mod findings;
mod idle;
mod money;
pub mod send;
mod week;

use std::io::Write;

use anyhow::{Result, ensure};
use gpuacct_mail::Mail;
use gpuacct_protocol::query::Notices;
use gpuacct_units::known::{self, Mention};
use gpuacct_units::text;

use self::send::Outgoing;
use self::week::Week;
use crate::app::App;
use crate::messages::note;
use crate::{names, output};

/// Only so many formatted mails are in memory.
const MAILS_AT_ONCE: usize = 500;

#[derive(clap::Args)]
pub struct Options {
    /// Send the messages. Without it they are only printed
    #[arg(long)]
    send: bool,
    /// Only print the messages, even with --send
    #[arg(long)]
    dry_run: bool,
    /// Only these kinds of message [default: all]
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    only: Vec<Kind>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    /// To the owner of a running job whose GPUs have been idle too long
    Idle,
    /// To the owner of a running job that has a severe finding
    Findings,
    /// To the admins, about the hardware faults of the last week's jobs, and of unrepaired cards
    Faults,
    /// To each user about last week, with a summary to the admins
    Digest,
    /// To a project whose award is 80% or 100% used
    Budgets,
    /// To each project, when a month has been closed
    Statements,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let sends = options.send && !options.dry_run;
    let wants = |kind| options.only.is_empty() || options.only.contains(&kind);
    let unsent = |ids| app.backend.ask(Notices { keys: ids });
    let week = Week::last(&app.clock);
    // Only an admin may ask this, so for anyone else the command fails here, before any other work.
    let is_week_unsent = !unsent(vec![week.id()])?.is_empty();
    let is_week_due = is_week_unsent && wants(Kind::Digest) && app.config.notify.digest;

    let mut mails = Vec::new();
    if wants(Kind::Faults) {
        mails.extend(faults::mails(app)?);
    }
    let mut period_ids = Vec::new();
    let mut week_outcome = Ok(());
    if is_week_due {
        let spared = app.config.notify.no_digest.iter();
        let spared =
            spared.map(|user| Mention::new(known::Kind::User, user, "`no_digest` under [notify]"));
        names::note_configured(spared, app)?;
        match week::opted_out(&app.config.notify) {
            Ok(opted_out) => {
                mails.extend(week.mails(&opted_out, app)?);
                period_ids.push(week.id());
            }
            Err(error) => week_outcome = Err(error),
        }
    }
    // A mistake in finance's files must not keep the other mails from being sent.
    let mut money_outcome = Ok(());
    if wants(Kind::Budgets) {
        money_outcome = money::budget_warnings(app).map(|found| mails.extend(found));
    }
    let mut statements = money::Statements::default();
    if wants(Kind::Statements) && app.config.notify.statements {
        money_outcome = money_outcome.and(money::statements(app).map(|found| statements = found));
    }

    let (mut count, mut failures) = (0, 0);
    let mut are_statements_whole = true;
    let mut deliver = |mails: Vec<Mail>, ids_if_sent: Vec<String>| {
        let mut outgoing = Vec::new();
        for mail in mails {
            match mail.format(&app.config.notify) {
                Ok(text) => outgoing.push(Outgoing { id: mail.id, text }),
                Err(why) => {
                    note(format_args!("a message is left out: {why}"));
                    // The statement is sent once its address has been corrected.
                    are_statements_whole &= mail.statement.is_none();
                }
            }
        }
        count += outgoing.len();
        if sends {
            failures += send::send_all(&outgoing, ids_if_sent, app)?;
            return anyhow::Ok(());
        }
        let mut out = output::stdout();
        outgoing.iter().try_for_each(|mail| writeln!(out, "{}", mail.text))?;
        Ok(out.flush()?)
    };
    let mut due = mails.into_iter().map(Ok).chain(statements.mails(app)).peekable();
    while due.peek().is_some() {
        let mut batch = due.by_ref().take(MAILS_AT_ONCE).collect::<Result<Vec<_>>>()?;
        let unsent_ids = unsent(batch.iter().map(|mail| mail.id.clone()).collect())?;
        batch.retain(|mail| unsent_ids.contains(&mail.id));
        deliver(batch, vec![])?;
    }
    if wants(Kind::Findings) {
        for findings::Due { mail, turn } in findings::due(app)? {
            deliver(vec![mail], vec![turn])?;
        }
    }
    if wants(Kind::Idle) && !sends {
        deliver(idle::mails(app)?, vec![])?;
    }

    if sends {
        period_ids.extend(statements.month_ids.iter().filter(|_| are_statements_whole).cloned());
        if failures == 0 {
            send::send_all(&[], period_ids, app)?;
        }
        // These come last, because they wait for fresh data.
        if wants(Kind::Idle) {
            failures += idle::send(app)?;
        }
        ensure!(
            failures == 0,
            "{} could not be sent; check `command` under [notify]",
            text::count(failures, "message")
        );
        return money_outcome.and(week_outcome);
    }
    if let Some(problem) = names::missing_program(&app.config.notify.command) {
        note(format_args!("{problem}, so nothing can be sent; correct `command` under [notify]"));
    }
    let how = if options.dry_run { "with --send and without --dry-run" } else { "with --send" };
    note(format_args!("{} would be sent {how}", text::count(count, "message")));
    money_outcome.and(week_outcome)
}
