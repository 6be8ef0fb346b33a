//! The list of commands, the flags that they all share, and the dispatch to each command.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use gpuacct_config::Config;

use crate::app::App;
use crate::commands::{
    advise, budget, chargeback, compare, credit, dashboard, db, doctor, fleet, flush, import, job,
    job_summary, jobs, mail_prog, manual, nodes, notify, progress, reclaim, reconcile, repairs,
    report, run, send_database, serve, session_summary, setup, store_records, top, underused, web,
};
use crate::messages::note;
use crate::{help, names};

/// Per-job GPU accounting for Slurm
#[derive(Parser)]
#[command(name = "gpuacct", version, after_help = EXAMPLES)]
pub struct Cli {
    /// The config file [default: $GPUACCT_CONFIG, else /etc/gpuacct/gpuacct.toml]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Source")]
    config: Option<PathBuf>,

    /// Use this database, whatever the config says
    #[arg(long, global = true, value_name = "FILE", help_heading = "Source")]
    db: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  gpuacct 123
  gpuacct jobs --last 10
  gpuacct compare 123 124
  gpuacct report -a --by account,gpu-type --month 2026-03
  gpuacct chargeback -a --month 2026-03 > march.csv
  gpuacct run -- python train.py

For a command's flags, run `gpuacct COMMAND --help`.";

// Only the chosen command's flags are built, which starts the program sooner. A doc comment on a
// struct of flags would then replace its command's description, so those structs have none.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Show how a job used its GPUs. `gpuacct 123` is short for `gpuacct job 123`
    Job(job::Options),
    /// List jobs, one line for each
    Jobs(jobs::Options),
    /// Set two or more runs side by side: throughput, work per kWh, power limit and more
    Compare(compare::Options),
    /// Say what a batch script can cost, and what its last runs show that it needs. It submits nothing
    Advise(advise::Options),
    /// Add up GPU use by user, account or other keys
    Report(report::Options),
    /// List the jobs that wasted the most GPU time, and why
    Underused(underused::Options),
    /// Print a month's statement of charges, as CSV by default
    Chargeback(chargeback::Options),
    /// Show what is left of each account's award, and when it runs out
    Budget(budget::Options),
    /// Refund a job, or credit or charge an account
    Credit(credit::Options),
    /// Show the use and health of the cards
    Fleet(fleet::Options),
    /// List the nodes with their release, last contact and spool, or mark a card as repaired
    Nodes(nodes::Options),
    /// Warn the owners of idle jobs, and then cancel the jobs. Without --enforce it only says what it would do
    Reclaim(reclaim::Options),
    /// Show what the GPUs of running jobs are doing now
    Top(top::Options),
    /// Write an overview of the site as one HTML page
    Dashboard(dashboard::Options),
    /// Answer one CGI request with a live page, as the user who runs it
    Web,
    /// Report, from inside a job, how much work it has done
    Progress(progress::Options),
    /// Mail users about idle jobs, projects about money, and admins about faults. Run it from cron or a timer
    Notify(notify::Options),
    /// Send one of Slurm's mails about a job, with the job's summary. slurmctld runs this, as gpuacct-mail
    MailProg(mail_prog::Options),
    /// Measure one command, without Slurm or root
    Run(run::Options),
    /// Import past jobs from saved sacct output
    Import(import::Options),
    /// Update the stored jobs to match sacct, and print the differences
    Reconcile(reconcile::Options),
    /// Run the collector, which stores the nodes' records and answers users' queries
    Serve(serve::Options),
    /// Back up, restore, check, merge or prune the database, or rebuild its cached totals
    #[command(subcommand)]
    Db(db::Command),
    /// Set this host up for its role in the cluster. Run it on Slurm's controller
    Setup(setup::Options),
    /// Check the installation on this host, and on the controller the whole cluster, and say how to fix any problem
    Doctor(doctor::Options),
    /// On a node, wait until its records have been delivered. Run it before the node is deleted
    Flush(flush::Options),
    /// Write the man pages and shell completions into a directory
    #[command(hide = true)]
    Manual { directory: PathBuf },
    /// Store the spool records on standard input in the local database. The sampler runs this
    #[command(hide = true)]
    StoreRecords,
    /// Print the cards' repairs and open faults. The sampler runs this
    #[command(hide = true)]
    Repairs,
    /// Send a host's old database to the collector, once. The sampler and `setup` run this
    #[command(hide = true)]
    SendDatabase(send_database::Options),
    /// Word the summary that ends a batch job's output. The sampler runs this
    #[command(hide = true)]
    JobSummary {
        /// The node's copy of the collector's settings
        site_settings: Option<PathBuf>,
    },
    /// Warn in one line about a job that has just been submitted. cli_filter.lua runs this
    #[command(hide = true)]
    SubmitHint { job_id: u32 },
    /// Write the summary that ends an srun or salloc. The plugin runs this
    #[command(hide = true)]
    SessionSummary(session_summary::Options),
}

