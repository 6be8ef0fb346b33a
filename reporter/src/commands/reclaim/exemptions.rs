//! Asks Slurm about the names in the site's exemptions.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use gpuacct_analysis::reclaim::exemptions::mentions;
use gpuacct_config::Config;
use gpuacct_protocol::query::Filter;
use gpuacct_slurm::command::Command;
use gpuacct_slurm::names::{self, Clusters};
use gpuacct_slurm::{account_tree, sacctmgr};
use gpuacct_units::known::{self, Kind, Known, Mention};
use gpuacct_units::name::Name;

use super::survey;
use crate::app::App;

/// What to do about [`mistakes`].
pub const FIX: &str = "correct or remove the name; until then, `reclaim` cancels no job";
const TIMEOUT: Duration = Duration::from_secs(30);

/// Each account's parent. It is empty without slurmdbd, or if no exemption names an account.
pub fn account_parents(config: &Config) -> Result<HashMap<Name, Option<Name>>> {
    let ask = || {
        if named(Kind::Account, config).is_empty() || !has_slurmdbd()? {
            return Ok(String::new());
        }
        let cluster = format!("cluster={}", survey::own_cluster()?);
        let words = ["-n", "-P", "show", "association", &cluster, sacctmgr::PARENT_FORMAT];
        anyhow::Ok(Command::new("sacctmgr").args(words).output()?)
    };
    Ok(sacctmgr::parents(&ask().context("the accounts below the exempt ones are unknown")?))
}

/// A sentence for each name in an exemption that Slurm does not know. That past jobs had it is not
/// enough here: after a partition is renamed, its old name spares no job.
pub fn mistakes(app: &App) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for kind in [Kind::User, Kind::Account, Kind::Partition, Kind::Qos] {
        let mut wanted = named(kind, &app.config);
        wanted.retain(|it| kind != Kind::User || !names::is_user(it.name, false));
        if !wanted.is_empty() {
            let known = known(kind, &wanted, app).context("the exemptions cannot be checked")?;
            found.extend(wanted.iter().filter(|it| !known.has(it.name)).map(|it| {
                it.mistake("Slurm does not know", known::nearest(it.name, known.names()))
            }));
        }
    }
    Ok(found)
}

fn named(kind: Kind, config: &Config) -> Vec<Mention<'_>> {
    let mut all = mentions(&config.reclaim, &config.findings.exempt);
    all.retain(|mention| mention.kind == kind);
    all
}

/// The names of one kind that Slurm knows. The running jobs' names count, since without slurmdbd
/// Slurm has no list of users or accounts.
fn known(kind: Kind, wanted: &[Mention], app: &App) -> Result<Known> {
    let has_slurmdbd = has_slurmdbd()?;
    let listing = names::list(kind, Clusters::Own(&survey::own_cluster()?), TIMEOUT)?;
    let mut known = listing.unwrap_or_default().names;
    if kind == Kind::User {
        let jobs = survey::queue()?.jobs.into_values();
        known.extend(jobs.flat_map(|job| [job.user, job.uid.to_string()]));
    } else if kind == Kind::Account && !has_slurmdbd {
        known.extend(survey::queue()?.jobs.into_values().filter_map(|job| job.account));
        for Mention { name, .. } in wanted.iter().filter(|_| app.backend.has_database()) {
            let filter = Filter { accounts: vec![name.to_string()], ..Filter::default() };
            known.extend(app.backend.runs(&filter).next().transpose()?.map(|_| name));
        }
    }
    Ok(known)
}

fn has_slurmdbd() -> Result<bool> {
    account_tree::has_slurmdbd()
        .context("slurm.conf cannot be read; run this beside it, or set SLURM_CONF")
}
