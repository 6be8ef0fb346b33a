//! The site's thresholds and exemptions: the `[findings]` table.

use std::collections::BTreeMap;

use gpuacct_record::JobFacts;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::id::Id;
use gpuacct_units::duration::HumanDuration;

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Exempt {
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    pub partitions: Vec<String>,
    pub qos: Vec<String>,
}

impl Exempt {
    pub fn covers(&self, job: &JobFacts) -> bool {
        [
            (&self.users, &job.user),
            (&self.accounts, &job.account),
            (&self.partitions, &job.partition),
            (&self.qos, &job.qos),
        ]
        .into_iter()
        .any(|(names, name)| {
            name.as_ref().is_some_and(|name| names.iter().any(|it| it.eq_ignore_ascii_case(name)))
        })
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
