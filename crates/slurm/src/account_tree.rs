//! Which account is below which, as slurmdbd tells it. Each cluster has a tree of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpuacct_units::name::Name;

use crate::command::Command;
use crate::conf;

/// The jobs of an account that has been deleted still count, so it is listed too.
const ARGUMENTS: [&str; 6] =
    ["-n", "-P", "show", "association", "withdeleted", "format=Cluster,Account,User,ParentName"];
/// This ends a walk through parents that form a circle.
const MAX_DEPTH: usize = 64;

/// The default is that of a site without slurmdbd, where no account is below another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccountTree {
    /// Each account's clusters, with its parent on each.
    parents: BTreeMap<Name, Vec<(Name, Name)>>,
    /// The site has a slurmdbd, which did not answer or did not tell all.
    pub is_unknown: bool,
}

/// Whether slurm.conf names slurmdbd. None if it cannot be read on this host.
pub fn has_slurmdbd() -> Option<bool> {
    Some(conf::setting(None, "AccountingStorageType")?.is_some_and(|it| it.ends_with("slurmdbd")))
}

impl AccountTree {
    pub fn unknown() -> Self {
        Self { is_unknown: true, ..Self::default() }
    }

    /// Asks slurmdbd. `sacctmgr show` only reads.
    pub fn ask(timeout: Duration) -> Self {
        let output = Command::new("sacctmgr").args(ARGUMENTS).within(timeout).output();
        output.map_or_else(|_| Self::unknown(), |output| Self::parse(&output))
    }

    /// Under `PrivateData=users`, most users are shown only their own rows, and never the root's.
    pub fn parse(output: &str) -> Self {
        let mut tree = Self::unknown();
        for line in output.lines() {
            let fields = Vec::from_iter(line.split('|').map(str::trim));
            match fields[..] {
                [_, _, "", ""] => tree.is_unknown = false,
                [cluster, account, "", parent] => {
                    let parents = tree.parents.entry(account.into()).or_default();
                    parents.push((cluster.into(), parent.into()));
                }
                _ => {}
            }
        }
        tree
    }

    pub fn has(&self, account: &Name) -> bool {
        self.parents.contains_key(account)
    }

    /// An account, its parent on `cluster`, and so on. An account that slurmdbd does not have on that
    /// cluster, as in a job imported from an older one, has the parent that it has elsewhere.
    pub fn upwards<'a>(&'a self, account: &'a Name, cluster: &Name) -> Vec<&'a Name> {
        let mut line = vec![account];
        while line.len() < MAX_DEPTH
            && let Some(parents) = self.parents.get(line[line.len() - 1])
            && let Some((_, parent)) =
                parents.iter().find(|it| it.0 == *cluster).or(parents.first())
            && !line.contains(&parent)
        {
            line.push(parent);
        }
        line
    }

    /// The accounts that are chosen, or are below a chosen one on any cluster.
    pub fn below(&self, is_chosen: impl Fn(&Name) -> bool) -> BTreeSet<&Name> {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for (account, parents) in &self.parents {
            parents
                .iter()
                .for_each(|(_, parent)| children.entry(parent).or_default().push(account));
        }
        let mut open = Vec::from_iter(children.keys().copied().filter(|name| is_chosen(name)));
        let mut found = BTreeSet::new();
        while let Some(account) = open.pop() {
            if found.insert(account) {
                open.extend(children.get(account).into_iter().flatten());
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cluster_has_its_own_parents_and_a_circle_ends() {
        let tree = AccountTree::parse(
            "n|root||\nn|science||root\nn|Lab||science\nn|lab|al|\ns|lab||arts\nn|x||y\nn|y||x\n",
        );
        let upwards = |account: &str, cluster: &str| {
            format!("{:?}", tree.upwards(&account.into(), &cluster.into()))
        };
        assert_eq!(upwards("lab", "n"), r#"["lab", "science", "root"]"#);
        assert_eq!(upwards("lab", "s"), r#"["lab", "arts"]"#);
        assert_eq!(upwards("lab", "old"), upwards("lab", "n"));
        assert_eq!(upwards("x", "n"), r#"["x", "y"]"#);
        assert_eq!(format!("{:?}", tree.below(|it| it.is("arts"))), r#"{"arts", "lab"}"#);
        assert!(!tree.is_unknown);
    }

    #[test]
    fn a_list_without_the_root_is_only_a_part() {
        assert!(AccountTree::parse("n|lab|al|\nn|sub||lab\n").is_unknown);
    }
}
