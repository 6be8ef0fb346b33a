//! NVLink's counters. They are kept for each link, so reading them all takes up to 90 fields.
//!
//! Traffic is therefore read only where GPM does not give it, and errors only now and then. Both
//! are running totals, so nothing is lost by that.

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::field_id::*;

use super::raw::{self, Field};
use crate::gpus::Depth;
use crate::measure::Counters;

/// More than any card has.
const MAX_LINKS: u32 = 36;
const ERRORS_EVERY_MS: i64 = 300_000;

/// Fields whose sum is one counter.
#[derive(Default)]
struct Sum {
    fields: Vec<Field>,
    /// What to multiply them by.
    unit: u64,
}

impl Sum {
    /// None unless every field answers, since a part would look like a counter that was reset.
    fn add_up(&self, values: Vec<Option<i64>>) -> Option<u64> {
        self.fields.first()?;
        let add = |sum: u64, value: Option<i64>| sum.checked_add(value?.try_into().ok()?);
        values.into_iter().try_fold(0, add)?.checked_mul(self.unit)
    }
}

/// A counter, and once they are known, the fields in which this card has it. They differ by generation.
#[derive(Default)]
struct Counter(Option<Sum>);

impl Counter {
    /// The first time, it takes the first of `choices` of which the card answers any field.
    fn read(&mut self, device: &Device, choices: impl FnOnce() -> Option<Vec<Sum>>) -> Option<u64> {
        if let Some(sum) = &self.0 {
            return sum.add_up(raw::fields(device, &sum.fields)?);
        }
        for Sum { fields, unit } in choices()? {
            let values = raw::fields(device, &fields)?;
            let (fields, values): (Vec<_>, _) =
                fields.into_iter().zip(values).filter(|(_, value)| value.is_some()).unzip();
            if !fields.is_empty() {
                return self.0.insert(Sum { fields, unit }).add_up(values);
            }
        }
        self.0 = Some(Sum::default());
        None
    }
}

/// The fields `ids` of each link. Some drivers answer 0 when asked for all links at once.
fn per_link(links: u32, ids: &[u32], unit: u64) -> Sum {
    let of_links = |&id| (0..links).map(move |scope| Field { id, scope });
    Sum { fields: ids.iter().flat_map(of_links).collect(), unit }
}

/// None if the card could not be asked just now.
fn link_count(device: &Device) -> Option<u32> {
    let count = raw::fields(device, &[Field::of_card(NVML_FI_DEV_NVLINK_LINK_COUNT)])?[0];
    Some(count.and_then(|count| count.try_into().ok()).unwrap_or(MAX_LINKS).min(MAX_LINKS))
}

#[derive(Default)]
pub struct LinkReader {
    sent: Counter,
    received: Counter,
    errors: Counter,
    /// When the errors were last read. None if they have not been since the card was taken into use.
    errors_read_ms: Option<i64>,
    /// What [`Self::catch_up`] has read, for the next reading.
    late: Counters,
}

impl LinkReader {
    /// Adds to `counters` what is due. It returns what was read late for the reading before.
    pub fn read(
        &mut self,
        device: &Device,
        counters: &mut Counters,
        wants_traffic: bool,
        depth: Depth,
        now_ms: i64,
    ) -> Counters {
        if wants_traffic {
            self.read_traffic(device, counters);
        }
        let is_old = self.errors_read_ms.is_some_and(|ms| now_ms - ms >= ERRORS_EVERY_MS);
        if depth == Depth::Everything || depth == Depth::Full && is_old {
            self.read_errors(device, counters, now_ms);
        }
        let late = std::mem::take(&mut self.late);
        counters.fill_errors(&late);
        late
    }

    /// Reads what a card's first reading has left out, since a job was waiting for it.
    pub fn catch_up(&mut self, device: &Device, wants_traffic: bool, now_ms: i64) {
        if self.errors_read_ms.is_none() {
            let mut late = Counters::default();
            self.read_errors(device, &mut late, now_ms);
            if wants_traffic {
                self.read_traffic(device, &mut late);
            }
            self.late = late;
        }
    }

    /// The card is no longer in use.
    pub fn rest(&mut self) {
        (self.errors_read_ms, self.late) = Default::default();
    }

    fn read_traffic(&mut self, device: &Device, counters: &mut Counters) {
        let choices = |kib_id, bytes_id| {
            let links = link_count(device)?;
            Some(vec![per_link(links, &[kib_id], 1024), per_link(links, &[bytes_id], 1)])
        };
        counters.nvlink_tx_bytes = self.sent.read(device, || {
            choices(NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES)
        });
        counters.nvlink_rx_bytes = self.received.read(device, || {
            choices(NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES)
        });
    }

    fn read_errors(&mut self, device: &Device, counters: &mut Counters, now_ms: i64) {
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
        self.errors_read_ms = Some(now_ms);
        counters.nvlink_errors = self.errors.read(device, || {
            let links = link_count(device)?;
            let of_card = Sum { fields: before_hopper.map(Field::of_card).into(), unit: 1 };
            Some(vec![of_card, per_link(links, &hopper, 1), per_link(links, &blackwell, 1)])
        });
    }
}
