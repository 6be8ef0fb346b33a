//! The pages of `FindJobs` have each matching run once, whatever the summaries of blocks say.

use std::cmp::Reverse;

use fastrand::Rng;
use gpuacct_analysis::findings::{Id, Ids};
use gpuacct_protocol::query::*;
use gpuacct_record::*;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;

use super::rollups::{self, DAY_S, NOW, START_S};
use crate::{Site, Store};

/// A job that only Slurm has told of. A third are tasks of arrays, and many start together.
fn job(rng: &mut Rng, job_id: u32) -> Record {
    let start_s = START_S + i64::from(job_id) / 8 * 9_000 + rng.i64(0..3) * DAY_S;
    let array =
        (rng.u8(..3) == 0).then_some(Member { leader_id: 9_000 + job_id / 150, index: job_id });
    let uid = if array.is_some() { 1 } else { 2 + job_id / 400 };
    Record::Job(JobFacts {
        cluster: "lab".into(),
        job_id,
        array,
        start_s,
        end_s: Some(start_s + rng.i64(1..3 * DAY_S)),
        uid: Some(uid),
        user: Some(format!("user{uid}")),
        account: Some(format!("account{}", job_id / 300)),
        name: Some(format!("Träin*{job_id}")),
        state: Some(if job_id.is_multiple_of(333) { "FAILED" } else { "COMPLETED" }.into()),
        node_list: Some(format!("gpu{}", job_id / 200)),
        gpus: vec![GpuCount { gpu_type: None, amount: Fraction::ONE }],
        ..JobFacts::default()
    })
}

fn pages(store: &Store, site: &Site, viewer: &Viewer, question: &FindJobs) -> Vec<FoundJobs> {
    let page = |before| store.ask(site, viewer, FindJobs { before, ..question.clone() }).unwrap();
    std::iter::successors(Some(page(None)), |last| last.next.map(Some).map(page)).collect()
}

/// Compares the rows with the plain list, in which an array's tasks are then put together.
#[track_caller]
fn assert_as_listed(
    store: &Store,
    site: &Site,
    viewer: &Viewer,
    filter: Filter,
    finding: Option<Id>,
) {
    let is_folded = filter.job_ids.is_empty() && finding.is_none_or(Id::is_stored);
    let only = finding.map(|id| Ids::from_iter([id]));
    let list = JobList { only, ..JobList::new(filter.clone(), Depth::Summary) };
    let mut runs = store.ask(site, viewer, list).unwrap().runs;
    runs.sort_by_key(|it| Reverse((it.run.span.start_ms, it.run.job.job_id)));
    let gpu_ms = |it: &ListedRun| it.run.usage.map_or(0, |usage| usage.allocated_ms);
    let mut expected: Vec<(u32, Option<u32>, usize, u64)> = Vec::new();
    for it in &runs {
        let array = it.run.job.array.filter(|_| is_folded).map(|task| task.leader_id);
        match expected.iter_mut().find(|row| array.is_some() && row.1 == array) {
            Some(row) => (row.2, row.3) = (row.2 + 1, row.3 + gpu_ms(it)),
            None => expected.push((it.run.job.job_id, array, 1, gpu_ms(it))),
        }
    }
    let question = FindJobs { filter, finding, before: None };
    let pages = pages(store, site, viewer, &question);
    let found = pages.iter().flat_map(|page| &page.rows).map(|row| {
        (row.listed.run.job.job_id, row.tasks.as_ref().map_or(1, Tasks::count), gpu_ms(&row.listed))
    });
    let expected = expected.into_iter().map(|(id, _, tasks, gpu_ms)| (id, tasks, gpu_ms));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{question:?}");
}

