//! Says what an import has changed about runs that were stored already.

use gpuacct_protocol::change::Difference;
use gpuacct_units::clock;
use gpuacct_units::period::Zone;
use gpuacct_units::text;

const MAX_LISTED_JOBS: usize = 50;

/// A value of a [`Difference`], with times in the site's zone.
pub fn shown(field: &str, value: &str, zone: &Zone) -> String {
    match value.parse::<f64>() {
        Ok(time_s) if ["start", "end"].contains(&field) => {
            let time_ms = (time_s * 1e3).round() as i64;
            format!("{}.{:03}", clock::to_the_second(time_ms, zone), time_ms % 1000)
        }
        _ => value.into(),
    }
}

/// A line for each of the first jobs that changed, and one that counts the rest.
pub fn lines(differences: &[Difference], zone: &Zone) -> Vec<String> {
    let describe = |Difference { field, stored, sacct, .. }: &Difference| {
        let [old, new] = [stored, sacct].map(|value| {
            value.as_deref().map_or("unknown".into(), |value| shown(field, value, zone))
        });
        format!("{field} {old} -> {new}")
    };
    let mut jobs = differences.chunk_by(|a, b| (&a.cluster, &a.job_id) == (&b.cluster, &b.job_id));
    let line = |of_job: &[Difference]| {
        format!(
            "job {}: {}",
            of_job[0].job_id,
            Vec::from_iter(of_job.iter().map(describe)).join(", ")
        )
    };
    let mut lines: Vec<_> = jobs.by_ref().take(MAX_LISTED_JOBS).map(line).collect();
    let others = jobs.count();
    if others > 0 {
        lines.push(format!("and changes to {}", text::count(others, "more job")));
    }
    lines
}
