//! What one component of a job asks for, as numbers.

use gpuacct_units::text;

use super::Options;
use crate::{hostlist, tres};

/// The options that lay tasks out over sockets and cores. With them, a job may get a node's every CPU.
const LAYOUT: [&str; 5] =
    ["extra-node-info", "sockets-per-node", "cores-per-socket", "ntasks-per-socket", "thread-spec"];
/// The options that choose resources in ways that are not followed here.
const NOT_FOLLOWED: [&str; 2] = ["nodefile", "resources"];
/// No count in a real request is greater, so products of them cannot overflow.
const MAX_COUNT: u64 = 4_000_000;

/// How long a job may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeLimit {
    Seconds(u64),
    Unlimited,
}

impl TimeLimit {
    /// Reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`. Slurm rounds up to whole minutes, and
    /// takes zero for no limit.
    pub fn parse(text: &str) -> Option<Self> {
        if ["-1", "infinite", "unlimited"].contains(&text.to_lowercase().as_str()) {
            return Some(Self::Unlimited);
        }
        let numbers = text.split(['-', ':']).map(|it| it.parse::<u32>().ok().map(u64::from));
        let numbers = numbers.collect::<Option<Vec<_>>>()?;
        let units_s: &[u64] = match (text.split_once('-'), numbers.len()) {
            (Some((days, rest)), 2..=4) if !days.contains(':') && !rest.contains('-') => {
                &[86_400, 3600, 60, 1]
            }
            (None, 3) => &[3600, 60, 1],
            (None, 1 | 2) => &[60, 1],
            _ => return None,
        };
        Some(match numbers.iter().zip(units_s).map(|(count, unit)| count * unit).sum::<u64>() {
            0 => Self::Unlimited,
            seconds => Self::Seconds(seconds.next_multiple_of(60)),
        })
    }

    pub fn seconds(self) -> Option<u64> {
        if let Self::Seconds(seconds) = self { Some(seconds) } else { None }
    }
}

/// What an amount of a resource is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    Job,
    Node,
    Socket,
    Task,
}

/// An amount of a generic resource, such as two `gpu` of the type `a100` for each node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub name: String,
    pub kind: Option<String>,
    pub count: u64,
    pub per: Per,
    /// The option that asks for it.
    pub option: &'static str,
}

impl Wanted {
    /// Whether it is a GPU, or a share of one.
    pub fn is_gpu(&self) -> bool {
        ["gpu", "shard", "mps"].contains(&self.name.as_str())
    }
}

/// Host memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Zero asks for all of it.
    PerNode(u64),
    PerCpu(u64),
    PerGpu(u64),
}

/// What is none is left to Slurm.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub name: Option<String>,
    pub account: Option<String>,
    pub wckey: Option<String>,
    pub cluster: Option<String>,
    /// Slurm chooses one of each of these two.
    pub partitions: Vec<String>,
    pub qos: Vec<String>,
    pub time_limit: Option<TimeLimit>,
    /// One, unless it is an array.
    pub array_tasks: u64,
    /// The least and the most.
    pub nodes: Option<(u64, u64)>,
    pub node_list: Vec<String>,
    pub excluded_nodes: Vec<String>,
    pub constraint: Option<String>,
    pub is_exclusive: bool,
    /// It asks for as many nodes as it can get.
    pub is_spread: bool,
    pub tasks: Option<u64>,
    pub tasks_per_node: Option<u64>,
    pub tasks_per_gpu: Option<u64>,
    pub sockets_per_node: Option<u64>,
    pub cpus_per_task: Option<u64>,
    pub cpus_per_gpu: Option<u64>,
    pub min_cpus_per_node: Option<u64>,
    pub has_layout: bool,
    /// It may use only some threads of each core, and is then given the others too.
    pub skips_threads: bool,
    pub memory: Option<Memory>,
    pub gres: Vec<Wanted>,
    pub licenses: Vec<(String, u64)>,
}

