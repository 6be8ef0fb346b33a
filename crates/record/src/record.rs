//! The record, which holds one of the things that a node reports.

use serde::{Deserialize, Serialize};

use crate::card_fault::CardFault;
use crate::device::{Heartbeat, NodeReport};
use crate::envelope;
use crate::job::JobFacts;
use crate::outside_jobs::{OutsideEnergy, OutsideProcess};
use crate::segment::Segment;

/// The readers of version 1 drop the fields that they lack. They refuse version 2, which has the
/// same form. A new field needs no new version.
const FORMAT: envelope::Format = envelope::Format { name: "gpuacct-record", version: 2 };

/// The unit that is spooled, sent and ingested. Ingesting one twice changes nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Segment(Segment),
    Job(JobFacts),
    Node(NodeReport),
    /// A heartbeat. The variant's name is part of the released format.
    #[serde(rename = "pulse")]
    Heartbeat(Heartbeat),
    Fault(CardFault),
    OutsideProcess(OutsideProcess),
    OutsideEnergy(OutsideEnergy),
}

impl Record {
    pub fn encode(&self) -> Vec<u8> {
        FORMAT.seal(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, envelope::Error> {
        envelope::read_whole(FORMAT.content(bytes)?)
    }

    /// Decodes records that follow one another. Each is two lines.
    pub fn decode_all(bytes: &[u8]) -> Vec<Result<Self, envelope::Error>> {
        let lines: Vec<&[u8]> = bytes.split_inclusive(|&byte| byte == b'\n').collect();
        lines.chunks(2).map(|pair| Self::decode(&pair.concat())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::InventoryItem;

    #[test]
    fn a_record_with_an_unknown_field_at_any_depth_is_from_a_newer_release() {
        let gpus = vec![InventoryItem::default()];
        let record = Record::Node(NodeReport { gpus, ..NodeReport::default() });
        assert_eq!(Record::decode(&record.encode()).as_ref(), Ok(&record));
        for place in ["/node", "/node/gpus/0", "/node/gpus/0/device"] {
            let mut json = serde_json::to_value(&record).unwrap();
            json.pointer_mut(place).unwrap()["added_later"] = 7.into();
            let newer = envelope::Error::Newer("the field `added_later`".into());
            assert_eq!(Record::decode(&FORMAT.seal(&json)), Err(newer), "{place}");
        }
    }
}
