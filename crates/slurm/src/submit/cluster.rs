//! The nodes, partitions and defaults that decide what a request gets.

use std::collections::BTreeMap;
use std::time::Duration;

use super::request::{self, TimeLimit};
use crate::child::Error;
use crate::command::Command;
use crate::conf::Conf;
use crate::hostlist;

const NODE_FORMAT: &str = "--format=%N|%R|%c|%m|%Z|%G|%f";
const ASSOCIATION_FORMAT: &str = "format=Account,Partition,QOS,DefaultQOS,MaxWall";

/// What Slurm has said about one cluster.
pub struct Cluster {
    pub config: Conf,
    pub partitions: Vec<Partition>,
    /// None without slurmdbd, or if it does not answer.
    pub user: Option<UserDefaults>,
}

pub struct Partition {
    pub name: String,
    /// As `scontrol show partition` prints them.
    pub settings: Conf,
    /// Its nodes, with those that are alike together.
    pub nodes: BTreeMap<NodeKind, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeKind {
    pub cpus: u64,
    pub threads_per_core: u64,
    pub memory_bytes: u64,
    pub gres: Vec<NodeGres>,
    pub features: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeGres {
    pub name: String,
    pub kind: Option<String>,
    pub count: u64,
}

/// What slurmdbd has for one user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserDefaults {
    pub account: Option<String>,
    pub wckey: Option<String>,
    associations: Vec<Association>,
    /// The `MaxWall` of each QOS that has one.
    qos_limits: BTreeMap<String, TimeLimit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Association {
    account: String,
    /// It is empty for all partitions.
    partition: String,
    default_qos: String,
    limit: Option<TimeLimit>,
}

impl Cluster {
    /// Asks slurmctld and slurmdbd, which only reads. Without a `name` it is this host's cluster.
    pub fn ask(name: Option<&str>, user: Option<&str>, timeout: Duration) -> Result<Self, Error> {
        let ask = |program, words: &[&str]| {
            let other = name.map(|name| format!("--clusters={name}"));
            Command::new(program).args(other).args(words).within(timeout).output()
        };
        let mut cluster = Self::parse(
            &ask("scontrol", &["show", "config"])?,
            &ask("scontrol", &["--all", "--oneliner", "show", "partition"])?,
            &ask("sinfo", &["--all", "--noheader", "--Node", NODE_FORMAT])?,
        );
        if let Some((user, own)) =
            user.zip(cluster.name()).filter(|_| cluster.config.has_slurmdbd())
        {
            let mut defaults = UserDefaults::ask(user, own, timeout).ok();
            if let Some(defaults) = defaults.as_mut().filter(|_| name.is_some()) {
                // sacctmgr tells these only for the cluster that it runs on.
                (defaults.account, defaults.wckey) = (None, None);
            }
            cluster.user = defaults;
        }
        Ok(cluster)
    }

    pub fn parse(config: &str, partitions: &str, nodes: &str) -> Self {
        let partition = |line: &str| {
            let settings: Conf = line.split_whitespace().map(String::from).collect();
            let name = settings.value("PartitionName")?.to_owned();
            Some(Partition { name, settings, nodes: BTreeMap::new() })
        };
        let mut partitions = Vec::from_iter(partitions.lines().filter_map(partition));
        for (node, partition, kind) in nodes.lines().filter_map(node) {
            if let Some(own) = partitions.iter_mut().find(|it| it.name == partition) {
                own.nodes.entry(kind).or_default().push(node.into());
            }
        }
        Self { config: Conf::from_scontrol(config), partitions, user: None }
    }

    pub fn name(&self) -> Option<&str> {
        self.config.value("ClusterName")
    }

    /// Whether slurmctld runs a plugin of the site's, which can change any request.
    pub fn may_rewrite_jobs(&self) -> bool {
        self.config.value("JobSubmitPlugins").is_some()
    }
}

/// Reads a line of sinfo: the node's name, its partition and its kind.
fn node(line: &str) -> Option<(&str, &str, NodeKind)> {
    let [name, partition, cpus, memory_mib, threads, gres, features] =
        line.splitn(7, '|').map(str::trim).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let kind = NodeKind {
        cpus: number(cpus)?.max(1),
        threads_per_core: number(threads).unwrap_or(1).max(1),
        memory_bytes: number(memory_mib)? << 20,
        gres: hostlist::split_outside(gres, '(', ')').filter_map(node_gres).collect(),
        features: features.split(',').map(Into::into).collect(),
    };
    Some((name, partition, kind))
}

/// Reads `gpu:a100:4(S:0,1)` or `shard:8`.
fn node_gres(item: &str) -> Option<NodeGres> {
    let (names, count) = item.split('(').next()?.rsplit_once(':')?;
    let (name, kind) = names.split_once(':').map_or((names, None), |(name, it)| (name, Some(it)));
    let count =
        request::amount(count).filter(|&count| count > 0 && !names.ends_with("no_consume"))?;
    Some(NodeGres { name: name.into(), kind: kind.map(Into::into), count })
}

impl UserDefaults {
    fn ask(user: &str, cluster: &str, timeout: Duration) -> Result<Self, Error> {
        let show = |words: &[&str]| {
            Command::new("sacctmgr").args(["-n", "-P", "show"]).args(words).within(timeout).output()
        };
        let (name, user, cluster) =
            (format!("name={user}"), format!("user={user}"), format!("cluster={cluster}"));
        Ok(Self::parse(
            &show(&["user", &name, "format=DefaultAccount,DefaultWCKey"])?,
            &show(&["association", &user, &cluster, ASSOCIATION_FORMAT])?,
            &show(&["qos", "format=Name,MaxWall"])?,
        ))
    }

    pub fn parse(user: &str, associations: &str, qos: &str) -> Self {
        let mut own = user.trim().split('|').map(|it| (!it.is_empty()).then(|| it.to_owned()));
        let association = |line: &str| {
            let [account, partition, allowed, default, limit] =
                line.split('|').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            // Slurm takes the default, else the only one that is allowed, else `normal`.
            let qos = [default, allowed].into_iter().find(|it| !it.is_empty() && !it.contains(','));
            Some(Association {
                account: account.into(),
                partition: partition.into(),
                default_qos: qos.unwrap_or("normal").into(),
                limit: TimeLimit::parse(limit),
            })
        };
        let qos_limit = |line: &str| {
            let (name, limit) = line.split_once('|')?;
            Some((name.into(), TimeLimit::parse(limit)?))
        };
        Self {
            account: own.next().flatten(),
            wckey: own.next().flatten(),
            associations: associations.lines().filter_map(association).collect(),
            qos_limits: qos.lines().filter_map(qos_limit).collect(),
        }
    }

    /// One for the partition comes before one for all.
    fn association(&self, account: Option<&str>, partition: &str) -> Option<&Association> {
        let own = self.associations.iter().filter(|it| Some(it.account.as_str()) == account);
        own.filter(|it| it.partition.is_empty() || it.partition.eq_ignore_ascii_case(partition))
            .max_by_key(|it| !it.partition.is_empty())
    }

    pub(super) fn qos(&self, account: Option<&str>, partition: &str) -> &str {
        self.association(account, partition).map_or("normal", |it| &it.default_qos)
    }

    /// The `MaxWall` of a job. That of its own or its partition's QOS replaces the association's.
    pub(super) fn longest_time(
        &self,
        account: Option<&str>,
        partition: &Partition,
        qos: Option<&str>,
    ) -> Option<TimeLimit> {
        let both = [qos, partition.settings.value("QoS")].into_iter().flatten();
        let of_qos = both.filter_map(|name| self.qos_limits.get(&name.to_lowercase())).max();
        of_qos.copied().or_else(|| self.association(account, &partition.name)?.limit)
    }
}
