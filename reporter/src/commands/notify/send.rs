//! Hands mails to the site's mail command, each at most once.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gpuacct_protocol::change::{Claim, Done, Release};

use crate::app::App;
use crate::messages::note;

const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// A mail that is formatted and ready to send.
pub struct Outgoing {
    pub id: String,
    pub text: String,
}

pub enum Delivery {
    Sent,
    /// The command was killed, and may or may not have sent the mail.
    TimedOut,
}

/// Sends the mails, and records `period_ids` if none of them failed. Returns how many did.
///
/// Each mail's id is recorded before it is sent, so that neither a crash nor a second run at the
/// same time can send it twice.
pub fn send_all(mails: &[Outgoing], period_ids: Vec<String>, app: &App) -> Result<usize> {
    let mut session = app.backend.open_for_changes()?;
    let now = app.clock.now();
    let mut failures = 0;
    for mail in mails {
        if session.apply(Claim { key: mail.id.clone(), now })? == Done::Already {
            continue;
        }
        match send(&mail.text, &app.config.notify.command) {
            Ok(Delivery::Sent) => continue,
            Ok(Delivery::TimedOut) => note(
                "the mail command did not finish in a minute; its message will not be sent again",
            ),
            Err(error) => {
                session.apply(Release { key: mail.id.clone() })?;
                note(format_args!("{error:#}"));
            }
        }
        failures += 1;
    }
    for key in period_ids.into_iter().filter(|_| failures == 0) {
        session.apply(Claim { key, now })?;
    }
    session.close()?;
    Ok(failures)
}

/// Runs the mail command. An error means that the mail was not sent.
pub fn send(text: &str, command: &[String]) -> Result<Delivery> {
    let (program, arguments) = command.split_first().context("the mail command is empty")?;
    // The command keeps our output, since sendmail may leave a child behind that holds it open.
    match gpuacct_child::status(
        Command::new(program).args(arguments),
        text.as_bytes(),
        SEND_TIMEOUT,
    ) {
        Ok(status) if status.success() => Ok(Delivery::Sent),
        Ok(status) => bail!("{program} failed ({status})"),
        Err(gpuacct_child::Error::TimedOut { .. }) => Ok(Delivery::TimedOut),
        Err(error) => Err(error.into()),
    }
}
