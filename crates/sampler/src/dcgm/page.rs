//! From the exporter's text to the figures of each card and MIG instance.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use nom_openmetrics::Sample;

use crate::measure::{Gpm, Traffic};

const MAX_DEVICES: usize = 1024;
/// On MIG instances, a ratio can be a little over 1. Anything above this is no measurement.
const MAX_RATIO: f64 = 1.1;

/// One of DCGM's profiling fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    Busy,
    Sm,
    Occupancy,
    Tensor,
    Dram,
    PcieTx,
    PcieRx,
    NvlinkTx,
    NvlinkRx,
}

/// Each counter's name, and its name since DCGM 4.6 if that differs. In the order of [`Counter`].
const NAMES: [(Counter, &str, Option<&str>); 9] = [
    (Counter::Busy, "GR_ENGINE_ACTIVE", Some("GR_ENGINE_UTIL_RATIO")),
    (Counter::Sm, "SM_ACTIVE", Some("SM_UTIL_RATIO")),
    (Counter::Occupancy, "SM_OCCUPANCY", Some("SM_OCCUPANCY_RATIO")),
    (Counter::Tensor, "PIPE_TENSOR_ACTIVE", Some("TENSOR_UTIL_RATIO")),
    (Counter::Dram, "DRAM_ACTIVE", Some("DRAM_UTIL_RATIO")),
    (Counter::PcieTx, "PCIE_TX_BYTES", None),
    (Counter::PcieRx, "PCIE_RX_BYTES", None),
    (Counter::NvlinkTx, "NVLINK_TX_BYTES", None),
    (Counter::NvlinkRx, "NVLINK_RX_BYTES", None),
];
const PREFIX: &str = "DCGM_FI_PROF_";

impl Counter {
    /// The older name, which newer releases of DCGM also accept.
    pub fn name(self) -> String {
        format!("{PREFIX}{}", NAMES[self as usize].1)
    }

    fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix(PREFIX)?;
        NAMES.iter().find(|(_, old, new)| *old == name || *new == Some(name)).map(|row| row.0)
    }
}

/// A card, or one of its MIG instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceKey {
    pub card_uuid: String,
    pub gpu_instance_id: Option<u32>,
}

impl DeviceKey {
    /// The label `gpu` is an index, and so no identity.
    fn of(sample: &Sample) -> Option<Self> {
        let label = |name: &str| {
            let found = sample.labels().iter().find(|it| it.name.eq_ignore_ascii_case(name));
            found.map(|it| &it.value)
        };
        let gpu_instance_id = label("GPU_I_ID").map(|id| id.parse()).transpose().ok()?;
        Some(Self { card_uuid: label("UUID")?.clone(), gpu_instance_id })
    }
}

/// A device's value for each [`Counter`].
#[derive(Clone, Copy, Debug, Default)]
struct Values([Option<f64>; NAMES.len()]);

impl Values {
    fn figures(&self) -> Gpm {
        let value = |counter: Counter| self.0[counter as usize];
        let percent = |counter| {
            let ratio = value(counter).filter(|ratio| (0.0..=MAX_RATIO).contains(ratio))?;
            Some(100.0 * ratio.min(1.0))
        };
        let traffic =
            |tx, rx| Some(Traffic { tx_bytes_per_s: value(tx)?, rx_bytes_per_s: value(rx)? });
        Gpm {
            busy_percent: percent(Counter::Busy),
            sm_active_percent: percent(Counter::Sm),
            sm_occupied_percent: percent(Counter::Occupancy),
            tensor_active_percent: percent(Counter::Tensor),
            dram_active_percent: percent(Counter::Dram),
            pcie: traffic(Counter::PcieTx, Counter::PcieRx),
            nvlink: traffic(Counter::NvlinkTx, Counter::NvlinkRx),
        }
    }
}

/// One answer of the exporter.
#[derive(Debug, Default)]
pub struct Page {
    devices: BTreeMap<DeviceKey, Values>,
    /// Lines of the counters that we want, which are not in Prometheus's format.
    pub unreadable_lines: usize,
}

