//! The site's thresholds and exemptions: the `[findings]` table.

use std::collections::BTreeMap;

use gpuacct_record::JobFacts;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::id::Id;
use gpuacct_units::duration::HumanDuration;
use gpuacct_units::known::{Kind, Mention};
use gpuacct_units::name::Name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub min_runtime: HumanDuration,
    pub min_coverage_percent: Percent,
    pub long_stretch_percent: Percent,
    /// A stretch this long counts, however long the job.
    pub long_stretch: HumanDuration,
    pub near_zero_percent: Percent,
    pub loaded_mib: u32,
    pub low_utilization_percent: Percent,
    pub severe_utilization_percent: Percent,
    pub input_bound_percent: Percent,
    pub saturated_cpu_percent: Percent,
    pub low_sm_percent: Percent,
    /// No rule uses this, since having no tensor activity is no fault. Configs may still set it.
    pub low_tensor_percent: Percent,
    pub low_bandwidth_percent: Percent,
    pub saturated_bandwidth_percent: Percent,
    pub heavy_pcie_gb_per_second: u32,
    pub heavy_nvlink_gb_per_second: u32,
    pub straggler_gap_percent: Percent,
    pub memory_watch_percent: Percent,
    pub memory_risk_percent: Percent,
    pub memory_full_percent: Percent,
    pub low_host_percent: Percent,
    pub oversized_percent: Percent,
    pub thermal_percent: Percent,
    pub power_capped_percent: Percent,
    pub time_limit_percent: Percent,
    pub disabled: Vec<Id>,
    pub exempt: Exempt,
    /// Left out when rules are stored, since no verdict depends on it.
    #[serde(skip_serializing)]
    pub url: BTreeMap<Id, String>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            min_runtime: HumanDuration::minutes(5),
            min_coverage_percent: Percent(90.0),
            long_stretch_percent: Percent(25.0),
            long_stretch: HumanDuration::minutes(60),
            near_zero_percent: Percent(2.0),
            loaded_mib: 1024,
            low_utilization_percent: Percent(25.0),
            severe_utilization_percent: Percent(10.0),
            input_bound_percent: Percent(60.0),
            saturated_cpu_percent: Percent(90.0),
            low_sm_percent: Percent(40.0),
            low_tensor_percent: Percent(5.0),
            low_bandwidth_percent: Percent(30.0),
            saturated_bandwidth_percent: Percent(60.0),
            heavy_pcie_gb_per_second: 5,
            heavy_nvlink_gb_per_second: 20,
            straggler_gap_percent: Percent(20.0),
            memory_watch_percent: Percent(80.0),
            memory_risk_percent: Percent(90.0),
            memory_full_percent: Percent(95.0),
            low_host_percent: Percent(20.0),
            oversized_percent: Percent(30.0),
            thermal_percent: Percent(5.0),
            power_capped_percent: Percent(20.0),
            time_limit_percent: Percent(20.0),
            disabled: Vec::new(),
            exempt: Exempt::default(),
            url: BTreeMap::new(),
        }
    }
}

/// The jobs that are left alone. Case does not count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Exempt {
    /// Names or uids.
    #[serde(deserialize_with = "names")]
    pub users: Vec<String>,
    #[serde(deserialize_with = "names")]
    pub accounts: Vec<String>,
    #[serde(deserialize_with = "names")]
    pub partitions: Vec<String>,
    #[serde(deserialize_with = "names")]
    pub qos: Vec<String>,
}

/// A list, each item of which may be several names with commas, as in Slurm's own files.
fn names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let items = Vec::<String>::deserialize(input)?;
    let names = items.iter().flat_map(|item| item.split(',')).map(str::trim);
    Ok(names.filter(|name| !name.is_empty()).map(String::from).collect())
}

fn lists(names: &[String], name: Option<&str>) -> bool {
    name.is_some_and(|name| names.iter().any(|it| Name::same(it, name)))
}

impl Exempt {
    pub fn covers(&self, job: &JobFacts) -> bool {
        self.has_user(job.user.as_deref().unwrap_or(""), job.uid)
            || lists(&self.accounts, job.account.as_deref())
            || lists(&self.partitions, job.partition.as_deref())
            || lists(&self.qos, job.qos.as_deref())
    }

    /// Each of its names, as written in `table`.
    pub fn mentions<'a>(&'a self, table: &'a str) -> impl Iterator<Item = Mention<'a>> {
        let lists = [
            (Kind::User, &self.users),
            (Kind::Account, &self.accounts),
            (Kind::Partition, &self.partitions),
            (Kind::Qos, &self.qos),
        ];
        let of_list = move |(kind, names): (Kind, &'a Vec<String>)| {
            names.iter().map(move |name| Mention::new(kind, name, table))
        };
        lists.into_iter().flat_map(of_list)
    }

    pub fn has_user(&self, name: &str, uid: Option<u32>) -> bool {
        lists(&self.users, Some(name))
            || uid.is_some_and(|uid| self.users.iter().any(|it| it.parse() == Ok(uid)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Percent(pub f64);

impl<'de> Deserialize<'de> for Percent {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match f64::deserialize(input) {
            Ok(percent @ 0.0..=100.0) => Ok(Self(percent)),
            _ => Err(D::Error::custom("write a percentage as a number from 0 to 100, such as 25")),
        }
    }
}