impl Command {
    /// Whether it is a report that waits for nothing.
    fn soon_ends(&self) -> bool {
        use Command::*;
        matches!(
            self,
            Jobs(_)
                | Report(_)
                | Underused(_)
                | Chargeback(_)
                | Budget(_)
                | Fleet(_)
                | Dashboard(_)
                | Web
        )
    }
}

impl Cli {
    /// Reads the command line. It exits if that is wrong, or asks for help.
    pub fn read(words: Vec<OsString>) -> Self {
        let mut matches = help::grouped(Self::command()).get_matches_from(words);
        Self::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit())
    }

    /// Runs the chosen command, and returns the program's exit status.
    pub fn run(self) -> Result<ExitCode> {
        let config_path = gpuacct_config::locate(self.config.as_deref());
        let config_path = config_path.as_deref();
        let load = || {
            let app = Config::load(config_path).map(|config| App::new(config, self.db.clone()));
            app.inspect(|app| {
                if self.command.soon_ends() {
                    app.backend.keep_open();
                }
            })
        };
        let loaded = OnceCell::new();
        let app = || load().map(|app| loaded.get_or_init(|| app));
        let mut status = ExitCode::SUCCESS;
        let for_report = || {
            app().inspect(|app| {
                if let Some(missing) = app.missing_nodes() {
                    note(missing);
                }
            })
        };
        match &self.command {
            Command::Job(options) => status = job::run(options, for_report()?)?,
            Command::Compare(options) => compare::run(options, for_report()?)?,
            Command::Advise(options) => status = advise::run(options, for_report()?)?,
            Command::SubmitHint { job_id } => return advise::hint::run(*job_id, &load()?),
            Command::Run(options) => return run::run(options, config_path),
            Command::Doctor(options) => return doctor::run(options, config_path, self.db.clone()),
            Command::Setup(options) => return setup::run(options, config_path, self.db.is_some()),
            // The sampler names the config file if there is one, so no other is looked for.
            Command::StoreRecords => return Ok(store_records::run(self.config.as_deref())),
            Command::Repairs => repairs::print(self.config.as_deref())?,
            Command::Progress(options) => return progress::run(options, config_path),
            Command::JobSummary { site_settings } => {
                job_summary::run(self.config.as_deref(), site_settings.as_deref())?
            }
            Command::SessionSummary(options) => session_summary::run(options, config_path)?,
            Command::Serve(options) => serve::run(options, config_path, self.db.as_deref())?,
            Command::MailProg(options) => mail_prog::run(options, config_path, self.db.clone())?,
            Command::Flush(options) => flush::run(options, config_path)?,
            Command::Jobs(options) => jobs::run(options, for_report()?)?,
            Command::Report(options) => report::run(options, for_report()?)?,
            Command::Underused(options) => underused::run(options, for_report()?)?,
            Command::Chargeback(options) => chargeback::run(options, for_report()?)?,
            Command::Budget(options) => budget::run(options, for_report()?)?,
            Command::Credit(options) => credit::run(options, app()?)?,
            Command::Fleet(options) => fleet::run(options, for_report()?)?,
            Command::Nodes(options) => nodes::run(options, app()?, config_path)?,
            Command::Reclaim(options) => reclaim::run(options, app()?)?,
            Command::Top(options) => top::run(options, for_report()?)?,
            Command::Dashboard(options) => dashboard::run(options, for_report()?)?,
            Command::Web => web::run(load().map_err(Into::into))?,
            Command::Notify(options) => notify::run(options, app()?)?,
            Command::Import(options) => import::run(options, app()?)?,
            Command::Reconcile(options) => reconcile::run(options, app()?)?,
            Command::SendDatabase(options) => send_database::run(options, config_path)?,
            Command::Db(command) => db::run(command, app()?, config_path)?,
            Command::Manual { directory } => manual::write(Self::command(), directory)?,
        }
        if let Some(app) = loaded.get() {
            names::note_mistakes_behind_answers(app);
        }
        Ok(status)
    }
}

#[cfg(test)]
mod tests;
