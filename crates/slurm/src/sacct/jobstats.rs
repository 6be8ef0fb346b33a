//! The summary that jobstats leaves in AdminComment: `JS1:`, then base64 of gzipped JSON.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Cursor, Read};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use flate2::bufread::GzDecoder;
use gpuacct_record::Summary;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

const MAX_UNPACKED_BYTES: u64 = 4 << 20;

/// A summary, under jobstats' own names.
#[derive(Debug, PartialEq, Serialize)]
pub struct Stats {
    pub gpus: usize,
    /// From start to end, in seconds.
    pub total_time: i64,
    pub nodes: BTreeMap<String, NodeStats>,
}

/// One node's part. What is unknown is left out. The three maps have the same keys, one for each GPU.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct NodeStats {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u32>,
    /// The CPU seconds that were used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_time: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_memory: Option<u64>,
    pub gpu_total_memory: BTreeMap<u32, u64>,
    pub gpu_used_memory: BTreeMap<u32, u64>,
    pub gpu_utilization: BTreeMap<u32, f64>,
}

/// The text for AdminComment.
pub fn write(stats: &Stats) -> io::Result<String> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    serde_json::to_writer(&mut packed, stats)?;
    Ok(format!("JS1:{}", STANDARD.encode(packed.finish()?)))
}

/// What is read of a summary.
#[derive(Deserialize)]
struct Stored {
    #[serde(default)]
    nodes: Values<StoredNode>,
}

#[derive(Default, Deserialize)]
struct StoredNode {
    gpu_utilization: Option<Values<Value>>,
    gpu_used_memory: Option<Values<Value>>,
}

/// The values of a JSON object, without their keys.
#[derive(Default)]
struct Values<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Values<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Values<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((IgnoredAny, value)) = map.next_entry()? {
            self.0.push(value);
        }
        Ok(self)
    }
}

fn unpack(packed: Vec<u8>) -> Result<Vec<u8>, &'static str> {
    thread_local! {
        /// It is used again, since a decoder's memory is far larger than a summary.
        static DECODER: RefCell<GzDecoder<Cursor<Vec<u8>>>> =
            RefCell::new(GzDecoder::new(Cursor::default()));
    }
    let mut json = Vec::with_capacity(1024);
    let unpacked = DECODER.with_borrow_mut(|decoder| {
        decoder.reset(Cursor::new(packed));
        decoder.take(MAX_UNPACKED_BYTES + 1).read_to_end(&mut json)
    });
    if unpacked.map_err(|_| "it cannot be unpacked")? as u64 > MAX_UNPACKED_BYTES {
        return Err("it unpacks to more than the limit of 4 MiB");
    }
    Ok(json)
}

/// None if there is none, or if it says nothing of GPUs.
pub fn read(comment: &str) -> Result<Option<Summary>, String> {
    let Some(packed) =
        comment.trim().strip_prefix("JS1:").filter(|rest| !["Short", "None"].contains(rest))
    else {
        return Ok(None);
    };
    let packed =
        STANDARD_NO_PAD.decode(packed.trim_end_matches('=')).map_err(|_| "it is not base64")?;
    let json = unpack(packed)?;
    let nodes = match serde_json::from_slice::<Stored>(&json) {
        Ok(stored) => stored.nodes.0,
        Err(error) if error.is_data() => return Err("it is not in jobstats' format".into()),
        Err(_) => return Err("it is not JSON".into()),
    };
    let each_gpu = |metric: fn(&StoredNode) -> &Option<Values<Value>>| {
        nodes.iter().flat_map(metric).flat_map(|gpus| &gpus.0).filter_map(Value::as_f64)
    };
    let percents: Vec<f64> = each_gpu(|node| &node.gpu_utilization)
        .filter(|percent| (0.0..=100.0).contains(percent))
        .collect();
    let summary = Summary {
        rated_gpus: percents.len() as u32,
        unused_gpus: percents.iter().filter(|&&percent| percent == 0.0).count() as u32,
        mean_busy_ppm: (percents.iter().sum::<f64>() * 1e4 / percents.len().max(1) as f64).round()
            as u32,
        peak_memory_bytes: each_gpu(|node| &node.gpu_used_memory)
            .filter(|bytes| (0.0..1e14).contains(bytes))
            .map(|bytes| bytes as u64)
            .max(),
    };
    Ok((summary != Summary::default()).then_some(summary))
}
