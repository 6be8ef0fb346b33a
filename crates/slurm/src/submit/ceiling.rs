//! The most that Slurm can give a request.
//!
//! Slurm chooses the partition, the QOS, the nodes and often the GPU type. So there is one
//! [`Ceiling`] for each choice, and none of its amounts is less than the job can get there.

use std::collections::BTreeMap;

use gpuacct_record::{Fraction, GpuCount, Tres};
use serde::{Deserialize, Serialize};

use super::cluster::{Cluster, NodeGres, NodeKind, Partition};
use super::request::{Memory, Per, Request, TimeLimit, Wanted};
use super::weights;
use crate::conf::Conf;
use crate::tres;

/// What a job holds at most, in one place. What is none is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ceiling {
    pub partition: Option<String>,
    pub qos: Option<String>,
    /// The nodes that it can be on. It is empty if Slurm has not said.
    pub among_nodes: Vec<String>,
    pub nodes: u64,
    pub tasks: u64,
    pub gpus: Vec<GpuCount>,
    pub tres: Tres,
    pub billing: Option<u32>,
    /// It holds its nodes whole.
    pub is_exclusive: bool,
    /// Its CPUs, or its memory, would shrink with fewer GPUs or CPUs.
    pub cpus_follow_gpus: bool,
    pub memory_follows: bool,
    /// None if there is no limit, or if it is a default that Slurm has not told.
    pub time_limit_s: Option<u64>,
    /// The same with Slurm's `OverTimeLimit`.
    pub longest_run_s: Option<u64>,
    /// The longest limit that it could ask for there. None for any.
    pub allowed_s: Option<u64>,
}

/// A request with the account that it runs under, and what a trial has shown of it.
pub struct Job<'a> {
    pub request: &'a Request,
    pub account: Option<&'a str>,
    pub tried_partition: Option<&'a str>,
    pub tried_cpus: Option<u32>,
}

/// The ceiling of a request as it is written, for a host that cannot ask Slurm.
pub fn as_written(request: &Request) -> Result<Vec<Ceiling>, String> {
    if request.is_exclusive {
        return Err("it asks for whole nodes, and only Slurm knows their GPUs".into());
    } else if request.gres.iter().any(|it| it.is_gpu() && it.name != "gpu") {
        return Err("it asks for a share of a GPU, and only Slurm knows how large that is".into());
    }
    let nodes = most_nodes(request, u64::MAX);
    let gres = amounts(request, nodes)?;
    let tasks = tasks(request, nodes, count_of(&gres, "gpu"));
    let time_limit_s = request.time_limit.and_then(TimeLimit::seconds);
    let gpus = gres.iter().filter(|it| it.name == "gpu").map(|it| whole(it.kind.clone(), it.count));
    let ceiling = Ceiling {
        nodes,
        tasks,
        gpus: gpus.collect(),
        cpus_follow_gpus: request.cpus_per_task.is_none(),
        memory_follows: !matches!(request.memory, Some(Memory::PerNode(_))),
        time_limit_s,
        longest_run_s: time_limit_s,
        ..Ceiling::default()
    };
    let mut all = Vec::new();
    for partition in each_or_none(&request.partitions) {
        for qos in each_or_none(&request.qos) {
            all.push(Ceiling { partition: partition.clone(), qos, ..ceiling.clone() });
        }
    }
    Ok(all)
}

/// A ceiling for each place of `cluster` that the job fits.
pub fn in_cluster(job: &Job, cluster: &Cluster) -> Result<Vec<Ceiling>, String> {
    let request = job.request;
    let is_chosen = |it: &&Partition| match (&request.partitions[..], job.tried_partition) {
        ([], None) => it.settings.value("Default") == Some("YES"),
        (named, tried) => named.contains(&it.name) || tried == Some(&it.name),
    };
    let mut all = Vec::new();
    for partition in cluster.partitions.iter().filter(is_chosen) {
        let place = Place { job, cluster, partition };
        let usable = place.usable_nodes();
        let node_count = usable.iter().map(|it| it.1.len() as u64).sum();
        let default_qos = cluster.user.as_ref().map(|it| it.qos(job.account, &partition.name));
        for (kind, names) in usable {
            for ceiling in place.ceilings(kind, node_count)? {
                for qos in each_or_none(&request.qos) {
                    let qos = qos.or(default_qos.map(Into::into));
                    all.push(place.with_times(Ceiling {
                        qos,
                        among_nodes: names.clone(),
                        ..ceiling.clone()
                    }));
                }
            }
        }
    }
    if all.is_empty() {
        return Err("no node of its partition has what it asks for".into());
    }
    Ok(all)
}

