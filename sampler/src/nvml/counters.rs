//! A card's running totals: throttled time, errors and NVLink traffic.

use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, PerformancePolicy};
use nvml_wrapper::{Device, FieldIdScheme};
use nvml_wrapper_sys::bindings::field_id::*;

use super::raw::{self, Field};
use crate::measure::Counters;

/// More than any card has.
const MAX_LINKS: u32 = 36;

/// Fields whose sum is one counter.
#[derive(Default)]
struct Sum {
    fields: Vec<Field>,
    /// What to multiply them by.
    unit: u64,
}

/// The NVLink fields that this card answers. They differ by generation, and most are kept for each
/// link: some drivers answer 0 when asked for all links at once.
#[derive(Default)]
pub struct Links {
    sent: Sum,
    received: Sum,
    errors: Sum,
}

impl Links {
    /// None if the card could not be asked just now.
    pub fn find(device: &Device) -> Option<Self> {
        let count = raw::fields(device, &[Field::of_card(NVML_FI_DEV_NVLINK_LINK_COUNT)])?[0];
        let links =
            0..count.and_then(|count| count.try_into().ok()).unwrap_or(MAX_LINKS).min(MAX_LINKS);
        let per_link = |ids: &[u32], unit| Sum {
            fields: ids
                .iter()
                .flat_map(|&id| links.clone().map(move |scope| Field { id, scope }))
                .collect(),
            unit,
        };
        let first_answered = |choices: Vec<Sum>| {
            for Sum { fields, unit } in choices {
                let values = raw::fields(device, &fields)?;
                let fields: Vec<_> = fields
                    .into_iter()
                    .zip(values)
                    .filter_map(|(field, value)| value.and(Some(field)))
                    .collect();
                if !fields.is_empty() {
                    return Some(Sum { fields, unit });
                }
            }
            Some(Sum::default())
        };
        let traffic = |kib_id, bytes_id| {
            first_answered(vec![per_link(&[kib_id], 1024), per_link(&[bytes_id], 1)])
        };
        let before_hopper = [
            NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
            NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
            NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
            NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
        ];
        let hopper = [
            NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
            NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
            NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
        ];
        let blackwell = [
            NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
            NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
            NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
        ];
        Some(Self {
            sent: traffic(
                NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
                NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES,
            )?,
            received: traffic(
                NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
                NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES,
            )?,
            errors: first_answered(vec![
                Sum { fields: before_hopper.map(Field::of_card).into(), unit: 1 },
                per_link(&hopper, 1),
                per_link(&blackwell, 1),
            ])?,
        })
    }
}

impl Sum {
    /// None unless every field answers, since a part would look like a counter that was reset.
    fn read(&self, device: &Device) -> Option<u64> {
        self.fields.first()?;
        let add = |sum: u64, value: Option<i64>| sum.checked_add(value?.try_into().ok()?);
        raw::fields(device, &self.fields)?.into_iter().try_fold(0, add)?.checked_mul(self.unit)
    }
}

/// Without energy. Also the memory's temperature, which comes in the same call.
pub fn read(
    device: &Device,
    links: Option<&Links>,
    has_progressed: &dyn Fn(),
) -> (Counters, Option<u64>) {
    // Driver 580.82 moved the three slowdown counters from 251 to 269.
    let moved = if device.nvml().field_id_scheme() == FieldIdScheme::V12 { 0 } else { 18 };
    let ids = [
        NVML_FI_DEV_PERF_POLICY_POWER,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN + moved,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN + moved,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN + moved,
        NVML_FI_DEV_MEMORY_TEMP,
    ];
    let values = raw::fields(device, &ids.map(Field::of_card)).unwrap_or_default();
    let [power_cap_ns, sw_thermal_ns, hw_thermal_ns, power_brake_ns, memory_c] =
        std::array::from_fn(|at| (*values.get(at)?)?.try_into().ok());
    let sum = |of: fn(&Links) -> &Sum| {
        has_progressed();
        of(links?).read(device)
    };
    let ecc = |kind| device.total_ecc_errors(kind, EccCounter::Volatile).ok();
    let violation = || device.violation_status(PerformancePolicy::Power).ok();
    let counters = Counters {
        energy_mj: None,
        nvlink_tx_bytes: sum(|links| &links.sent),
        nvlink_rx_bytes: sum(|links| &links.received),
        nvlink_errors: sum(|links| &links.errors),
        power_cap_ns: power_cap_ns.or_else(|| Some(violation()?.violation_time)),
        sw_thermal_ns,
        hw_thermal_ns,
        power_brake_ns,
        ecc_corrected: ecc(MemoryError::Corrected),
        ecc_uncorrected: ecc(MemoryError::Uncorrected),
        pcie_replays: device.pcie_replay_counter().ok().map(u64::from),
    };
    (counters, memory_c)
}
