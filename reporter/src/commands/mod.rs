//! One module a command.

pub mod chargeback;
pub mod dashboard;
pub mod db;
pub mod doctor;
pub mod fleet;
pub mod import;
pub mod job;
pub mod jobs;
mod manual;
pub mod notify;
pub mod progress;
pub mod reconcile;
pub mod report;
pub mod run;
mod store_records;
pub mod top;
pub mod underused;

use std::process::ExitCode;

use anyhow::Result;
use gpuacct_config::Config;
use gpuacct_store::query::{Filter, Group};

use crate::args::filters;
use crate::cli::{Cli, Command};
use crate::output::common_fields;
use crate::output::{self, Footer};
use crate::source::Source;

pub fn run(cli: Cli) -> Result<ExitCode> {
    let config_path = gpuacct_config::locate(cli.config.as_deref());
    let config_path = config_path.as_deref();
    let source = || Config::load(config_path).map(|config| Source::new(config, cli.db.clone()));
    match &cli.command {
        Command::Job(options) => return job::run(options, &source()?),
        Command::Run(options) => return run::run(options, config_path, &source()?),
        Command::Doctor(options) => return doctor::run(options, config_path, cli.db.clone()),
        // The sampler names the config file if there is one, so no other is looked for.
        Command::StoreRecords => return Ok(store_records::run(cli.config.as_deref())),
        Command::Progress(options) => progress::run(options, config_path)?,
        Command::Serve { listen } => {
            let Source { mut config, site, .. } = source()?;
            config.collector.listen = listen.clone().unwrap_or(config.collector.listen);
            gpuacct_collector::server::run(&config, config_path, site)?;
        }
        Command::Jobs(options) => jobs::run(options, &source()?)?,
        Command::Report(options) => report::run(options, &source()?)?,
        Command::Underused(options) => underused::run(options, &source()?)?,
        Command::Chargeback(options) => chargeback::run(options, &source()?)?,
        Command::Fleet(options) => fleet::run(options, &source()?)?,
        Command::Top(options) => top::run(options, &source()?)?,
        Command::Dashboard(options) => dashboard::run(options, &source()?)?,
        Command::Notify(options) => notify::run(options, &source()?)?,
        Command::Import(options) => import::run(options, &source()?)?,
        Command::Reconcile(options) => reconcile::run(options, &source()?)?,
        Command::Db(command) => db::run(command, &source()?)?,
        Command::Manual { directory } => manual::write(directory)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The total, and which jobs it is the total of. `what` names the rows, as in "GPU jobs".
fn footer(total: &Group, what: &str, filter: &Filter, source: &Source) -> Footer {
    let scope = filters::describe(filter, source.zone());
    let is_partial = filter.owner.is_none() && source.may_hide_jobs();
    let private = if is_partial { "; other users' jobs may be private" } else { "" };
    Footer {
        total: output::cells(&common_fields::group(source), total),
        extra: Vec::new(),
        caption: vec![format!("{what} {scope}")],
        if_empty: Some(format!("no {what} {scope}{private}")),
    }
}
