//! Makes up a year of jobs for the benchmarks.
//!
//!     history JOBS measured CONFIG [timelines]    ingests what nodes would have sent
//!     history JOBS sacct                          prints sacct's rows, with jobstats' summaries

mod jobs;
mod measured;
mod steps;

use std::error::Error;
use std::io::{BufWriter, Write};
use std::path::Path;

use base64::Engine;
use gpuacct_config::Config;
use gpuacct_record::Record;
use gpuacct_store::Site;
use gpuacct_store::{Access, Store};
use gpuacct_units::millis::WallMs;
use jobs::{END_S, Job, KINDS, Year};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [jobs, "measured", config, rest @ ..] => {
            ingest(jobs.parse()?, Path::new(config), rest == ["timelines"])
        }
        [jobs, "sacct"] => print_sacct(jobs.parse()?),
        _ => Err("usage: history JOBS measured CONFIG [timelines] | history JOBS sacct".into()),
    }
}

fn ingest(jobs: u32, config: &Path, with_timelines: bool) -> Result<()> {
    let config = Config::load(Some(config))?;
    let (site, mut store) = (
        Site::new(&config),
        Store::open_for_writing(
            config.database.as_deref().ok_or("the config names no database")?,
            Access::Everyone,
        )?,
    );
    let now = WallMs(END_S * 1000);
    store.refresh_derived(&site, now)?;
    let nodes = (0..KINDS.len())
        .flat_map(|kind| (0..Year::nodes_of_a_kind(jobs)).map(move |node| (kind, node)));
    let mut records: Vec<Record> =
        nodes.map(|(kind, node)| measured::inventory(kind, node)).collect();
    for job in Year::new(jobs) {
        measured::records(&job, &site.zone, with_timelines, &mut records);
        if records.len() >= 20_000 || job.id == jobs {
            store
                .ingest(&std::mem::take(&mut records))?
                .into_iter()
                .collect::<std::result::Result<(), _>>()?;
        }
    }
    store.refresh_derived(&site, now)?;
    Ok(store.close()?)
}

fn jobstats(job: &Job, elapsed_s: i64) -> Result<String> {
    let node = |(at, (node, cards)): (usize, &(u32, Vec<u32>))| {
        let each = |value: &dyn Fn(f64) -> Value| -> Value {
            let busy = |position| job.busy_of(at * cards.len() + position) * (1.0 - job.lead);
            cards
                .iter()
                .enumerate()
                .map(|(position, card)| (card.to_string(), value(busy(position))))
                .collect()
        };
        let figures = json!({
            "cpus": 8 * cards.len(),
            "total_memory": cards.len() << 36,
            "used_memory": 1u64 << 33,
            "total_time": 3 * elapsed_s,
            "gpu_utilization": each(&|busy| json!((busy * 1e3).round() / 10.0)),
            "gpu_used_memory": each(&|busy| json!(measured::peak_memory_bytes(job, busy))),
            "gpu_total_memory": each(&|_| json!(KINDS[job.kind].memory_gib << 30)),
        });
        (jobs::node_name(job.kind, *node), figures)
    };
    let nodes: Value = job.places.iter().enumerate().map(node).collect();
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(&serde_json::to_vec(
        &json!({"gpus": job.gpus(), "total_time": elapsed_s, "nodes": nodes}),
    )?)?;
    Ok(format!("JS1:{}", base64::engine::general_purpose::STANDARD.encode(packer.finish()?)))
}

fn print_sacct(jobs: u32) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    writeln!(
        out,
        "JobID|Cluster|User|Account|Partition|QOS|State|Submit|Start|End|ElapsedRaw|TimelimitRaw|NodeList|AllocTRES|AdminComment|JobName"
    )?;
    for job in Year::new(jobs) {
        let Job { id, user, account, qos, state, start_s, .. } = job;
        let (kind, gpus, nodes, end_s) =
            (KINDS[job.kind].name, job.gpus(), job.places.len(), job.end_s.min(END_S));
        let (submit_s, elapsed_s, limit_minutes) =
            (start_s - job.wait_s, end_s - start_s, job.limit_s / 60);
        let tres = format!(
            "billing={0},cpu={0},gres/gpu:{kind}={gpus},gres/gpu={gpus},mem={1}G,node={nodes}",
            8 * gpus,
            64 * gpus
        );
        writeln!(
            out,
            "{id}|{}|user{user}|account{account}|{kind}|{qos}|{state}|{submit_s}|{start_s}|{end_s}|{elapsed_s}|{limit_minutes}|{}|{tres}|{}|train-{}",
            measured::CLUSTER,
            measured::node_list(&job),
            jobstats(&job, elapsed_s)?,
            id % 1000
        )?;
    }
    Ok(out.flush()?)
}
