//! The site's limits on idleness: the `[reclaim]` table, and users' excuses.

use gpuacct_units::duration::HumanDuration;
use serde::Deserialize;

use crate::findings::Exempt;

const EXCUSE_KEY: &str = "gpuacct:idle=";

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

/// One `[[reclaim.limit]]`. What it leaves out is as in a wider one, or under `[reclaim]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Override {
    partition: Option<String>,
    qos: Option<String>,
    warn_after: Option<HumanDuration>,
    cancel_after: Option<Never>,
    max_excuse: Option<HumanDuration>,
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

impl PolicyTable {
    /// One key, from the narrowest limit that has it: one for both names, else for the QOS, else for the partition.
    fn narrowest<T>(
        &self,
        partition: &str,
        qos: &str,
        key: fn(&Override) -> Option<T>,
    ) -> Option<T> {
        let allows = |wanted: &Option<String>, name: &str| {
            wanted.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(name))
        };
        let applies = |it: &&Override| {
            allows(&it.partition, partition) && allows(&it.qos, qos) && key(it).is_some()
        };
        key(self
            .overrides
            .iter()
            .filter(applies)
            .max_by_key(|it| (it.qos.is_some(), it.partition.is_some()))?)
    }

    fn warn_ms(&self, partition: &str, qos: &str) -> u64 {
        self.narrowest(partition, qos, |it| it.warn_after).unwrap_or(self.warn_after).ms
    }

    fn cancel_ms(&self, partition: &str, qos: &str) -> Option<u64> {
        Some(
            self.narrowest(partition, qos, |it| it.cancel_after).unwrap_or(self.cancel_after).0?.ms,
        )
    }
}

/// A table in which every job is warned before it is cancelled.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "PolicyTable")]
pub struct Policy(PolicyTable);

impl TryFrom<PolicyTable> for Policy {
    type Error = &'static str;

    fn try_from(table: PolicyTable) -> Result<Self, Self::Error> {
        let names = |of: fn(&Override) -> &Option<String>| {
            Vec::from_iter(table.overrides.iter().filter_map(|it| of(it).as_deref()).chain([""]))
        };
        let (partitions, all_qos) = (names(|it| &it.partition), names(|it| &it.qos));
        let is_sound = |partition, qos| {
            let warn_ms = table.warn_ms(partition, qos);
            warn_ms > 0 && table.cancel_ms(partition, qos).is_none_or(|ms| ms > warn_ms)
        };
        if partitions.iter().chain(&all_qos).any(|name| name.contains([',', ' '])) {
            Err(
                "a limit names one partition and one QOS at most; write a `[[reclaim.limit]]` for each",
            )
        } else if partitions
            .iter()
            .all(|partition| all_qos.iter().all(|qos| is_sound(partition, qos)))
        {
            Ok(Self(table))
        } else {
            Err(
                "`warn_after` must be over zero, and `cancel_after` longer than it for every partition and QOS together, since both count from when the job became idle",
            )
        }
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
        &self.0
    }

    pub fn limits(&self, partition: &str, qos: &str) -> Limits {
        let Self(table) = self;
        let warn_ms = table.warn_ms(partition, qos);
        let max_excuse = table.narrowest(partition, qos, |it| it.max_excuse);
        Limits {
            warn_ms,
            grace_ms: table.cancel_ms(partition, qos).map(|ms| ms - warn_ms),
            max_excuse_ms: max_excuse.unwrap_or(table.max_excuse).ms,
        }
    }

    /// The shortest idleness for which any job is warned.
    pub fn shortest_warn_ms(&self) -> u64 {
        self.0
            .overrides
            .iter()
            .filter_map(|it| it.warn_after)
            .fold(self.0.warn_after.ms, |a, b| a.min(b.ms))
    }
}

impl Limits {
    /// The idleness that a job's comment excuses, within the site's cap.
    ///
    /// A time that cannot be read gets the cap, since its writer plainly meant to ask for something.
    pub fn excuse_ms(&self, comment: &str) -> u64 {
        let comment = comment.to_ascii_lowercase();
        let asked_ms = |rest: &str| {
            let word =
                rest.split(|c: char| !c.is_ascii_alphanumeric() && !":-.".contains(c)).next();
            let word = word.unwrap_or("").trim_end_matches([':', '-', '.']);
            word.parse::<HumanDuration>().map_or(u64::MAX, |asked| asked.ms)
        };
        comment.split(EXCUSE_KEY).skip(1).map(asked_ms).max().unwrap_or(0).min(self.max_excuse_ms)
    }

    pub fn max_excuse_ms(&self) -> u64 {
        self.max_excuse_ms
    }
}