impl Page {
    /// Each line is parsed by itself. The exporter does not escape its labels, and one broken line
    /// must not cost the others.
    pub fn parse(text: &str) -> Result<Self> {
        let mut page = Self::default();
        // A value that is no number, such as `+Inf`, is unknown.
        let is_wanted = |line: &&str| {
            line.starts_with(PREFIX) && line.trim_end().ends_with(|c: char| c.is_ascii_digit())
        };
        for line in text.split_inclusive('\n').filter(is_wanted) {
            let Ok((_, family)) = nom_openmetrics::parser::family(line) else {
                page.unreadable_lines += 1;
                continue;
            };
            page.unreadable_lines += usize::from(family.samples.is_empty());
            for sample in &family.samples {
                let found = Counter::named(sample.name()).zip(DeviceKey::of(sample));
                let Some((counter, device)) = found else { continue };
                // With its job mapping on, the exporter repeats a line for each job on the card.
                page.devices.entry(device).or_default().0[counter as usize] = Some(sample.number());
            }
            ensure!(page.devices.len() <= MAX_DEVICES, "it lists more than {MAX_DEVICES} GPUs");
        }
        Ok(page)
    }

    pub fn devices(&self) -> impl Iterator<Item = (&DeviceKey, Gpm)> {
        self.devices.iter().map(|(device, values)| (device, values.figures()))
    }

    pub fn has(&self, card_uuid: &str, gpu_instance_id: Option<u32>, counter: Counter) -> bool {
        let values = self.devices.get(&DeviceKey { card_uuid: card_uuid.into(), gpu_instance_id });
        values.is_some_and(|values| values.0[counter as usize].is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn devices(text: &str) -> Vec<(String, Option<u32>, Gpm)> {
        let page = Page::parse(text).unwrap();
        page.devices().map(|(key, gpm)| (key.card_uuid.clone(), key.gpu_instance_id, gpm)).collect()
    }

    #[test]
    fn both_generations_of_names_are_matched_by_uuid_and_instance() {
        let found = devices(
            r#"# HELP DCGM_FI_PROF_SM_ACTIVE Some words, and a "quote".
# TYPE DCGM_FI_PROF_SM_ACTIVE gauge
DCGM_FI_PROF_SM_ACTIVE{gpu="1",UUID="GPU-a",modelName="A100, {80GB}",hpc_job="7"} 0.250000
DCGM_FI_PROF_SM_ACTIVE{gpu="1",UUID="GPU-a",modelName="A100, {80GB}",hpc_job="8"} 0.250000
DCGM_FI_PROF_PCIE_TX_BYTES{gpu="1",UUID="GPU-a"} 1000
DCGM_FI_PROF_PCIE_RX_BYTES{gpu="1",UUID="GPU-a"} 2000
DCGM_FI_PROF_SM_UTIL_RATIO{gpu="0",uuid="GPU-b",GPU_I_PROFILE="1g.10gb",GPU_I_ID="9"} 1.020000
DCGM_FI_DEV_GPU_UTIL{gpu="2",UUID="GPU-c"} 99
"#,
        );
        let sm = |percent| Gpm { sm_active_percent: Some(percent), ..Gpm::default() };
        let pcie = Some(Traffic { tx_bytes_per_s: 1000.0, rx_bytes_per_s: 2000.0 });
        let expected = [
            ("GPU-a".into(), None, Gpm { pcie, ..sm(25.0) }),
            ("GPU-b".into(), Some(9), sm(100.0)),
        ];
        assert_eq!(found, expected);
        assert!(NAMES.iter().enumerate().all(|(position, row)| row.0 as usize == position));
    }

    #[test]
    fn a_broken_line_or_an_absurd_value_costs_only_itself() {
        let found = devices(
            r#"DCGM_FI_PROF_SM_ACTIVE{UUID="GPU-a",pod="a"b"} 0.5
DCGM_FI_PROF_SM_ACTIVE{UUID="GPU-a",GPU_I_ID="x"} 0.5
DCGM_FI_PROF_SM_ACTIVE{gpu="0"} 0.5
DCGM_FI_PROF_SM_ACTIVE{UUID="GPU-a"} NaN
DCGM_FI_PROF_SM_OCCUPANCY{UUID="GPU-a"} 140737488355328.000000
DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{UUID="GPU-a"} -0.5
DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-a"} 0.5
DCGM_FI_PROF_DRAM_ACTIVE{UUID="GPU-a"} 0"#,
        );
        let busy = Gpm { busy_percent: Some(50.0), ..Gpm::default() };
        assert_eq!(found, [("GPU-a".into(), None, busy)]);
    }

    #[test]
    fn a_page_with_endless_devices_is_refused() {
        let line = |number| format!("DCGM_FI_PROF_SM_ACTIVE{{UUID=\"{number}\"}} 0\n");
        assert!(Page::parse(&(0..2000).map(line).collect::<String>()).is_err());
    }
}
