//! Which GPUs a job holds on a node, from `gres_detail` in Slurm's JSON.

use anyhow::{Context, Result};
use gpuacct_analysis::{hostlist, tres};
use serde::Deserialize;

use crate::bind::{Claim, Resource};

#[derive(Deserialize)]
struct Listing {
    jobs: Vec<Job>,
}

#[derive(Deserialize)]
struct Job {
    job_id: Option<u32>,
    nodes: Option<String>,
    /// One entry a node.
    gres_detail: Option<Vec<Option<String>>>,
}

pub fn parse(json: &str, job_id: u32, node: &str) -> Result<Option<Vec<Claim>>> {
    let listing: Listing = serde_json::from_str(json).context("Slurm's JSON cannot be read")?;
    let own_detail = |job: Job| {
        let nodes = hostlist::expand(&job.nodes?).ok()?;
        let position = nodes.iter().position(|name| name == node)?;
        job.gres_detail.filter(|details| details.len() == nodes.len())?.swap_remove(position)
    };
    let detail =
        listing.jobs.into_iter().find(|job| job.job_id == Some(job_id)).and_then(own_detail);
    Ok(detail.and_then(|detail| claims(&detail)))
}

/// Reads `gpu:a:2(IDX:0,2),gpu:b:1(IDX:3)`, `shard:1(IDX:1)` or `shard:1(0/2,1/2)`.
fn claims(detail: &str) -> Option<Vec<Claim>> {
    let mut claims = Vec::new();
    for item in hostlist::split_outside(detail, '(', ')') {
        let Some((kind, places)) = item.strip_suffix(')').and_then(|item| item.rsplit_once('('))
        else {
            continue;
        };
        let gres = tres::gres(kind)?;
        let Some(resource) = Resource::named(gres.name).filter(|_| gres.count > 0) else {
            continue;
        };
        let claim = |number, count, of| Claim { resource, number, count, of, uuid: None };
        if let Some(ranges) = places.strip_prefix("IDX:") {
            let numbers = hostlist::numbers(ranges).ok()?;
            for number in &numbers {
                claims.push(claim(number.parse().ok()?, gres.count / numbers.len() as u32, None));
            }
        } else {
            for (number, place) in (0..).zip(places.split(',')) {
                let (count, of) = place.split_once('/')?;
                let count = count.parse().ok()?;
                claims.extend((count > 0).then(|| claim(number, count, of.parse().ok())));
            }
        }
    }
    Some(claims)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(detail: &str) -> Vec<(Resource, u32, u32)> {
        claims(detail).unwrap().into_iter().map(|c| (c.resource, c.number, c.count)).collect()
    }

    #[test]
    fn every_releases_detail_reads() {
        use Resource::*;
        let two_types = "gpu:a:2(IDX:0,2),gpu:c:0(IDX:),gpu:(null):1(IDX:3)";
        assert_eq!(held(two_types), [(Gpu, 0, 1), (Gpu, 2, 1), (Gpu, 3, 1)]);
        assert_eq!(held("shard:3(IDX:1)"), [(Shard, 1, 3)]);
        assert_eq!(held("shard:3(0/2,1/2,2/2)"), [(Shard, 1, 1), (Shard, 2, 2)]);
        assert_eq!(held("mps:50(IDX:0),bandwidth(CNT:4)"), [(Mps, 0, 50)]);
    }

    #[test]
    fn a_node_takes_its_own_entry_of_its_own_job() {
        let json = r#"{"jobs": [
            {"job_id": 1, "nodes": "n2", "gres_detail": ["gpu:1(IDX:0)"]},
            {"job_id": 2, "nodes": "n[1-2]", "gres_detail": ["gpu:1(IDX:1)", "gpu:1(IDX:3)"]},
            {"job_id": 3, "nodes": "n2", "gres_detail": []}]}"#;
        assert_eq!(parse(json, 2, "n2").unwrap().unwrap()[0].number, 3);
        assert_eq!(parse(json, 3, "n2").unwrap(), None);
    }
}
