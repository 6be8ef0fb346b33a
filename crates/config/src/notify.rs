//! The `[notify]` and `[job_mail]` tables.

use std::path::PathBuf;

use gpuacct_units::duration::HumanDuration;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Notify {
    /// A program and its arguments. It gets a whole message on its standard input.
    pub command: Vec<String>,
    pub from: Option<String>,
    /// Users get their mail at `NAME@DOMAIN`, and without a domain at their bare name.
    pub domain: Option<String>,
    /// Addresses.
    pub admins: Vec<String>,
    pub idle_after: HumanDuration,
    pub digest: bool,
    /// The names of users who get no digest.
    pub no_digest: Vec<String>,
    /// A directory that all users can write. Whoever owns a file in it gets no digest.
    pub no_digest_dir: Option<PathBuf>,
    /// Whether projects are sent their statement when a month is closed.
    pub statements: bool,
}

impl Default for Notify {
    fn default() -> Self {
        Self {
            command: ["/usr/sbin/sendmail", "-t", "-i"].map(Into::into).into(),
            from: None,
            domain: None,
            admins: vec!["root".into()],
            idle_after: HumanDuration::minutes(60),
            digest: true,
            no_digest: vec![],
            no_digest_dir: None,
            statements: true,
        }
    }
}

/// How Slurm's own mail about jobs is sent, where gpuacct is the MailProg.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobMail {
    /// The longest wait for a job's final figures.
    pub wait: HumanDuration,
    /// The site's other MailProg and its first arguments. It gets the mails that have no summary.
    pub chain: Vec<String>,
    /// Whether it gets the others too, with the summary on its standard input.
    pub chain_all: bool,
}

impl Default for JobMail {
    fn default() -> Self {
        Self { wait: HumanDuration { ms: 20_000 }, chain: vec![], chain_all: false }
    }
}
