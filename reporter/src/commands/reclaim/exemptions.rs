//! Asks Slurm about the names in the site's exemptions.

use std::collections::HashMap;

use anyhow::{Context, Result};
use gpuacct_analysis::reclaim::exemptions::{self, Kind, Named};
use gpuacct_config::Config;
use gpuacct_protocol::query::Filter;
use gpuacct_slurm::command::Command;
use gpuacct_slurm::sacctmgr;
use gpuacct_units::name::Name;

use super::survey;
use crate::app::App;

/// What to do about [`mistakes`].
pub const FIX: &str = "correct or remove the name; until then, `reclaim` cancels no job";

/// Each account's parent. It is empty without slurmdbd, or if no exemption names an account.
pub fn account_parents(config: &Config) -> Result<HashMap<Name, Option<Name>>> {
    if named(Kind::Account, config).is_empty() {
        return Ok(HashMap::new());
    }
    let output = associations(sacctmgr::PARENT_FORMAT)
        .context("the accounts below the exempt ones are unknown")?;
    Ok(sacctmgr::parents(&output))
}

/// A sentence for each name in an exemption that Slurm does not know.
pub fn mistakes(app: &App) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for kind in Kind::ALL {
        let mut names = named(kind, &app.config);
        names.retain(|it| kind != Kind::User || !is_user_here(it.name));
        if !names.is_empty() {
            let known = known(kind, &names, app).context("the exemptions cannot be checked")?;
            found.extend(exemptions::mistakes(&names, &known));
        }
    }
    Ok(found)
}

fn named(kind: Kind, config: &Config) -> Vec<Named<'_>> {
    exemptions::named(kind, &config.reclaim, &config.findings.exempt)
}

/// Slurm takes its users from the system, as this does.
fn is_user_here(name: &str) -> bool {
    name.parse().ok().and_then(uzers::get_user_by_uid).is_some()
        || [name, &name.to_lowercase()].iter().any(|it| uzers::get_user_by_name(it).is_some())
}

/// The names of one kind that Slurm knows. The running jobs' names count, since without slurmdbd
/// Slurm has no list of users or accounts.
fn known(kind: Kind, wanted: &[Named], app: &App) -> Result<Vec<String>> {
    let listed = match kind {
        Kind::User => associations("format=User")?,
        Kind::Account => associations("format=Account")?,
        Kind::Qos => from_slurmdbd(&["qos", "format=Name"])?,
        Kind::Partition => {
            Command::new("sinfo").args(["--all", "--noheader", "--format=%R"]).output()?
        }
    };
    let mut known = Vec::from_iter(listed.lines().map(|line| line.trim().to_owned()));
    if kind == Kind::User {
        let jobs = survey::queue()?.jobs.into_values();
        known.extend(jobs.flat_map(|job| [job.user, job.uid.to_string()]));
    } else if kind == Kind::Account && !has_slurmdbd()? {
        known.extend(survey::queue()?.jobs.into_values().filter_map(|job| job.account));
        for Named { name, .. } in wanted.iter().filter(|_| app.backend.has_database()) {
            let filter = Filter { accounts: vec![name.to_string()], ..Filter::default() };
            known.extend(app.backend.runs(&filter).next().transpose()?.map(|_| name.to_string()));
        }
    }
    Ok(known)
}

fn associations(format: &str) -> Result<String> {
    from_slurmdbd(&["association", &format!("cluster={}", survey::own_cluster()?), format])
}

/// What `sacctmgr show` lists. It is empty on a cluster without slurmdbd.
fn from_slurmdbd(words: &[&str]) -> Result<String> {
    if !has_slurmdbd()? {
        return Ok(String::new());
    }
    Ok(Command::new("sacctmgr").args(["-n", "-P", "show"]).args(words).output()?)
}

fn has_slurmdbd() -> Result<bool> {
    let storage = gpuacct_slurm::conf::setting(None, "AccountingStorageType")
        .context("slurm.conf cannot be read; run this beside it, or set SLURM_CONF")?;
    Ok(storage.is_some_and(|name| name.ends_with("slurmdbd")))
}
