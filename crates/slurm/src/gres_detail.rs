//! Which GPUs a job holds on a node, from `gres_detail` in Slurm's JSON.

use std::collections::BTreeMap;

use crate::{hostlist, tres};
use serde::Deserialize;

use crate::gres::{Claim, Resource};

/// What each job holds on one node, by job id. Slurm drops the detail of a job that has ended.
pub type Details = BTreeMap<u32, Option<Vec<Claim>>>;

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

pub fn parse(json: &str, node: &str) -> serde_json::Result<Details> {
    let listing: Listing = serde_json::from_str(json)?;
    let own_claims = |job: Job| {
        let nodes = hostlist::expand(&job.nodes?).ok()?;
        let position = nodes.iter().position(|name| name == node)?;
        let mut details = job.gres_detail.filter(|details| details.len() == nodes.len())?;
        claims(&details.swap_remove(position)?)
    };
    Ok(listing.jobs.into_iter().filter_map(|job| Some((job.job_id?, own_claims(job)))).collect())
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
    fn a_node_takes_its_own_entry_of_each_job() {
        let json = r#"{"jobs": [
            {"job_id": 1, "nodes": "n2", "gres_detail": ["gpu:1(IDX:0)"]},
            {"job_id": 2, "nodes": "n[1-2]", "gres_detail": ["gpu:1(IDX:1)", "gpu:1(IDX:3)"]},
            {"job_id": 3, "nodes": "n2", "gres_detail": []}]}"#;
        let details = parse(json, "n2").unwrap();
        let numbers: Vec<_> = details
            .into_iter()
            .map(|(id, claims)| (id, claims.map(|claims| claims[0].number)))
            .collect();
        assert_eq!(numbers, [(1, Some(0)), (2, Some(3)), (3, None)]);
    }
}