impl Request {
    /// The error names the option that is not understood.
    pub fn of(options: &Options) -> Result<Self, String> {
        let reader = Reader(options);
        let has = |name: &str| options.contains_key(name);
        let word = |name: &str| options.get(name).filter(|it| !it.is_empty()).cloned();
        let list =
            |name| Vec::from_iter(word(name).iter().flat_map(|it| it.split(',')).map(String::from));
        let nodes = |name| reader.read(name, |list| hostlist::expand(list).ok());
        for name in NOT_FOLLOWED {
            reader.read(name, |_| None::<()>)?;
        }
        let one_cluster = |it: &str| (!it.contains(',') && it != "all").then(|| it.to_owned());
        let (cpus_of_task, gres): (Vec<_>, _) =
            reader.gres()?.into_iter().partition(|it| it.name == "cpu");
        let memory = [
            reader.read("mem", size_bytes)?.map(Memory::PerNode),
            reader.read("mem-per-cpu", size_bytes)?.map(Memory::PerCpu),
            reader.read("mem-per-gpu", size_bytes)?.map(Memory::PerGpu),
        ];
        Ok(Self {
            name: word("job-name"),
            account: word("account").map(|name| name.to_lowercase()),
            wckey: word("wckey"),
            cluster: reader.read("clusters", one_cluster)?,
            partitions: list("partition"),
            qos: list("qos"),
            time_limit: reader.read("time", TimeLimit::parse)?,
            array_tasks: reader.read("array", array_tasks)?.unwrap_or(1),
            nodes: reader.read("nodes", node_range)?,
            node_list: nodes("nodelist")?.unwrap_or_default(),
            excluded_nodes: nodes("exclude")?.unwrap_or_default(),
            constraint: word("constraint"),
            // `user` and `mcs` only keep others' jobs off the node.
            is_spread: has("spread-job"),
            is_exclusive: has("core-spec")
                || options
                    .get("exclusive")
                    .is_some_and(|it| !["user", "mcs", "oversubscribe"].contains(&it.as_str())),
            tasks: reader.count("ntasks")?,
            tasks_per_node: reader.count("ntasks-per-node")?.or(reader.count("tasks-per-node")?),
            tasks_per_gpu: reader.count("ntasks-per-gpu")?.or(reader.count("ntasks-per-tres")?),
            sockets_per_node: reader.count("sockets-per-node")?,
            cpus_per_task: reader
                .count("cpus-per-task")?
                .or(cpus_of_task.first().map(|it| it.count)),
            cpus_per_gpu: reader.count("cpus-per-gpu")?,
            min_cpus_per_node: reader.count("mincpus")?,
            has_layout: LAYOUT.into_iter().any(has),
            skips_threads: ["hint", "threads-per-core", "ntasks-per-core"].into_iter().any(has),
            memory: memory.into_iter().flatten().next(),
            gres,
            licenses: reader.read("licenses", licenses)?.unwrap_or_default(),
        })
    }
}

struct Reader<'a>(&'a Options);

impl Reader<'_> {
    /// None if the option is not set.
    fn read<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        let problem = |value| format!("--{name}={} is not understood", text::fit(value, 60));
        self.0.get(name).map(|value| parse(value).ok_or_else(|| problem(value))).transpose()
    }

    fn count(&self, name: &str) -> Result<Option<u64>, String> {
        self.read(name, positive)
    }

    /// The generic resources. Where two options ask for one, the first of these decides its amount.
    fn gres(&self) -> Result<Vec<Wanted>, String> {
        let mut all: Vec<Wanted> = Vec::new();
        for (option, per) in [
            ("gpus", Per::Job),
            ("gpus-per-node", Per::Node),
            ("gres", Per::Node),
            ("gpus-per-socket", Per::Socket),
            ("gpus-per-task", Per::Task),
            ("tres-per-task", Per::Task),
        ] {
            let items = |list: &str| {
                let items = list.split(',').filter(|item| !item.eq_ignore_ascii_case("none"));
                items.map(|item| wanted(item, option, per)).collect::<Option<Vec<_>>>()
            };
            let mut own = self.read(option, items)?.unwrap_or_default();
            // Later releases repeat --gpus-per-task in --tres-per-task.
            own.retain(|new| {
                new.count > 0 && !all.iter().any(|it| it.name == new.name && it.per == per)
            });
            all.append(&mut own);
        }
        Ok(all)
    }
}

