//! The site's limits on idleness: the `[reclaim]` table.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpuacct_units::duration::HumanDuration;
use gpuacct_units::name::{Name, Selector};
use serde::Deserialize;

use super::excuse;
use crate::findings::Exempt;

/// A duration, or the word `never`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Never(pub Option<HumanDuration>);

impl TryFrom<String> for Never {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(Self((text != "never").then(|| text.parse()).transpose()?))
    }
}

/// What stands for every partition, or every QOS.
const ANY: &str = "";

/// The names of a selector in lower case, or [`ANY`] if there is no selector.
fn selected(selector: &Option<Selector>) -> Vec<String> {
    let names = Selector::choices(selector).into_iter();
    names.map(|name| name.map_or(ANY.into(), Into::into)).collect()
}

/// One `[[reclaim.limit]]`. What it leaves out is as in a wider one, or under `[reclaim]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Override {
    partition: Option<Selector>,
    qos: Option<Selector>,
    warn_after: Option<HumanDuration>,
    cancel_after: Option<Never>,
    max_excuse: Option<HumanDuration>,
}

/// What the limits for one partition and QOS set.
#[derive(Clone, Copy, Debug, Default)]
struct Keys {
    warn_after: Option<HumanDuration>,
    cancel_after: Option<Never>,
    max_excuse: Option<HumanDuration>,
}

impl Keys {
    fn or(self, wider: Self) -> Self {
        Self {
            warn_after: self.warn_after.or(wider.warn_after),
            cancel_after: self.cancel_after.or(wider.cancel_after),
            max_excuse: self.max_excuse.or(wider.max_excuse),
        }
    }
}

/// `[reclaim]`, as it is written.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyTable {
    pub warn_after: HumanDuration,
    pub cancel_after: Never,
    max_excuse: HumanDuration,
    /// The most jobs that one pass cancels.
    pub max_cancels: usize,
    pub exempt: Exempt,
    #[serde(rename = "limit")]
    overrides: Vec<Override>,
}

impl Default for PolicyTable {
    fn default() -> Self {
        Self {
            warn_after: HumanDuration::minutes(60),
            cancel_after: Never(None),
            max_excuse: HumanDuration::minutes(240),
            max_cancels: 5,
            exempt: Exempt::default(),
            overrides: Vec::new(),
        }
    }
}

/// A table in which every job is warned before it is cancelled.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "PolicyTable")]
pub struct Policy {
    table: PolicyTable,
    /// By QOS, and then by partition.
    keys: BTreeMap<String, BTreeMap<String, Keys>>,
}

impl TryFrom<PolicyTable> for Policy {
    type Error = String;

    fn try_from(table: PolicyTable) -> Result<Self, String> {
        let mut keys = BTreeMap::<String, BTreeMap<String, Keys>>::new();
        for limit in &table.overrides {
            let Override { warn_after, cancel_after, max_excuse, .. } = *limit;
            let partitions = selected(&limit.partition);
            for qos in selected(&limit.qos) {
                let of_qos = keys.entry(qos).or_default();
                for partition in &partitions {
                    let earlier = of_qos.entry(partition.clone()).or_default();
                    *earlier = Keys { warn_after, cancel_after, max_excuse }.or(*earlier);
                }
            }
        }
        let policy = Self { table, keys };
        let Some((partition, qos)) = policy.unsound_pair() else { return Ok(policy) };
        let named =
            |kind, name| if name == ANY { String::new() } else { format!(" in {kind} `{name}`") };
        Err(format!(
            "for a job{}{}, `warn_after` must be over zero, and `cancel_after` longer than it, since both count from when the job became idle",
            named("partition", partition),
            named("QOS", qos)
        ))
    }
}

/// What holds for one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub warn_ms: u64,
    /// The time that the owner gets after a warning. None if the job is never cancelled.
    pub grace_ms: Option<u64>,
    max_excuse_ms: u64,
}

impl Policy {
    pub fn table(&self) -> &PolicyTable {
        &self.table
    }

