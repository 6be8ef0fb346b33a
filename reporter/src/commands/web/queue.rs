//! Asks Slurm for the jobs that wait. The collector hears of a job only once it has started.
//!
//! Slurm is asked as the reader, and of its answer they get only what the collector would show them.

use std::time::Duration;

use gpuacct_pages::address::{Choice, Key};
use gpuacct_pages::list::Queue;
use gpuacct_protocol::query::{Attribute, Viewer};
use gpuacct_slurm::command::{self, Command};
use gpuacct_slurm::conf;
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::queued::{self, QueuedJob};
use gpuacct_units::name::Name;

use crate::args::filters::caller;

/// The rest of the page waits for the answer.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The queued jobs that `choice` selects.
pub fn waiting(choice: &Choice, viewer: &Viewer) -> Queue {
    let can_choose = |key: &Key| {
        use Key::*;
        matches!(key, Search | Name | Array | User | Account | Partition | State)
    };
    if !choice.keys().all(can_choose) && conf::cluster_name(None).is_some() {
        return Queue::CannotChoose;
    }
    let me = caller();
    let sees_only_own = matches!(viewer, Viewer::User { accounts, .. } if accounts.is_empty());
    // For one user or one job, slurmctld does not send the whole queue.
    let narrower = match choice.get(&Key::Array) {
        Some(id) => Some(format!("--jobs={}", id.trim())),
        None if sees_only_own || choice.get(&Key::User) == Some(&me.to_string()) => {
            Some(format!("--user={}", me.uid))
        }
        None => None,
    };
    let arguments = ["--states=PENDING".into()].into_iter().chain(narrower);
    ask(arguments, viewer, |job| choice.iter().all(|(&key, value)| has(job, key, value.trim())))
}

/// What Slurm has for one id, in any state.
pub fn of_job(id: JobId, viewer: &Viewer) -> Queue {
    let (asked, component) = match id {
        JobId::HetComponent(component) => (component.leader_id.to_string(), Some(id)),
        _ => (id.to_string(), None),
    };
    let arguments = ["--states=all".into(), format!("--jobs={asked}")];
    ask(arguments, viewer, |job| component.is_none_or(|id| job.id == id))
}

/// How many of an array's tasks wait. None if Slurm does not say.
pub fn waiting_tasks(array: JobId, viewer: &Viewer) -> Option<usize> {
    let Queue::Jobs(jobs) = of_job(array, viewer) else { return None };
    jobs.iter().filter(|job| job.is_waiting()).map(|job| job.tasks).sum()
}

fn ask(
    arguments: impl IntoIterator<Item = String>,
    viewer: &Viewer,
    is_wanted: impl Fn(&QueuedJob) -> bool,
) -> Queue {
    if conf::cluster_name(None).is_none() {
        return Queue::NotAsked;
    }
    let delimiter = command::delimiter();
    let (name, value) = queued::WHOLE_TASK_LISTS;
    let mut squeue = Command::new("squeue");
    squeue.arg("--noheader").args(arguments).within(TIMEOUT);
    let jobs = match squeue.env(name, value).env("SQUEUE_FORMAT2", queued::format(&delimiter)).run()
    {
        Ok(ran) if ran.status.success() => queued::parse(&ran.stdout, &delimiter).ok(),
        Ok(ran) => ran.stderr.contains("Invalid job id").then(Vec::new),
        Err(_) => None,
    };
    let is_shown =
        |job: &QueuedJob| viewer.sees_job_of(job.uid, job.account.as_deref()) && is_wanted(job);
    jobs.map_or(Queue::NoAnswer, |jobs| Queue::Jobs(jobs.into_iter().filter(is_shown).collect()))
}

fn has(job: &QueuedJob, key: Key, value: &str) -> bool {
    match key {
        Key::Search => matches(&job.name, &format!("*{value}*")),
        Key::Name => matches(&job.name, value),
        Key::User => job.user.as_deref() == Some(value) || value.parse() == Ok(job.uid),
        Key::Account => job.account.iter().any(|it| Attribute::Account.is_same(it, value)),
        Key::Partition => job.partitions.split(',').any(|it| Name::same(it, value)),
        _ => true,
    }
}

/// Whether a name matches a pattern with `*` and `?`, in any case, as a stored job's does.
fn matches(name: &str, pattern: &str) -> bool {
    let name = Vec::from_iter(Name::new(name).chars());
    // For each start of the name, whether the pattern so far matches it.
    let mut reached = Vec::from_iter((0..=name.len()).map(|length| length == 0));
    for wanted in Name::new(pattern).chars() {
        if wanted == '*' {
            let first = reached.iter().position(|&it| it).unwrap_or(reached.len());
            reached[first..].fill(true);
        } else {
            let goes_on =
                name.iter().zip(&reached).map(|(&it, &was)| was && [it, '?'].contains(&wanted));
            reached = [false].into_iter().chain(goes_on).collect();
        }
    }
    reached[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_the_whole_name_in_any_case() {
        let patterns = ["*ÄIN*", "tr?in-*1", "*", "träin", "*in?", "", "*-42*"];
        let expected = [true, true, true, false, false, false, false];
        assert_eq!(patterns.map(|pattern| matches("Träin-41", pattern)), expected);
    }
}
