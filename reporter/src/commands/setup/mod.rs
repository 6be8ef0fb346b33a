//! `gpuacct setup`: sets this host up for its role in the cluster, or undoes that.
//!
//! `survey` finds out what the `host` has. From that alone, `plan` or `removal` works out the `step`s
//! that are still due, with the texts of `slurm_files` and `services`. The steps are shown, and then
//! `act` takes them. Nothing is remembered between runs: a second run finds nothing due, and an
//! interrupted run is finished by the next.

mod act;
mod capped_cards;
pub mod collector;
mod host;
mod own_files;
mod plan;
mod removal;
pub mod services;
mod slurm_files;
mod step;
mod survey;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use gpuacct_config::Config;
use gpuacct_units::text;

use self::host::{Host, Plugin};
use self::own_files::Outdated;
use self::removal::Package;
use self::step::{Action, Plan};
pub use self::survey::is_this_host;
use crate::messages::{self, UsageError};
use crate::output;

const COLUMNS: usize = 100;

#[derive(clap::Args)]
#[command(
    after_help = "On a terminal it asks before it changes anything. It never restarts Slurm."
)]
pub struct Options {
    /// Print the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Ask nothing, and import no history
    #[arg(short, long)]
    yes: bool,
    /// Take gpuacct out of Slurm's files, and stop its services. The data stays
    #[arg(long)]
    remove: bool,
    /// For the packages' scripts: keep Slurm working once this package is gone
    #[arg(long, hide = true, conflicts_with = "remove")]
    before_removing: Option<Package>,
}

pub fn run(options: &Options, config_path: Option<&Path>, has_db_flag: bool) -> Result<ExitCode> {
    ensure!(!has_db_flag, UsageError("setup takes no --db; set `database` in the config".into()));
    ensure!(
        options.dry_run || uzers::get_effective_uid() == 0,
        "setup changes this host, so run it as root; --dry-run only shows the changes"
    );
    // Every user's srun reads the files that are made here.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    if let Some(package) = options.before_removing {
        return before_removing(package, options.dry_run, config_path);
    }
    let config = Config::load(config_path)?;
    let asks = !options.yes && messages::can_ask();
    let mut host = survey::this_host(&config, config_path, asks)?;
    host.loss = survey::loss(&host);
    let mut plan = if options.remove { removal::plan(&host) } else { plan::plan(&host)? };
    if options.remove {
        capped_cards::add_step(&mut plan, config_path);
        if config.power.is_on() {
            plan.leave("Take [power] out of each node's config, or jobs are capped until slurmd has been restarted.", &[]);
        }
    }

    say(&host.role())?;
    show_steps(&plan)?;
    if options.dry_run {
        show_left(&plan)?;
        return say("\nNothing was changed.").map(|()| ExitCode::SUCCESS);
    }
    if !plan.steps.is_empty() {
        if !options.remove {
            require_roots_programs(&host)?;
        }
        ensure!(!asks || messages::confirm("\nMake these changes?")?, "nothing was changed");
        say("")?;
        take_steps(&plan, &host, &config)?;
    }
    if !options.remove && host.is_in_a_cluster() {
        say("\n`gpuacct doctor` says:")?;
        // Until Slurm has been restarted it finds problems, which are no failure of setup.
        act::gpuacct(&host).arg("doctor").status().context("cannot run doctor")?;
    }
    show_left(&plan).map(|()| ExitCode::SUCCESS)
}

/// Starts the collector as setup would, and takes none of setup's other steps.
pub fn start_collector(config: &Config, config_path: Option<&Path>) -> Result<()> {
    let host = survey::this_host(config, config_path, false)?;
    let actions = plan::plan(&host)?.steps.into_iter().map(|step| step.action);
    let mut starts =
        actions.filter(|it| matches!(it, Action::StartUnit | Action::StartDetached { .. }));
    starts.try_for_each(|action| act::take(&action, &host, config))
}

/// The files that setup has written, and would not write in that way now.
pub fn outdated_files(config: &Config, config_path: Option<&Path>) -> Result<Vec<Outdated>> {
    if !services::Service::ALL.into_iter().flat_map(services::Service::files).any(|it| it.exists())
    {
        return Ok(vec![]);
    }
    plan::outdated_files(&survey::this_host(config, config_path, false)?)
}

/// slurmd and the nightly services will run these as root, so no other user may change them.
fn require_roots_programs(host: &Host) -> Result<()> {
    let mut files = vec![&host.program];
    if let Some(Plugin::Elsewhere { library, sampler }) = &host.plugin {
        files.extend([library, sampler]);
    }
    match files.into_iter().find(|file| file.metadata().is_ok_and(|it| it.uid() != 0)) {
        Some(file) => bail!(
            "root would run {}, which another user owns; install the programs as root first",
            file.display()
        ),
        None => Ok(()),
    }
}

/// It says nothing unless something is due, and a mistake in the config does not stop it.
fn before_removing(package: Package, dry_run: bool, path: Option<&Path>) -> Result<ExitCode> {
    let (config, _) = Config::load_for_wrapper(path);
    // Without a usable Slurm, there is none to keep working.
    let Ok(host) = survey::this_host(&config, path, false) else { return Ok(ExitCode::SUCCESS) };
    let plan = removal::before_package(&host, package);
    if dry_run {
        show_steps(&plan)?;
    } else {
        take_steps(&plan, &host, &config)?;
    }
    show_left(&plan).map(|()| ExitCode::SUCCESS)
}

fn take_steps(plan: &Plan, host: &Host, config: &Config) -> Result<()> {
    for (number, step) in (1..).zip(&plan.steps) {
        say(&format!("[{number}/{}] {}", plan.steps.len(), step.purpose))?;
        act::take(&step.action, host, config).with_context(|| {
            format!("step {number} failed; fix the cause and run this again, to go on from there")
        })?;
    }
    Ok(())
}

fn show_steps(plan: &Plan) -> Result<()> {
    say(if plan.steps.is_empty() { "\nThere is nothing to change." } else { "\nChanges:" })?;
    for (number, step) in (1..).zip(&plan.steps) {
        say(&format!("{number:3}. {}", step.purpose))?;
        step.action.details().iter().try_for_each(|line| say(&format!("       {line}")))?;
    }
    Ok(())
}

fn show_left(plan: &Plan) -> Result<()> {
    if !plan.left.is_empty() {
        say("\nLeft for you to do:")?;
    }
    for (number, task) in (1..).zip(&plan.left) {
        say(&format!("{number:3}. {}", text::wrap(&task.text, COLUMNS).join("\n     ")))?;
        task.lines.iter().try_for_each(|line| say(&format!("       {line}")))?;
    }
    Ok(())
}

/// Prints lines at once, so that they come before those of the programs that a step runs.
fn say(lines: &str) -> Result<()> {
    let mut out = output::stdout();
    for line in lines.split('\n') {
        writeln!(out, "{}", text::printable(line))?;
    }
    Ok(out.flush()?)
}
