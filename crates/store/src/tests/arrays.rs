//! Large arrays: their summaries, their pages, and the limit on a reply.

use gpuacct_analysis::run::RunDetail;
use gpuacct_link::wire::REPLY_TOO_LARGE;
use gpuacct_protocol::query::*;
use gpuacct_record::*;
use gpuacct_slurm::job_id::JobId;

use super::rollups::{self, START_S};
use crate::{Site, Store};

const ARRAY: JobId = JobId::Plain(7);

fn site() -> Site {
    rollups::site(&mut fastrand::Rng::with_seed(0))
}

fn user() -> Viewer {
    Viewer::User { person: Person { uid: 1, name: None }, accounts: vec![], member_of: vec![] }
}

fn ask<Q: Question>(store: &Store, viewer: &Viewer, question: Q) -> Q::Answer {
    store.ask(&site(), viewer, question).unwrap()
}

/// A task that runs for as many seconds as its index. Many start in the same second.
fn task(index: u32) -> JobFacts {
    let start_s = START_S + i64::from(index % 3);
    JobFacts {
        cluster: "lab".into(),
        job_id: 100 + index,
        array: Some(Member { leader_id: 7, index }),
        uid: Some(1),
        start_s,
        end_s: Some(start_s + i64::from(index)),
        state: Some("COMPLETED".into()),
        gpus: vec![GpuCount { gpu_type: None, amount: Fraction::ONE }],
        ..JobFacts::default()
    }
}

fn store_of(jobs: impl IntoIterator<Item = JobFacts>) -> Store {
    let mut store = Store::in_memory().unwrap();
    store.ingest(&jobs.into_iter().map(Record::Job).collect::<Vec<_>>()).unwrap();
    store
}

fn lookup(after: Option<Cursor>) -> JobLookup {
    JobLookup { ids: vec![ARRAY], clusters: vec![], after }
}

fn look_up(store: &Store) -> Found {
    ask(store, &user(), lookup(None)).remove(0)
}

fn pages(store: &Store, viewer: &Viewer) -> Vec<Page<RunDetail>> {
    let page = |after| ask(store, viewer, lookup(Some(after))).remove(0).page;
    std::iter::successors(Some(page(Cursor::START)), |last| last.next.map(page)).collect()
}

fn all_runs(store: &Store) -> Vec<RunDetail> {
    pages(store, &user()).into_iter().flat_map(|page| page.runs).collect()
}

#[test]
fn a_large_array_is_summarised_and_its_pages_hold_each_task_once() {
    let store = store_of((1..=2500).map(task));
    let Found { array, page } = look_up(&store);
    let array = array.unwrap();
    assert_eq!((array.tasks, array.has_every_finding, page.runs.len()), (2500, false, 0));
    assert_eq!(array.total.usage.allocated_ms, 2500 * 2501 / 2 * 1000);
    assert_eq!(array.elapsed_seconds, Some(Spread { min: 1.0, median: 1250.5, max: 2500.0 }));
    assert_eq!((array.efficiency_percent, array.energy_joules), (None, None));

    for viewer in [user(), Viewer::Everything] {
        let pages = pages(&store, &viewer);
        assert!(pages.len() > 1);
        let runs = pages.iter().flat_map(|page| &page.runs);
        let mut ids = Vec::from_iter(runs.map(|run| run.summary.job.job_id));
        ids.sort_unstable();
        assert!(ids.into_iter().eq(101..=2600), "{viewer:?}");
    }

    let other = JobFacts { job_id: 7, array: None, uid: Some(2), ..task(1) };
    let crowded = store_of([other].into_iter().chain((1..=2500).map(task)));
    assert!(pages(&crowded, &user()) == pages(&store, &user()), "a cursor tells of other jobs");
}