fn assert_all_as_listed(store: &Store, site: &Site) {
    let one = |name: &str| vec![name.to_owned()];
    let any = Filter::default;
    let start_ms = (START_S + 5 * DAY_S) * 1000;
    for filter in [
        Filter { window: Window { start_ms, end_ms: start_ms + 86_400_000 }, ..any() },
        Filter { users: one("user1"), ..any() },
        Filter { users: one("4"), ..any() },
        Filter { users: one("nobody"), ..any() },
        Filter { accounts: one("ACCOUNT2"), states: one("FAILED"), ..any() },
        Filter { projects: one("x"), ..any() },
        Filter { states: one("RUNNING"), ..any() },
        Filter { nodes: one("gpu3"), ..any() },
        Filter { nodes: one("n2"), ..any() },
        Filter { names: one("*ÄIN?51*"), ..any() },
        Filter { names: one("träin*300"), ..any() },
        Filter { names: one("renamed"), ..any() },
        Filter { cards: vec!["n1:0".parse().unwrap()], ..any() },
        Filter { cards: vec!["gpu-N3".parse().unwrap()], ..any() },
        Filter { programs: one("a"), ..any() },
        Filter { job_ids: vec![JobId::Plain(9_002)], ..any() },
    ] {
        assert_as_listed(store, site, &Viewer::Everything, filter, None);
    }
    for finding in [Id::NeverUsed, Id::Oversized] {
        let filter = Filter { accounts: vec!["x".into(), "y".into()], ..any() };
        assert_as_listed(store, site, &Viewer::Everything, filter, Some(finding));
    }
    let person = Person { uid: 1, name: Some("al".into()) };
    let viewer = Viewer::User { person, accounts: one("account3"), member_of: vec![] };
    assert_as_listed(store, site, &viewer, any(), None);
}

fn summaries(store: &Store) -> u32 {
    store.connection.query_row("SELECT count(*) FROM run_block", [], |row| row.get(0)).unwrap()
}

#[test]
fn pages_have_each_run_once_with_summaries_without_them_and_after_changes() {
    let rng = &mut Rng::with_seed(1);
    let site = rollups::site(rng);
    let mut store = Store::in_memory().unwrap();
    let mut records = Vec::from_iter((5_000..5_030).flat_map(|id| rollups::run(rng, id)));
    let late = records.split_off(records.len() * 2 / 3);
    let segment = Segment::made_up(6_000, "n1", START_S * 1000, (START_S + 60) * 1000);
    let segment = segment.with_gpus(1, |_| {}).watched(30_000, None);
    records.push(Record::Segment(segment.with_step(StepId::Number(0), Some("A"), 0..60_000, 50)));
    records.extend((1..2_700).map(|id| job(rng, id)));
    store.ingest(&records).unwrap();
    assert_as_listed(&store, &site, &Viewer::Everything, Filter::default(), None);

    store.refresh_derived(&site, NOW).unwrap();
    assert_eq!(summaries(&store), 10);
    assert_all_as_listed(&store, &site);

    let Record::Job(old) = records[records.len() - 2_000].clone() else { panic!() };
    let name = Some("renamed".into());
    store.ingest(&[Record::Job(JobFacts { name, source: FactsSource::Sacct, ..old })]).unwrap();
    store.ingest(&late).unwrap();
    assert!(summaries(&store) < 10);
    assert_all_as_listed(&store, &site);
}

#[test]
fn a_search_that_pauses_goes_on_where_it_stopped() {
    let rng = &mut Rng::with_seed(2);
    let site = rollups::site(rng);
    let mut store = Store::in_memory().unwrap();
    // Each job gets a block of its own, and a pattern of one letter rules out no block.
    for job_id in 1..600 {
        store.ingest(&[job(rng, job_id * 9)]).unwrap();
        let last = "(SELECT max(id) FROM run)";
        let spread = format!(
            "BEGIN; PRAGMA defer_foreign_keys = 1;
             UPDATE ledger SET run = {job_id} * 256 WHERE run = {last};
             UPDATE run SET id = {job_id} * 256 WHERE id = {last}; COMMIT"
        );
        store.connection.execute_batch(&spread).unwrap();
    }
    store.refresh_derived(&site, NOW).unwrap();
    let filter = Filter { names: vec!["*0?0".into()], ..Filter::default() };
    let question = FindJobs { filter: filter.clone(), finding: None, before: None };
    let pages = pages(&store, &site, &Viewer::Everything, &question);
    assert_eq!(Vec::from_iter(pages.iter().map(|page| page.is_paused)), [true, true, false]);
    assert_as_listed(&store, &site, &Viewer::Everything, filter, None);
}