/// Reads `a100:2` after `--gpus`, `gres/gpu:a100:2` after `--gres`, or `gres/gpu=2` after `--tres-per-task`.
fn wanted(item: &str, option: &'static str, per: Per) -> Option<Wanted> {
    let item = item.strip_prefix("gres/").or(item.strip_prefix("gres:")).unwrap_or(item);
    let mut parts = Vec::from_iter(item.split([':', '=']));
    if option.starts_with("gpus") {
        parts.insert(0, "gpu");
    }
    let count = parts.last().and_then(|last| amount(last));
    parts.truncate(parts.len() - usize::from(count.is_some()));
    let is_name = |it: &&str| {
        !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || "_-./+".contains(c))
    };
    let (name, kind) = match parts[..] {
        _ if !parts.iter().all(is_name) => return None,
        // What follows --gpus without a count is a mistake, and no type.
        [_, _] if count.is_none() && option.starts_with("gpus") => return None,
        [name] => (name, None),
        [name, kind] => (name, Some(kind.into())),
        _ => return None,
    };
    let wanted = Wanted { name: name.into(), kind, count: count.unwrap_or(1), per, option };
    Some(wanted).filter(|it| it.count <= MAX_COUNT || !it.is_gpu() && it.name != "cpu")
}

/// Reads a count that may end in K, M, G, T or P, each 1024 times the one before.
pub(super) fn amount(text: &str) -> Option<u64> {
    let text = text.to_ascii_uppercase();
    let digits = text.trim_end_matches(['K', 'M', 'G', 'T', 'P']);
    let power = ["", "K", "M", "G", "T", "P"].iter().position(|it| *it == &text[digits.len()..])?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

fn positive(text: &str) -> Option<u64> {
    amount(text).filter(|count| (1..=MAX_COUNT).contains(count))
}

/// Reads `16G`, `16gb` or `500`, which is in MiB. sbatch prints zero as `0?`.
fn size_bytes(text: &str) -> Option<u64> {
    let text = if text == "0?" { "0".into() } else { text.to_ascii_uppercase() };
    tres::memory_bytes(text.strip_suffix('B').unwrap_or(&text)).filter(|_| !text.contains('.'))
}

/// Reads `2`, `2-4`, `1,2,4` or `2-8:2`.
fn node_range(text: &str) -> Option<(u64, u64)> {
    let ends =
        text.split(',').flat_map(|item| item.split(':').take(1)).flat_map(|it| it.split('-'));
    let counts = ends.map(positive).collect::<Option<Vec<_>>>()?;
    Some((*counts.iter().min()?, *counts.iter().max()?))
}

/// Counts the tasks of `1,3,10-20:2%4`. An index that is listed twice is one task.
fn array_tasks(text: &str) -> Option<u64> {
    let mut indices = Vec::new();
    for item in text.split('%').next()?.trim_matches(['[', ']']).split(',') {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let [first, last, step] = [first, last, step]
            .map(|it| it.parse::<u32>().ok().filter(|&it| u64::from(it) <= MAX_COUNT));
        let (first, last) = first.zip(last).filter(|(first, last)| first <= last)?;
        indices.extend((first..=last).step_by(step.filter(|&it| it > 0)? as usize));
        if indices.len() as u64 > 2 * MAX_COUNT {
            return None;
        }
    }
    indices.sort_unstable();
    indices.dedup();
    Some(indices.len() as u64)
}

/// Reads `matlab:2,ansys`. Of licenses that are alternatives, all count.
fn licenses(text: &str) -> Option<Vec<(String, u64)>> {
    let license = |item: &str| {
        let (name, count) = item.split_once([':', '*', '=']).unwrap_or((item, "1"));
        Some((name.into(), amount(count)?))
    };
    text.split([',', ';', '|']).map(license).collect()
}
