//! The summary that jobstats leaves in AdminComment: `JS1:`, then base64 of gzipped JSON.

use std::collections::BTreeMap;
use std::io::{self, Read};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use gpuacct_record::Summary;
use serde::Serialize;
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

/// None if there is none, or if it says nothing of GPUs.
pub fn read(comment: &str) -> Result<Option<Summary>, String> {
    let Some(packed) =
        comment.trim().strip_prefix("JS1:").filter(|rest| !["Short", "None"].contains(rest))
    else {
        return Ok(None);
    };
    let packed =
        STANDARD_NO_PAD.decode(packed.trim_end_matches('=')).map_err(|_| "it is not base64")?;
    let mut json = Vec::with_capacity(1024);
    let unpacked = flate2::bufread::GzDecoder::new(&packed[..])
        .take(MAX_UNPACKED_BYTES + 1)
        .read_to_end(&mut json);
    if unpacked.map_err(|_| "it cannot be unpacked")? as u64 > MAX_UNPACKED_BYTES {
        return Err("it unpacks to more than the limit of 4 MiB".into());
    }
    let summary: Value = serde_json::from_slice(&json).map_err(|_| "it is not JSON")?;

    let each_gpu = |metric: &'static str| {
        let nodes = summary["nodes"].as_object().into_iter().flat_map(|nodes| nodes.values());
        nodes
            .filter_map(move |node| node[metric].as_object())
            .flat_map(|gpus| gpus.values())
            .filter_map(Value::as_f64)
    };
    let percents: Vec<f64> =
        each_gpu("gpu_utilization").filter(|percent| (0.0..=100.0).contains(percent)).collect();
    let summary = Summary {
        rated_gpus: percents.len() as u32,
        unused_gpus: percents.iter().filter(|&&percent| percent == 0.0).count() as u32,
        mean_busy_ppm: (percents.iter().sum::<f64>() * 1e4 / percents.len().max(1) as f64).round()
            as u32,
        peak_memory_bytes: each_gpu("gpu_used_memory")
            .filter(|bytes| (0.0..1e14).contains(bytes))
            .map(|bytes| bytes as u64)
            .max(),
    };
    Ok((summary != Summary::default()).then_some(summary))
}
