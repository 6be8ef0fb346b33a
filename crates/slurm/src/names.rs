//! The names that Slurm has: its partitions, nodes, GPU types, accounts, users and so on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpuacct_units::known::{Kind, Known};

use crate::child::Error;
use crate::command::Command;
use crate::{account_tree, conf, sacctmgr, tres};

/// Slurm's names of one kind.
#[derive(Debug, Default)]
pub struct Listing {
    pub names: Known,
    /// The accounts among them that have sub-accounts and no users, so that no job can have them.
    pub only_parents: Known,
}

/// Whose names are wanted.
#[derive(Clone, Copy)]
pub enum Clusters<'a> {
    /// This host's cluster, which has this name.
    Own(&'a str),
    /// All that slurmdbd knows.
    All,
}

/// Whether the host has a user with this name or uid. Slurm takes its users from there.
pub fn is_user(name: &str, case_counts: bool) -> bool {
    let has_name = |name: &str| uzers::get_user_by_name(name).is_some();
    name.parse().ok().and_then(uzers::get_user_by_uid).is_some()
        || has_name(name)
        || !case_counts && has_name(&name.to_lowercase())
}

/// Asks Slurm. None if it keeps no such list, as it keeps none of accounts without slurmdbd.
pub fn list(kind: Kind, clusters: Clusters, timeout: Duration) -> Result<Option<Listing>, Error> {
    let Some(has_slurmdbd) = account_tree::has_slurmdbd() else { return Ok(None) };
    let show = |words: &[&str]| {
        if !has_slurmdbd {
            return Ok(String::new());
        }
        Command::new("sacctmgr").args(["-n", "-P", "show"]).args(words).within(timeout).output()
    };
    let associations = |format| match clusters {
        Clusters::Own(name) => show(&["association", &format!("cluster={name}"), format]),
        Clusters::All => show(&["association", format]),
    };
    let sinfo = |format: &[&str]| {
        let ask = |flags: &[&str]| {
            let mut sinfo = Command::new("sinfo");
            sinfo.args(["--all", "--noheader"]).args(flags).args(format).within(timeout).output()
        };
        let has_others = matches!(clusters, Clusters::All)
            && show(&["cluster", "format=Cluster"]).is_ok_and(|all| all.lines().count() > 1);
        // Another cluster that is down must not hide this one's names.
        let of_others = has_others.then(|| ask(&["--clusters=all"]).ok()).flatten();
        Ok::<_, Error>(ask(&[])? + &of_others.unwrap_or_default())
    };
    let lines = |output: String| Known::from_iter(output.lines().map(str::trim));
    let setting = |key| conf::setting(None, key).flatten().unwrap_or_default();
    let names = match kind {
        Kind::Account => return Ok(accounts(&associations(sacctmgr::PARENT_FORMAT)?)),
        Kind::User => lines(associations("format=User")?),
        Kind::Qos => lines(show(&["qos", "format=Name"])?),
        Kind::Wckey => lines(show(&["wckey", "format=WCKey"])?),
        Kind::Cluster => lines(show(&["cluster", "format=Cluster"])? + &setting("ClusterName")),
        Kind::Partition => lines(sinfo(&["--format=%R"])?),
        Kind::Node => lines(sinfo(&["--Node", "--format=%N"])?),
        Kind::GpuType => gpu_types(&sinfo(&["--format=%G"])?),
        Kind::Tres => setting("AccountingStorageTRES").split(',').chain(["cpu"]).collect(),
        Kind::Class | Kind::Project | Kind::JobName | Kind::Program | Kind::Card => {
            Known::default()
        }
    };
    Ok((!names.is_empty()).then(|| Listing { names, ..Listing::default() }))
}

