//! `gpuacct mail-prog`: Slurm's MailProg. Whatever goes wrong with the summary, the mail is sent.
//!
//! `summary` waits for the figures of a job that has ended. The mail then goes to the mail command,
//! or to the site's other MailProg. If one way fails, the other is tried.

mod summary;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuacct_config::Config;
use gpuacct_mail::{Delivery, Mail, Recipient};
use gpuacct_units::text;

use crate::messages::note;

/// slurmctld kills its MailProg after two minutes.
const CHAIN_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Options {
    /// Slurm's subject
    #[arg(short, allow_hyphen_values = true)]
    subject: std::ffi::OsString,
    /// The job's --mail-user
    recipients: std::ffi::OsString,
}

/// One of Slurm's mails, with only plain addresses.
struct JobMail {
    subject: String,
    to: Vec<String>,
    remark: Option<String>,
    /// Empty for a job without GPUs, and for one that has not ended.
    summary: String,
}

pub fn run(options: &Options, config_path: Option<&Path>, database: Option<PathBuf>) -> Result<()> {
    let config = super::wrapped::config(config_path);
    let subject = text::printable(&options.subject.to_string_lossy()).into_owned();
    let owner = env::var("SLURM_JOB_USER").ok();
    let (to, remark) = addresses(&options.recipients.to_string_lossy(), owner)?;
    let summary = summary::of_this_job(&subject, &config, database);
    let mail = JobMail { subject, to, remark, summary };

    let chain = &config.job_mail.chain;
    if chain.is_empty() {
        return mail.send(&config);
    }
    let mut ways = [JobMail::send, JobMail::hand_on];
    if mail.summary.is_empty() || config.job_mail.chain_all {
        ways.reverse();
    }
    ways[0](&mail, &config).or_else(|error| {
        note(format_args!("{error:#}; trying the other way"));
        ways[1](&mail, &config)
    })
}

/// The plain ones among the addresses that a user typed, or else the job's owner, with a remark.
fn addresses(typed: &str, owner: Option<String>) -> Result<(Vec<String>, Option<String>)> {
    let is_plain = |it: &String| gpuacct_mail::is_plain(it) && it.matches('@').count() <= 1;
    let all = typed.split([',', ' ']).filter(|it| !it.is_empty()).map(String::from);
    let (mut plain, odd): (Vec<_>, Vec<_>) = all.partition(is_plain);
    if plain.is_empty() {
        plain.push(owner.filter(is_plain).context("the job has no plain mail address")?);
    }
    let remark = format!("Not all of --mail-user `{}` is plain addresses.", text::fit(typed, 80));
    Ok((plain, (!odd.is_empty()).then_some(remark)))
}

impl JobMail {
    fn send(&self, config: &Config) -> Result<()> {
        let mail = Mail {
            id: String::new(),
            to: Recipient::Project(self.to.clone()),
            subject: self.subject.clone(),
            paragraphs: [self.subject.clone()]
                .into_iter()
                .chain(self.remark.clone())
                .map(Into::into)
                .collect(),
            statement: None,
        };
        let text = mail.format_with(&self.summary, &config.notify)?;
        if let Delivery::TimedOut = gpuacct_mail::send(&text, &config.notify.command)? {
            note("the mail command did not finish, so this mail may be lost");
        }
        Ok(())
    }

    /// Runs the site's other MailProg as Slurm would have.
    fn hand_on(&self, config: &Config) -> Result<()> {
        let (program, arguments) =
            config.job_mail.chain.split_first().context("`chain` is empty")?;
        let mut command = Command::new(program);
        command.args(arguments).args(["-s", &self.subject, &self.to.join(",")]);
        // To mailx, a line that starts with a tilde can be a command.
        let body = String::from_iter(self.summary.lines().map(|line| format!("  {line}\n")));
        let status = gpuacct_slurm::child::status(&mut command, body.as_bytes(), CHAIN_TIMEOUT)?;
        ensure!(status.success(), "{program} failed ({status})");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_addresses_are_used_and_the_owner_stands_in_for_none() {
        let to = |typed| addresses(typed, Some("alice".into())).unwrap().0.join(" ");
        assert_eq!(to("a@example.org, bob"), "a@example.org bob");
        assert_eq!(to("bob,-oQ/tmp,|sh,/etc/passwd"), "bob");
        assert_eq!(to("a@example.org\nBcc:b@example.org"), "alice");
        assert!(addresses("-x", None).is_err());
    }
}