/// The same request, held to the fewest nodes that it needs. Slurm prefers those.
pub fn on_fewest_nodes(request: &Request) -> Request {
    let nodes = least_nodes(request);
    Request { nodes: Some((nodes, nodes)), ..request.clone() }
}

fn each_or_none(names: &[String]) -> Vec<Option<String>> {
    if names.is_empty() { vec![None] } else { names.iter().cloned().map(Some).collect() }
}

fn narrow(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn whole(gpu_type: Option<String>, count: u64) -> GpuCount {
    GpuCount { gpu_type, amount: Fraction::whole(narrow(count)) }
}

/// How much of one generic resource a whole job has.
#[derive(Clone)]
struct Amount {
    name: String,
    kind: Option<String>,
    count: u64,
}

fn count_of(gres: &[Amount], name: &str) -> u64 {
    gres.iter().filter(|it| it.name == name).fold(0, |sum, it| sum.saturating_add(it.count))
}

/// The GPUs that are asked for in one way. None if there are none.
fn gpus_per(request: &Request, per: Per) -> Option<u64> {
    let own = request.gres.iter().filter(|it| it.name == "gpu" && it.per == per);
    own.map(|it| it.count).reduce(u64::saturating_add)
}

/// The nodes that the job needs at least, by what it says itself.
fn least_nodes(request: &Request) -> u64 {
    let ratio = |all: Option<u64>, each: Option<u64>| Some(all?.div_ceil(each?));
    let of_gpus = ratio(gpus_per(request, Per::Job), gpus_per(request, Per::Node));
    let of_tasks = ratio(request.tasks, request.tasks_per_node);
    let listed = Some(request.node_list.len() as u64).filter(|&count| count > 0);
    request.nodes.map(|it| it.0).or(of_gpus.max(of_tasks).max(listed)).unwrap_or(1)
}

/// Without `--nodes`, Slurm may spread a job until each node has one task, or one GPU.
fn most_nodes(request: &Request, usable: u64) -> u64 {
    let gpus = gpus_per(request, Per::Job);
    let is_settled = request.tasks_per_node.is_some() && request.tasks.is_some()
        || gpus.is_some() && gpus_per(request, Per::Node).is_some();
    let most = match request.nodes {
        Some((_, most)) => most,
        None if is_settled && !request.is_spread
            || !request.node_list.is_empty() && request.tasks.is_none() =>
        {
            least_nodes(request)
        }
        None => request.tasks.or(gpus).unwrap_or(1),
    };
    [request.tasks, gpus].into_iter().flatten().fold(most.min(usable), u64::min)
}

fn tasks(request: &Request, nodes: u64, gpus: u64) -> u64 {
    let of_gpus = request.tasks_per_gpu.map(|each| each.saturating_mul(gpus)).filter(|&it| it > 0);
    let sharing = gpus_per(request, Per::Job).zip(gpus_per(request, Per::Task));
    let of_nodes = request.tasks_per_node.map(|each| each * nodes);
    request
        .tasks
        .or(of_nodes)
        .or(of_gpus)
        .or(sharing.map(|(all, each)| all.div_ceil(each)))
        .unwrap_or(nodes)
}

/// The generic resources of the whole job. An amount for the job settles that resource.
fn amounts(request: &Request, nodes: u64) -> Result<Vec<Amount>, String> {
    let total = |it: &Wanted| {
        let times = match it.per {
            Per::Job => 1,
            Per::Node => nodes,
            Per::Task => tasks(request, nodes, 0),
            Per::Socket => {
                nodes
                    * request
                        .sockets_per_node
                        .ok_or("--gpus-per-socket needs --sockets-per-node")?
            }
        };
        let count = it.count.saturating_mul(times);
        Ok(Amount { name: it.name.clone(), kind: it.kind.clone(), count })
    };
    let is_deciding = |it: &&Wanted| {
        request
            .gres
            .iter()
            .find(|first| first.name == it.name)
            .is_some_and(|first| first.per == it.per)
    };
    let mut all =
        request.gres.iter().filter(is_deciding).map(total).collect::<Result<Vec<_>, String>>()?;
    if let Some((tasks, each)) = request.tasks.zip(request.tasks_per_gpu)
        && count_of(&all, "gpu") == 0
    {
        all.push(Amount { name: "gpu".into(), kind: None, count: tasks.div_ceil(each) });
    }
    Ok(all)
}

/// A job in one partition.
struct Place<'a> {
    job: &'a Job<'a>,
    cluster: &'a Cluster,
    partition: &'a Partition,
}

