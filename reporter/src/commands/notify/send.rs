//! Sends mails, each at most once.

use anyhow::Result;
use gpuacct_mail::{Delivery, send};
use gpuacct_protocol::change::{Claim, Done, Release};

use crate::app::App;
use crate::messages::note;

/// A mail that is formatted and ready to send.
pub struct Outgoing {
    pub id: String,
    pub text: String,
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
                note(format_args!("{error}"));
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
