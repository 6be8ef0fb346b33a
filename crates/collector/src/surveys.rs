//! Asks Slurm for the states of its nodes, and has them stored. slurmdbd keeps those too, but not
//! every site has one, and `reconcile` fetches them only at night.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuacct_protocol::change::Change;
use gpuacct_protocol::query::Attention;
use gpuacct_slurm::conf::Conf;
use gpuacct_slurm::node_state::Survey;

use crate::clock;
use crate::handler::Service;

const TIMEOUT: Duration = Duration::from_secs(20);
/// A pause is this many times as long as the last round took, which bounds the load on slurmctld.
const PAUSE_FACTOR: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Surveys for as long as the runtime lasts.
pub async fn keep_surveying(service: Arc<Service>) {
    let mut failures = BTreeSet::new();
    loop {
        let began = Instant::now();
        let clusters = reporting_clusters(&service).await.unwrap_or_default();
        let outcomes = tokio::task::spawn_blocking(move || survey(clusters)).await;
        let earlier_failures = std::mem::take(&mut failures);
        for outcome in outcomes.unwrap_or_default() {
            match outcome {
                // The writer tells of its own failures.
                Ok(survey) => drop(service.writer.change(survey.into_request()).await),
                Err(error) => drop(failures.insert(format!("{error:#}"))),
            }
        }
        for failure in failures.difference(&earlier_failures) {
            log::warn!("it is unknown which nodes are drained or down: {failure}");
        }
        tokio::time::sleep((began.elapsed() * PAUSE_FACTOR).clamp(Survey::EVERY, LONGEST_PAUSE))
            .await;
    }
}

async fn reporting_clusters(service: &Service) -> Result<BTreeSet<String>> {
    let present =
        service.readers.run(|reader| reader.ask(Attention { now: clock::now() })).await??;
    Ok(present.nodes.iter().map(|node| node.cluster.to_lowercase()).collect())
}

/// Surveys this host's cluster, and those of `others` that its slurmdbd may know.
fn survey(mut others: BTreeSet<String>) -> Vec<Result<Survey>> {
    let conf = match Conf::of_this_host() {
        Ok(Some(conf)) => conf,
        Ok(None) => return vec![],
        Err(error) => return vec![Err(error.into())],
    };
    let own = conf.value("ClusterName").map(str::to_lowercase);
    others.retain(|name| conf.has_slurmdbd() && Some(name) != own.as_ref());
    let own = Survey::of_own_cluster(&conf, TIMEOUT).transpose();
    let others = others.iter().map(|name| Survey::of_cluster(name, TIMEOUT));
    own.into_iter().chain(others).map(|outcome| Ok(outcome?)).collect()
}
