//! The commands and the flags that they all share.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::commands::{
    chargeback, dashboard, db, doctor, fleet, import, job, jobs, notify, progress, reconcile,
    report, run, top, underused,
};

/// Per-job GPU accounting for Slurm
#[derive(Parser)]
#[command(name = "gpuacct", version, after_help = EXAMPLES)]
pub struct Cli {
    /// The config file [default: $GPUACCT_CONFIG, else /etc/gpuacct/gpuacct.toml]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Source")]
    pub config: Option<PathBuf>,

    /// Use this database, whatever the config says
    #[arg(long, global = true, value_name = "FILE", help_heading = "Source")]
    pub db: Option<PathBuf>,

    #[command(subcommand)]
    pub command: Command,
}

const EXAMPLES: &str = "\
Examples:
  gpuacct job 123
  gpuacct jobs -S now-7days
  gpuacct report -a --by account,gpu-type -S 2026-03-01 -E 2026-04-01
  gpuacct chargeback -a --month 2026-03 > march.csv
  gpuacct run -- python train.py";

#[derive(Subcommand)]
pub enum Command {
    /// How did this job use its GPUs?
    Job(job::Options),
    /// The same, a line a job
    Jobs(jobs::Options),
    /// Who used what, and how well?
    Report(report::Options),
    /// Where is the waste, and why?
    Underused(underused::Options),
    /// Who pays what? Prints CSV unless told otherwise
    Chargeback(chargeback::Options),
    /// How are the cards doing?
    Fleet(fleet::Options),
    /// What are the GPUs of running jobs doing now?
    Top(top::Options),
    /// Write all of it to one page, to look at
    Dashboard(dashboard::Options),
    /// Tell, from inside a job, how much work it has done
    Progress(progress::Options),
    /// Write to users about idle jobs and to admins about faults. For cron
    Notify(notify::Options),
    /// Measure one command, without Slurm or root
    Run(run::Options),
    /// Add a site's history, from a dump of sacct
    Import(import::Options),
    /// Bring the stored jobs into line with sacct, and print what differed
    Reconcile(reconcile::Options),
    /// Run the collector, which takes a cluster's records and answers its users
    Serve {
        /// Listen on this address, whatever the config says
        #[arg(long, value_name = "HOST:PORT")]
        listen: Option<String>,
    },
    /// Back the database up, check it, prune it or rebuild its rollups
    #[command(subcommand)]
    Db(db::Command),
    /// Check the installation on this host, and say how to mend it
    Doctor(doctor::Options),
    /// Write the man pages and shell completions into a directory
    #[command(hide = true)]
    Manual { directory: PathBuf },
    /// Store the spool records on standard input in the local database. The sampler runs this
    #[command(hide = true)]
    StoreRecords,
}