impl Place<'_> {
    /// A number of the partition's, or else of the cluster's. `UNLIMITED` is none.
    fn number(&self, key: &str) -> Option<u64> {
        let of = |conf: &Conf| conf.value(key)?.split(' ').next()?.parse::<u32>().ok();
        of(&self.partition.settings).or(of(&self.cluster.config)).map(Into::into)
    }

    /// An item of `JobDefaults`, such as `DefCpuPerGPU`.
    fn job_default(&self, key: &str) -> Option<u64> {
        let of = |conf: &Conf| tres::value(conf.value("JobDefaults")?, key)?.parse::<u32>().ok();
        of(&self.partition.settings).or(of(&self.cluster.config)).map(Into::into)
    }

    fn is_exclusive(&self) -> bool {
        self.job.request.is_exclusive
            || self.partition.settings.value("OverSubscribe") == Some("EXCLUSIVE")
            || self.partition.settings.value("Exclusive") == Some("NODE")
            || self.cluster.config.value("SelectType") == Some("select/linear")
    }

    /// The nodes that the job is allowed on, and that have its resources.
    fn usable_nodes(&self) -> Vec<(&NodeKind, Vec<String>)> {
        let request = self.job.request;
        let only_listed = request.node_list.len() as u64 >= most_nodes(request, u64::MAX);
        let is_allowed = |name: &&String| {
            !request.excluded_nodes.contains(name)
                && (!only_listed || request.node_list.contains(name))
        };
        let fits = |kind: &NodeKind| {
            let has = |it: &Wanted| {
                let count = on_node(kind, &it.name, it.kind.as_deref());
                // Resources for the whole job may lie on different nodes, and a license is on none.
                it.per == Per::Job && request.gres.len() > 1
                    || it.name.contains('/')
                    || count >= if it.per == Per::Job { 1 } else { it.count }
            };
            request.gres.iter().all(has)
                && request.constraint.as_deref().is_none_or(|it| may_satisfy(&kind.features, it))
        };
        let kinds = self.partition.nodes.iter().filter(|(kind, _)| fits(kind));
        let allowed =
            kinds.map(|(kind, all)| (kind, Vec::from_iter(all.iter().filter(is_allowed).cloned())));
        allowed.filter(|(_, names)| !names.is_empty()).collect()
    }

    /// The ceilings on nodes of one kind: one for each GPU type that the job can get there.
    fn ceilings(&self, kind: &NodeKind, usable_nodes: u64) -> Result<Vec<Ceiling>, String> {
        let request = self.job.request;
        let mut nodes =
            most_nodes(request, usable_nodes.min(self.number("MaxNodes").unwrap_or(u64::MAX)));
        if self.is_exclusive() && request.nodes.is_none() && !request.is_spread {
            nodes = nodes.min(self.nodes_to_fill(kind));
        }
        nodes = nodes.max(self.number("MinNodes").unwrap_or(1)).max(1);
        let choices = if self.is_exclusive() {
            let all = kind.gres.iter().filter(|it| !["shard", "mps"].contains(&it.name.as_str()));
            let of_nodes = |it: &NodeGres| Amount {
                name: it.name.clone(),
                kind: it.kind.clone(),
                count: it.count.saturating_mul(nodes),
            };
            vec![all.map(of_nodes).collect()]
        } else {
            with_each_type(amounts(request, nodes)?, kind)
        };
        Ok(choices.iter().map(|gres| self.ceiling(kind, nodes, gres)).collect())
    }

    /// How many whole nodes hold the job. Slurm takes no more, since each is empty.
    fn nodes_to_fill(&self, kind: &NodeKind) -> u64 {
        let request = self.job.request;
        let least = least_nodes(request);
        let tasks = tasks(request, least, 0);
        let cpus = kind.cpus / if request.skips_threads { kind.threads_per_core } else { 1 };
        let gpus = on_node(kind, "gpu", None).max(1);
        let cpus_per_task = request.cpus_per_task.unwrap_or(1);
        let of_memory = match request.memory {
            Some(Memory::PerCpu(bytes)) => kind.memory_bytes.checked_div(bytes),
            _ => None,
        };
        let tasks_on_one = (cpus.min(of_memory.unwrap_or(cpus)) / cpus_per_task)
            .min(gpus_per(request, Per::Task).map_or(u64::MAX, |each| gpus / each));
        let of_gpus = gpus_per(request, Per::Job).unwrap_or(0).div_ceil(gpus);
        least.max(tasks.div_ceil(tasks_on_one.max(1))).max(of_gpus)
    }

    fn ceiling(&self, kind: &NodeKind, nodes: u64, gres: &[Amount]) -> Ceiling {
        let request = self.job.request;
        let gpu_count = count_of(gres, "gpu");
        let tasks = tasks(request, nodes, gpu_count);
        let cpus_per_gpu = request
            .cpus_per_gpu
            .or(self.job_default("DefCpuPerGPU").filter(|_| request.cpus_per_task.is_none()));
        let memory = request.memory.unwrap_or_else(|| self.default_memory(gpu_count));
        let bytes_for = |cpus: u64| {
            let all = kind.memory_bytes.saturating_mul(nodes);
            all.min(match memory {
                Memory::PerNode(0) | Memory::PerCpu(0) => all,
                Memory::PerNode(bytes) => bytes.saturating_mul(nodes),
                Memory::PerCpu(bytes) => bytes.saturating_mul(cpus),
                Memory::PerGpu(bytes) => bytes.saturating_mul(gpu_count),
            })
        };
        let asked_cpus = (tasks.saturating_mul(request.cpus_per_task.unwrap_or(1)))
            .max(gpu_count.saturating_mul(cpus_per_gpu.unwrap_or(0)))
            .max(nodes * request.min_cpus_per_node.unwrap_or(1));
        let cpus = self.given_cpus(kind, nodes, asked_cpus, bytes_for(asked_cpus));
        let memory_bytes = bytes_for(cpus);

        let mut held = BTreeMap::from([("node".to_owned(), nodes)]);
        for Amount { name, kind, count } in gres {
            let name = if name.contains('/') { name.clone() } else { format!("gres/{name}") };
            for name in kind.iter().map(|kind| format!("{name}:{kind}")).chain([name.clone()]) {
                let sum = held.entry(name).or_default();
                *sum = sum.saturating_add(*count);
            }
        }
        held.extend(
            request.licenses.iter().map(|(name, count)| (format!("license/{name}"), *count)),
        );
        let other_tres = Vec::from_iter(held.iter().map(|(name, count)| format!("{name}={count}")));
        held.extend([("cpu".into(), cpus), ("mem".into(), memory_bytes >> 20)]);
        Ceiling {
            partition: Some(self.partition.name.clone()),
            nodes,
            tasks,
            gpus: gres.iter().filter_map(|it| gpus_of(it, kind)).collect(),
            tres: Tres {
                cpus: Some(narrow(cpus)),
                host_memory_bytes: Some(memory_bytes),
                other_tres: Some(other_tres.join(",")),
            },
            billing: weights::billing(
                self.partition.settings.value("TRESBillingWeights"),
                &Vec::from_iter(held),
                self.cluster.config.has_flag("PriorityFlags", "MAX_TRES"),
            ),
            is_exclusive: self.is_exclusive(),
            cpus_follow_gpus: cpus_per_gpu.is_some(),
            memory_follows: !matches!(memory, Memory::PerNode(_)),
            ..Ceiling::default()
        }
    }

    /// The CPUs that come with those asked for: whole cores or nodes, and more for much memory.
    fn given_cpus(&self, kind: &NodeKind, nodes: u64, asked: u64, memory_bytes: u64) -> u64 {
        let request = self.job.request;
        let all = kind.cpus * nodes;
        let counts = |unit| {
            let lists = [&self.partition.settings, &self.cluster.config]
                .map(|it| it.value("SelectTypeParameters"));
            lists.into_iter().flatten().any(|list| list.to_uppercase().contains(unit))
        };
        if self.is_exclusive() || request.has_layout || counts("CR_SOCKET") {
            return all;
        }
        let of_memory = self
            .number("MaxMemPerCPU")
            .filter(|&mib| mib > 0)
            .map(|mib| memory_bytes.div_ceil(mib << 20));
        let mut cpus = asked.max(of_memory.unwrap_or(0)).min(all);
        let threads = kind.threads_per_core;
        if request.skips_threads || counts("CR_ONE_TASK_PER_CORE") {
            cpus = cpus.saturating_mul(threads);
        } else if counts("CR_CORE") {
            // Each node but the last may round up by nearly a core.
            cpus =
                cpus.saturating_add((nodes - 1) * (threads - 1)).min(all).next_multiple_of(threads);
        }
        let tried =
            self.job.tried_cpus.filter(|_| self.job.tried_partition == Some(&self.partition.name));
        cpus.max(tried.map_or(0, Into::into)).min(all)
    }

    /// Without a default, a job gets all of its nodes' memory.
    fn default_memory(&self, gpus: u64) -> Memory {
        let per_gpu = self.job_default("DefMemPerGPU").filter(|_| gpus > 0);
        let of = |conf: &Conf| {
            let bytes = |key| Some(u64::from(conf.value(key)?.parse::<u32>().ok()?) << 20);
            bytes("DefMemPerCPU")
                .map(Memory::PerCpu)
                .or(bytes("DefMemPerNode").map(Memory::PerNode))
        };
        (per_gpu.map(|mib| Memory::PerGpu(mib << 20)))
            .or(of(&self.partition.settings))
            .or(of(&self.cluster.config))
            .unwrap_or(Memory::PerNode(0))
    }

    fn with_times(&self, ceiling: Ceiling) -> Ceiling {
        let config = &self.cluster.config;
        let setting = |key| self.partition.settings.value(key).and_then(TimeLimit::parse);
        let of_slurmdbd = (self.cluster.user.as_ref())
            .filter(|_| config.has_flag("AccountingStorageEnforce", "limits"))
            .and_then(|it| {
                it.longest_time(self.job.account, self.partition, ceiling.qos.as_deref())
            });
        let allowed = setting("MaxTime").into_iter().chain(of_slurmdbd).min();
        let limit = self.job.request.time_limit.or(setting("DefaultTime")).or(allowed);
        let time_limit_s = limit.and_then(TimeLimit::seconds);
        let over = [&self.partition.settings, config].map(|it| it.value("OverTimeLimit"));
        let over_s = match over.into_iter().flatten().find(|it| *it != "NONE") {
            Some("UNLIMITED") => None,
            _ => Some(60 * self.number("OverTimeLimit").unwrap_or(0)),
        };
        Ceiling {
            time_limit_s,
            longest_run_s: time_limit_s.zip(over_s).map(|(limit_s, over_s)| limit_s + over_s),
            allowed_s: allowed.and_then(TimeLimit::seconds),
            ..ceiling
        }
    }
}

