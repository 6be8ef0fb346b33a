//! `gpuacct doctor`: checks this host's part of the installation, and on the database's host the
//! whole cluster. No check changes anything.
//!
//! Each module checks one subject, and the sampler program checks the node's cards. `programs` runs
//! the commands that the checks need. Their results make one diagnosis, which `terminal` shows.

mod billing;
mod cluster;
mod config;
mod idle_jobs;
mod merges;
mod names;
mod nodes;
mod port;
mod power;
mod programs;
mod refunds;
mod running;
mod schedule;
mod site;
mod slurm;
mod storage;
mod terminal;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use gpuacct_record::doctor::{Diagnosis, Grade};
use gpuacct_slurm::plugin_arguments::Arguments;

use self::config::UsableConfig;
pub use self::running::{has_slurmd, processes_named};
pub use self::slurm::implies_alloc;
use super::run::sampler_program;
use crate::app::App;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if there is a problem. Warnings leave the status at 0.")]
pub struct Options {
    /// Check this host as a node with this name [default: if slurmd runs here, Slurm's name for it]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Leave out the collector, the other nodes and the rates, so that a health check never drains every node at once
    #[arg(long)]
    local: bool,
    /// Print only warnings and problems
    #[arg(short, long)]
    quiet: bool,
    /// Print one JSON object
    #[arg(long, conflicts_with = "quiet")]
    json: bool,
}

pub fn run(
    options: &Options,
    config_path: Option<&Path>,
    database: Option<PathBuf>,
) -> Result<ExitCode> {
    let diagnosis = diagnose(options, config_path, database);
    let mut out = output::stdout();
    if options.json {
        let object =
            serde_json::json!({"schema": 1, "rows": diagnosis.checks, "gpus": diagnosis.gpus});
        writeln!(out, "{object}")?;
    } else {
        terminal::print(&diagnosis, options.quiet, &mut out)?;
    }
    out.flush()?;
    let has_problem = diagnosis.checks.iter().any(|check| check.grade == Grade::Problem);
    Ok(if has_problem { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn diagnose(options: &Options, config_path: Option<&Path>, database: Option<PathBuf>) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    let config = config::check(&mut diagnosis, config_path, options.local);
    let is_node = options.node.is_some() || running::has_slurmd();

    let before = diagnosis.checks.len();
    let plugin = slurm::check(&mut diagnosis, is_node);
    let is_slurm_set_up =
        diagnosis.checks[before..].iter().all(|check| check.grade < Grade::Problem);
    if plugin.is_some() && is_slurm_set_up {
        running::check(&mut diagnosis, options.local);
    }
    if is_node {
        check_node(&mut diagnosis, options.node.as_deref(), plugin, config_path);
    }
    if let Some(UsableConfig { config, is_complete }) = config {
        let app = if options.local { App::local } else { App::new }(config, database);
        if app.backend.has_collector() {
            slurm::check_mail_prog(&mut diagnosis, &app.config.collector);
        }
        let can_ask = site::check_destination(&mut diagnosis, &app, options.local);
        merges::check(&mut diagnosis, &app, can_ask);
        if can_ask {
            refunds::check(&mut diagnosis, &app);
        }
        if !options.local {
            cluster::check(&mut diagnosis, &app, config_path, can_ask);
            power::warn_if_unchecked(&mut diagnosis, &app.config.power);
        }
        if is_complete && !options.local {
            let has_own_rates = !app.config.billing.rates.is_empty();
            if has_own_rates && !app.pricing.has_rates {
                let message = "this host's rates are not used, and the collector has none";
                diagnosis.warn(
                    "billing",
                    message,
                    "put them in the config on the collector's host",
                );
            }
            if app.pricing.has_rates && !has_own_rates {
                diagnosis.ok("billing", "the prices are the collector's; check them on its host");
            } else {
                billing::check_billing(&mut diagnosis, &app, can_ask);
            }
            let are_exemptions_checked = idle_jobs::check(&mut diagnosis, &app);
            if can_ask || !app.backend.has_database() {
                names::check(&mut diagnosis, &app, are_exemptions_checked);
            }
        }
    }
    diagnosis
}

/// Runs the sampler's checks with the program and the config that the plugin would use.
fn check_node(
    diagnosis: &mut Diagnosis,
    name: Option<&str>,
    plugin: Option<Arguments>,
    config_path: Option<&Path>,
) {
    let Some(plugin) = plugin else {
        return programs::check_node(diagnosis, &sampler_program(), name, config_path);
    };
    let default_config = Some(Path::new(gpuacct_config::DEFAULT_PATH)).filter(|path| path.exists());
    let plugin_config = plugin.config.as_deref().map(Path::new).or(default_config);
    let real = |path: Option<&Path>| path?.canonicalize().ok();
    if real(plugin_config) != real(config_path) {
        let theirs = plugin_config.map_or("no file".into(), |path| path.display().to_string());
        diagnosis.warn(
            "config",
            format!("the plugin uses {theirs}, but this command uses a different config"),
            "give config= in plugstack.conf, or --config here",
        );
    }
    programs::check_node(diagnosis, Path::new(&plugin.sampler), name, plugin_config);
}