#[test]
fn a_task_has_the_usage_of_all_its_attempts_and_the_state_of_its_last() {
    let failed = JobFacts { state: Some("REQUEUED".into()), ..task(30) };
    let again = JobFacts {
        start_s: START_S + 1000,
        end_s: Some(START_S + 1025),
        suspended_s: Some(5),
        restart_count: Some(1),
        ..task(30)
    };
    let array = look_up(&store_of([again.clone(), task(40), failed.clone()])).array.unwrap();
    assert_eq!((array.tasks, array.total.runs, array.first.attempt()), (2, 3, Some(2)));
    assert_eq!(array.total.usage.allocated_ms, 90_000);
    assert_eq!(array.states, [("COMPLETED".into(), 2)].into());
    assert_eq!(array.elapsed_seconds, Some(Spread { min: 20.0, median: 30.0, max: 40.0 }));

    let earlier_job = JobFacts { job_id: 7, array: None, ..task(1) };
    let elsewhere = JobFacts { cluster: "far".into(), ..task(1) };
    for jobs in [vec![failed, again], vec![task(2), task(3), earlier_job], vec![task(2), elsewhere]]
    {
        let found = look_up(&store_of(jobs.clone()));
        assert_eq!((found.array, found.page.runs.len()), (None, jobs.len()));
    }
}

#[test]
fn a_summary_of_measured_tasks_agrees_with_their_details() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut records: Vec<Record> = (100..130).flat_map(|id| rollups::run(rng, id)).collect();
    for record in &mut records {
        if let Record::Job(job) = record {
            job.array = Some(Member { leader_id: 7, index: job.job_id });
            (job.uid, job.user) = (Some(1), None);
        }
    }
    let mut store = Store::in_memory().unwrap();
    store.ingest(&records).unwrap();
    let array = look_up(&store).array.unwrap();
    let runs = all_runs(&store);

    let mut total = Group::default();
    for run in &runs {
        total.add(run.summary.usage.unwrap_or_default(), run.summary.cost);
    }
    assert_eq!(array.total, total);
    let efficiencies = runs.iter().filter_map(|run| run.summary.usage?.efficiency_percent());
    assert_eq!(array.efficiency_percent, Spread::of(efficiencies));
    assert_eq!((array.worst.len(), array.worst[0].efficiency_percent), (5, 0.0));
    let findings = runs.iter().map(|run| run.findings.len()).sum::<usize>();
    assert_eq!(array.findings.iter().map(|it| it.runs).sum::<usize>(), findings);
    for found in &array.findings {
        let has_it = |run: &&RunDetail| run.findings.iter().any(|it| it.id == found.id);
        let with_it =
            runs.iter().filter(has_it).map(|it| (it.summary.id(), it.summary.span.start_ms));
        assert_eq!(found.first_runs, Vec::from_iter(with_it.take(10)));
        assert_eq!(found.example.as_ref().map(|it| it.id), Some(found.id));
    }
}

#[test]
fn a_reply_is_given_up_once_it_is_too_large_or_must_stop() {
    let mut store = store_of((1..=50).map(task));
    let details = lookup(Some(Cursor::START)).into_request();
    let bytes = serde_json::to_vec(&all_runs(&store)).unwrap().len();
    let mut answer = |must_stop: bool, max_bytes| {
        store.answer_unless(move || must_stop, max_bytes, &site(), &user(), &details)
    };
    for max_bytes in [1000, bytes - 100] {
        assert_eq!(answer(false, max_bytes).unwrap_err().to_string(), REPLY_TOO_LARGE);
    }
    assert_eq!(answer(true, bytes).unwrap(), None);
    assert!(answer(false, bytes).unwrap().is_some());
}

#[test]
fn two_arrays_that_slurm_gave_the_same_id_are_not_added_up() {
    let attempt = |index, days: i64, restarts| {
        let first = task(index);
        JobFacts {
            start_s: first.start_s + days * 86_400,
            end_s: first.end_s.map(|end_s| end_s + days * 86_400),
            restart_count: Some(restarts),
            ..first
        }
    };
    let find = FindJobs { filter: Filter::default(), finding: None, before: None };
    for (restarts, rows) in [(1, 1), (0, 3)] {
        let store = store_of([attempt(1, 0, 0), attempt(2, 0, 0), attempt(1, 30, restarts)]);
        assert_eq!(look_up(&store).array.is_some(), rows == 1);
        assert_eq!(ask(&store, &user(), find.clone()).rows.len(), rows);
    }
}