/// How much of a resource a node has: of one type, or of all.
fn on_node(node: &NodeKind, name: &str, kind: Option<&str>) -> u64 {
    let is_it = |own: Option<&str>| kind.is_none() || own == kind;
    let own = node.gres.iter().filter(|it| it.name == name && is_it(it.kind.as_deref()));
    own.fold(0, |sum, it| sum.saturating_add(it.count))
}

/// The same resources once for each type of the node's that their GPUs without a type can have.
fn with_each_type(gres: Vec<Amount>, node: &NodeKind) -> Vec<Vec<Amount>> {
    let is_open =
        |it: &Amount| it.kind.is_none() && ["gpu", "shard", "mps"].contains(&it.name.as_str());
    let types = Vec::from_iter(node.gres.iter().filter(|it| it.name == "gpu").map(|it| &it.kind));
    if types.is_empty() || !gres.iter().any(is_open) {
        return vec![gres];
    }
    let with = |kind: &Option<String>| {
        let typed = |it: &Amount| Amount {
            kind: if is_open(it) { kind } else { &it.kind }.clone(),
            ..it.clone()
        };
        gres.iter().map(typed).collect()
    };
    types.into_iter().map(with).collect()
}

/// The GPUs in an amount, if it is of GPUs or of shares. A node's shares are spread evenly over its cards.
fn gpus_of(Amount { name, kind, count }: &Amount, node: &NodeKind) -> Option<GpuCount> {
    match name.as_str() {
        "gpu" => Some(whole(kind.clone(), *count)),
        "shard" | "mps" => {
            let per_card = on_node(node, name, None).checked_div(on_node(node, "gpu", None))?;
            let amount = Fraction { parts: narrow(*count), of: narrow(per_card.max(1)) };
            Some(GpuCount { gpu_type: kind.clone(), amount })
        }
        _ => None,
    }
}

/// Whether a node may satisfy `--constraint`. Any node may satisfy one with counts or brackets.
fn may_satisfy(features: &[String], constraint: &str) -> bool {
    let has = |name: &str| features.iter().any(|it| it == name);
    match (constraint.contains('|'), constraint.contains(['&', ','])) {
        _ if constraint.contains(['[', '(', '*', '!']) => true,
        (true, true) => true,
        (true, false) => constraint.split('|').any(has),
        (false, _) => constraint.split(['&', ',']).all(has),
    }
}