/// Reads the associations. None if `PrivateData` hides some, which always include the root's.
fn accounts(output: &str) -> Option<Listing> {
    let parents = sacctmgr::parents(output);
    let with_users = output.lines().filter_map(|line| {
        let (account, rest) = line.split_once('|')?;
        (!rest.starts_with('|')).then_some(account.trim())
    });
    let with_users = Known::from_iter(with_users);
    let only_parents = parents.values().flatten().filter(|parent| !with_users.has(parent));
    let names = Known::from_iter(parents.keys().map(|name| &**name).chain(with_users.names()));
    let only_parents = only_parents.map(|name| &**name).collect();
    parents.values().any(Option::is_none).then_some(Listing { names, only_parents })
}

/// Reads lines such as `gpu:a100:4(S:0,1),shard:8`.
fn gpu_types(output: &str) -> Known {
    let items = output.split([',', '\n']).filter_map(|item| item.trim().split('(').next());
    items
        .filter_map(tres::gres)
        .filter(|it| it.name == "gpu")
        .filter_map(|it| it.gpu_type)
        .collect()
}

/// How long a listing is used again.
const MAX_AGE: Duration = Duration::from_secs(60);
/// How long a report waits for Slurm, and how long a check that is asked for does.
const BRIEF_WAIT: Duration = Duration::from_secs(2);
const LONG_WAIT: Duration = Duration::from_secs(30);

/// A listing, and when Slurm was last asked for it.
type Remembered = (Instant, Option<Arc<Listing>>);

/// Remembers what Slurm has said, so that a collector's queries do not each ask it again.
#[derive(Clone, Debug, Default)]
pub struct Directory(Arc<Mutex<HashMap<Kind, Remembered>>>);

impl Directory {
    /// What Slurm has said lately. None if it has no such list, or has never answered.
    pub fn recent(&self, kind: Kind) -> Option<Arc<Listing>> {
        // The lock is held meanwhile, so that only one thread asks.
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all.get(&kind).is_none_or(|(asked, _)| asked.elapsed() > MAX_AGE) {
            remember(&mut all, kind, list(kind, Clusters::All, BRIEF_WAIT));
        }
        all[&kind].1.clone()
    }

    /// What Slurm says now, or else what it last said.
    pub fn fresh(&self, kind: Kind) -> Option<Arc<Listing>> {
        let answer = list(kind, Clusters::All, LONG_WAIT);
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        remember(&mut all, kind, answer);
        all[&kind].1.clone()
    }
}

fn remember(
    all: &mut HashMap<Kind, Remembered>,
    kind: Kind,
    answer: Result<Option<Listing>, Error>,
) {
    let earlier = all.remove(&kind).and_then(|(_, listing)| listing);
    all.insert(kind, (Instant::now(), answer.map_or(earlier, |listing| listing.map(Arc::new))));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_with_sub_accounts_and_no_users_is_only_a_parent() {
        let output = "root||\nroot|root|\nscience||root\nlab||science\nlab|al|\nnew||root\n";
        let Listing { names, only_parents } = accounts(output).unwrap();
        assert_eq!(Vec::from_iter(names.names()), ["lab", "new", "root", "science"]);
        assert_eq!(Vec::from_iter(only_parents.names()), ["science"]);
        assert!(accounts("lab|al|\n").is_none());
    }

    #[test]
    fn gpu_types_are_read_with_or_without_sockets() {
        let output = "(null)\ngpu:4\ngpu:a100:4(S:0,1),shard:a100:8\ngpu:1g.10gb:7,nvme:fast:2\n";
        assert_eq!(Vec::from_iter(gpu_types(output).names()), ["1g.10gb", "a100"]);
    }

    #[test]
    fn any_output_is_read_without_a_panic() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let pieces = ["|", "\n", ",", "(", ":", "gpu", "é", "1", "=", " "];
        for _ in 0..2_000 {
            let output = String::from_iter((0..rng.usize(..20)).filter_map(|_| rng.choice(pieces)));
            assert!(gpu_types(&output).names().all(|name| output.contains(name)));
            let listing = accounts(&output).unwrap_or_default();
            assert!(listing.names.names().all(|name| output.contains(name)));
        }
    }
}
