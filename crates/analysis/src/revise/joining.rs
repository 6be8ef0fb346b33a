//! Joins what two databases know of one job id. Which of them came first makes no difference,
//! unless two dumps contradict each other. The stored one then stands.

use gpuacct_record::{FactsSource, JobFacts};

use super::combine::combine;
use super::relate::{Relation, is_exact, relate};

/// What another database's run is to the stored runs of its job.
#[derive(Debug, PartialEq)]
pub enum Joining {
    NewRun,
    /// The stored runs at these positions become one, with these facts.
    SameRun {
        positions: Vec<usize>,
        facts: Box<JobFacts>,
    },
    /// A stored run is this one with other times, and has at least as good a source.
    Contradiction,
}

/// `other_starts_s` are those of the other database's further runs of the job. `utc_offset_s` is the
/// site's.
pub fn joining(
    stored: &[&JobFacts],
    other: &JobFacts,
    other_starts_s: &[i64],
    utc_offset_s: i64,
) -> Joining {
    let is_known = stored.iter().any(|facts| facts.start_s == other.start_s);
    // The runs of a job that repeats look like one run in several time zones.
    let may_be_shifted = stored.len() == 1 && other_starts_s.is_empty();
    let trust = |facts: &JobFacts| (facts.provenance.is_reconciled, is_exact(facts));
    let mut positions = Vec::new();
    let mut facts = other.clone();
    for (at, &own) in stored.iter().enumerate() {
        let are_from_nodes = [own.source, other.source] == [FactsSource::Squeue; 2];
        if own.start_s != other.start_s && (are_from_nodes || other_starts_s.contains(&own.start_s))
        {
            continue;
        }
        match relate(own, other, may_be_shifted, utc_offset_s) {
            Relation::OtherRun => continue,
            Relation::SameRun => facts = joined(own, &facts, utc_offset_s),
            _ if is_known => continue,
            _ if trust(other) > trust(own) => {}
            _ => return Joining::Contradiction,
        }
        positions.push(at);
    }
    if positions.is_empty() {
        return Joining::NewRun;
    }
    let facts = JobFacts { cluster: other.cluster.clone(), job_id: other.job_id, ..facts };
    Joining::SameRun { positions, facts: facts.into() }
}

/// sacct overrules a node, `reconcile` a dump, and a later `reconcile` an earlier one.
fn joined(own: &JobFacts, other: &JobFacts, utc_offset_s: i64) -> JobFacts {
    let rank = |it: &JobFacts| (it.source, it.provenance.is_reconciled.then_some(it.observed_ms));
    if own == other {
        own.clone()
    } else if [own.source, other.source] == [FactsSource::Squeue; 2] && own.start_s == other.start_s
    {
        own.clone().merge(other.clone())
    } else if rank(other) > rank(own) {
        combine(own, other, utc_offset_s)
    } else {
        combine(other, own, utc_offset_s)
    }
}