    /// Each key comes from the narrowest limit that has it: one for both names, else for the QOS,
    /// else for the partition.
    pub fn limits(&self, partition: &str, qos: &str) -> Limits {
        let (partition, qos) = (Name::new(partition), Name::new(qos));
        let set_for = |qos: &str, partition: &str| {
            self.keys.get(qos).and_then(|of_qos| of_qos.get(partition)).copied().unwrap_or_default()
        };
        let keys = [&*qos, ANY]
            .map(|qos| set_for(qos, &partition).or(set_for(qos, ANY)))
            .into_iter()
            .fold(Keys::default(), Keys::or);
        let warn_ms = keys.warn_after.unwrap_or(self.table.warn_after).ms;
        let Never(cancel_after) = keys.cancel_after.unwrap_or(self.table.cancel_after);
        Limits {
            warn_ms,
            grace_ms: cancel_after.map(|it| it.ms.saturating_sub(warn_ms)),
            max_excuse_ms: keys.max_excuse.unwrap_or(self.table.max_excuse).ms,
        }
    }

    /// A partition and QOS whose jobs would be warned at once, or get no time after the warning.
    ///
    /// It need not try every pair. Apart from the partitions with which a QOS has a limit of its
    /// own, that QOS is worst off in the one that warns last, or in the one that cancels first.
    fn unsound_pair(&self) -> Option<(&str, &str)> {
        let mut warning_last = Vec::from_iter(self.partitions().into_iter().chain([ANY]));
        let mut cancelling_first = warning_last.clone();
        warning_last.sort_by_cached_key(|partition| Reverse(self.limits(partition, ANY).warn_ms));
        cancelling_first.sort_by_cached_key(|partition| self.cancel_ms(partition));

        let mut pairs =
            Vec::from_iter(warning_last.iter().rev().map(|&partition| (partition, ANY)));
        for (qos, own) in &self.keys {
            let is_plain = |partition: &&str| *partition == ANY || !own.contains_key(*partition);
            let worst = [&warning_last, &cancelling_first]
                .map(|partitions| partitions.iter().copied().find(is_plain));
            let partitions = own.keys().map(String::as_str).chain(worst.into_iter().flatten());
            pairs.extend(partitions.map(|partition| (partition, qos.as_str())));
        }
        pairs.into_iter().find(|(partition, qos)| {
            let limits = self.limits(partition, qos);
            limits.warn_ms == 0 || limits.grace_ms == Some(0)
        })
    }

    /// A partition's `cancel_after`, in which `never` is the longest.
    fn cancel_ms(&self, partition: &str) -> u64 {
        let limits = self.limits(partition, ANY);
        limits.grace_ms.map_or(u64::MAX, |ms| ms.saturating_add(limits.warn_ms))
    }

    /// The partitions that the limits name.
    pub fn partitions(&self) -> BTreeSet<&str> {
        let names = self.keys.values().flat_map(BTreeMap::keys).map(String::as_str);
        names.filter(|name| *name != ANY).collect()
    }

    /// The QOS that the limits name.
    pub fn qos(&self) -> impl Iterator<Item = &str> {
        self.keys.keys().map(String::as_str).filter(|name| *name != ANY)
    }

    /// Whether any job has a `cancel_after`.
    pub fn cancels(&self) -> bool {
        let of_limits = self.table.overrides.iter().filter_map(|it| it.cancel_after);
        of_limits.chain([self.table.cancel_after]).any(|Never(time)| time.is_some())
    }

    /// The shortest idleness for which any job is warned.
    pub fn shortest_warn_ms(&self) -> u64 {
        let of_limits = self.table.overrides.iter().filter_map(|it| it.warn_after);
        of_limits.fold(self.table.warn_after.ms, |a, b| a.min(b.ms))
    }
}

impl Limits {
    /// The idleness that a job's comment excuses, within the site's cap.
    pub fn excuse_ms(&self, comment: &str) -> u64 {
        excuse::asked_ms(comment).min(self.max_excuse_ms)
    }

    pub fn max_excuse_ms(&self) -> u64 {
        self.max_excuse_ms
    }
}
