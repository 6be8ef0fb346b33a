//! Merged databases equal one that got all the records, and bill each job once.

use std::collections::BTreeSet;

use gpuacct_billing::bill::By;
use gpuacct_protocol::change::*;
use gpuacct_protocol::merge::{LeftBehind, Merge, MergeTurn, Merged, Part};
use gpuacct_protocol::query::*;
use gpuacct_record::*;
use gpuacct_slurm::node_state::NodeState;
use gpuacct_slurm::sacctmgr::Outage;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use rust_decimal::Decimal;

use super::books::*;
use super::ingest::{dump, history, rows};
use super::nodes::{between_jobs, survey};
use crate::{Error, Result};

const RATES: &str = "currency = 'EUR'\n[[billing.rate]]\nper_gpu_hour = '1'";

fn site_with(jobs: impl IntoIterator<Item = JobFacts>) -> Books {
    let mut books = Books::new(RATES);
    books.add(jobs);
    books
}

/// Merges, but is killed once `max_parts` have arrived. Each part goes through JSON, as to a collector.
fn merge_up_to(max_parts: usize, dry_run: bool, from: &Books, into: &mut Books) -> Result<Merged> {
    let mut count = 0;
    from.store.send_to("n2:old.db", &mut |part| {
        count += 1;
        if count > max_parts {
            return Err(Error::Request("killed".into()));
        }
        let json = serde_json::to_vec(&Merge { part, dry_run }).unwrap();
        assert!(json.len() < gpuacct_link::wire::MAX_BODY_BYTES);
        into.apply(envelope::read_whole::<Merge>(&json).unwrap())
    })
}

fn merge(from: &Books, into: &mut Books) -> Merged {
    merge_up_to(usize::MAX, false, from, into).unwrap()
}

fn copy_of(books: &Books) -> Books {
    let mut copy = Books::new(RATES);
    merge(books, &mut copy);
    copy
}

/// Merges each file at least once, in a random order, with repeats and kills.
fn merge_at_random(rng: &mut fastrand::Rng, files: &[Books], into: &mut Books) {
    let mut order: Vec<_> = files.iter().flat_map(|file| vec![file; rng.usize(1..3)]).collect();
    rng.shuffle(&mut order);
    for file in order {
        let _ = merge_up_to(rng.usize(..5), false, &files[rng.usize(..files.len())], into);
        merge(file, into);
    }
}

/// The views, and the answers to questions about every run, card and node. It checks the database too.
fn reports(books: &mut Books) -> Vec<String> {
    books.store.refresh_derived(&books.site, WallMs(0)).unwrap();
    assert_eq!(books.ask(Check {}).unwrap().lines(), [""; 0]);
    let mut lines = dump(&books.store);
    for table in ["timeline", "progress", "gauge"] {
        let sql = format!(
            "SELECT {table}.*, job_id, seen_ms, text FROM {table}
             JOIN stay ON stay.id = stay JOIN label ON label.id = node"
        );
        lines.extend(rows(&books.store, &sql, 1));
    }
    let steps = "SELECT id, hex(steps), program, program_ms, job_id, seen_ms FROM stay";
    lines.extend(rows(&books.store, steps, 1));
    lines.extend(books.ask(Nodes {}).unwrap().iter().map(|node| format!("{node:?}")));
    let filter = Filter::default;
    let runs = books.ask(JobList::new(filter(), Depth::Figures)).unwrap().runs;
    lines.extend(runs.iter().map(|run| format!("{run:?}")));
    let by = vec![Dimension::Account];
    let groups = books.ask(Report { filter: filter(), by }).unwrap();
    let waste = books.ask(Underused::default()).unwrap();
    let fleet = books.ask(Cards { filter: filter(), now: NOW, with_steps: false }).unwrap();
    lines.extend([format!("{groups:?}"), format!("{waste:?}"), format!("{fleet:?}")]);
    lines.sort();
    lines
}

#[track_caller]
fn assert_same(found: Vec<String>, expected: Vec<String>, seed: u64) {
    let only =
        |a: &[String], b: &[String]| Vec::from_iter(a.iter().filter(|it| !b.contains(it)).cloned());
    assert_eq!(only(&found, &expected), only(&expected, &found), "seed {seed}");
    assert_eq!(found.len(), expected.len(), "seed {seed}");
}

fn add_details(record: &mut Record) {
    let Record::Segment(segment) = record else { return };
    let percent = Some(segment.revision as u8);
    let (count, at_ms) = (segment.revision.into(), segment.end_ms);
    segment.progress = vec![Progress { unit: "steps".into(), rank: 0, count, at_ms }];
    let points = vec![Point { busy_percent: percent, ..Point::default() }; 3];
    segment.gpus[0].timeline = Some(Timeline { step_s: 5, points });
    segment.gpus[0].gauges = Some(Gauges { busy_percent: percent, ..Gauges::default() });
    let program = ["gmx", "train.py", "vllm"][segment.revision as usize % 3];
    let so_far = segment.stay.seen_ms.min(at_ms)..at_ms;
    *segment = segment.clone().with_step(StepId::Batch, Some(program), so_far, 50);
}

#[test]
fn records_that_are_split_over_files_merge_into_the_database_that_got_them_all() {
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut records = history(&mut rng);
        records.iter_mut().for_each(add_details);
        let mut whole = Books::new(RATES);
        whole.store.ingest(&records).unwrap();
        let mut files = Vec::from_iter((0..rng.usize(2..6)).map(|_| Books::new(RATES)));
        for record in records.iter().flat_map(|it| vec![it; 1 + usize::from(seed % 3 == 0)]) {
            let at = rng.usize(..files.len());
            files[at].store.ingest([record]).unwrap();
        }
        let mut merged = files.pop().unwrap();
        merge_at_random(&mut rng, &files, &mut merged);
        assert_same(reports(&mut merged), reports(&mut whole), seed);
        for file in files.iter().chain([&copy_of(&merged)]) {
            let again = merge(file, &mut merged);
            assert_eq!((again.added, again.updated, again.refused), (0, 0, 0), "seed {seed}");
        }
    }
}

#[test]
fn a_run_that_is_larger_than_a_request_arrives_whole() {
    let mut large = Books::new(RATES);
    let day = |index: u32| {
        let start_ms = 86_400_000 * i64::from(index);
        let segment = Segment::made_up(1, "n1", start_ms, start_ms + 86_400_000);
        Record::Segment(segment.with_gpus(64, |_| ()).watched(5, Some(100)).with(|it| {
            (it.stay.seen_ms, it.index, it.revision) = (0, index, index + 1);
        }))
    };
    large.store.ingest(&Vec::from_iter((0..150).map(day))).unwrap();
    let (mut copy, mut parts) = (Books::new(RATES), 0);
    let merged = large.store.send_to("old.db", &mut |part| {
        parts += usize::from(matches!(part, Part::Runs { .. }));
        copy.apply(Merge { part, dry_run: false })
    });
    assert!(parts > 2 && merged.unwrap().added == 1, "{parts}");
    assert_same(reports(&mut copy), reports(&mut large), 0);
}

#[test]
fn so_do_books_that_are_larger_than_a_request() {
    let mut large = site_with([job(1, "ä", day_s(1, 3), 10)]);
    large.close(1);
    let sql = "WITH RECURSIVE second (s) AS (SELECT 1767225600 UNION ALL SELECT s + 1 FROM second LIMIT 400000)
        INSERT INTO restated SELECT '2026-01', s FROM second";
    large.store.connection.execute(sql, []).unwrap();
    let copy = copy_of(&large);
    assert_eq!(copy.bill(1), "ä 10h 10.00");
    let count = |books: &Books| rows(&books.store, "SELECT count(*) FROM restated", 0);
    assert_eq!(count(&copy), count(&large));
}

fn total(books: &Books) -> Decimal {
    let lines = (1..=6).flat_map(|number| books.lines(number, &[By::Account], false));
    lines.filter_map(|line| line.billed.amount).sum()
}

fn reconcile(books: &mut Books, rows: Vec<JobFacts>) {
    books.apply(Reconcile { rows, dry_run: false }).unwrap();
}

#[test]
fn money_is_billed_once_whichever_file_has_closed_months_and_whenever_it_comes() {
    for seed in 0..15 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut files = [(); 3].map(|()| Books::new(RATES));
        let mut whole = Books::new(RATES);
        for job_id in 1..=24 {
            let start_s = day_s(rng.u32(1..5), rng.i64(1..29)) + 4321;
            let facts = job(job_id, ["a", "b"][rng.usize(..2)], start_s, rng.i64(2..200));
            // A dump had it with another start, which `reconcile` has corrected elsewhere.
            if rng.bool() {
                files[rng.usize(..3)].add([JobFacts { start_s: start_s + 77, ..facts.clone() }]);
            }
            reconcile(&mut files[rng.usize(..3)], vec![facts.clone()]);
            reconcile(&mut whole, vec![facts]);
            if job_id % 6 == 0 {
                files[0].apply(CloseMonth { is_forced: true, ..closing(rng.u32(1..5)) }).unwrap();
            }
        }
        let mut merged = Books::new(RATES);
        merge_at_random(&mut rng, &files, &mut merged);
        assert_eq!(total(&merged), total(&whole), "seed {seed}");
        for ClosedMonth { month, .. } in files[0].ask(Closings {}).unwrap() {
            let statement = |books: &Books| {
                books.ask(Chargeback::new(Filter::default(), month, vec![By::Account])).unwrap()
            };
            assert_eq!(statement(&merged).lines, statement(&files[0]).lines, "seed {seed}");
        }
        assert_same(reports(&mut merged), reports(&mut whole), seed);
    }
}

fn import(books: &mut Books, user: &str, rows: Vec<JobFacts>) -> i64 {
    let description = ImportDescription { user: user.into(), ..Default::default() };
    let number = books.apply(BeginImport(description)).unwrap().number;
    books.apply(ImportRows { import: Some(number), rows }).unwrap();
    number
}

fn undo(books: &mut Books, import: i64) {
    while books.apply(UndoImport { import, now: NOW }).unwrap().is_some() {}
}

fn prune_before(books: &mut Books, time_s: i64) {
    let before = WallMs(time_s * 1000);
    books.apply(Prune { what: Prunable::Jobs, before, is_forced: false, dry_run: false }).unwrap();
}

fn reclaimed(job_id: u32, at_ms: i64) -> Reclaim {
    let event = serde_json::json!({
        "at_ms": at_ms, "action": "cancel_failed", "cluster": "lab", "job_id_raw": job_id, "job_id": "",
        "start_s": 1, "evidence": gpuacct_analysis::reclaim::Evidence::default(),
    });
    Reclaim(serde_json::from_value(event).unwrap())
}

#[test]
fn the_history_of_reclaim_is_by_time_whichever_file_came_first() {
    let [mut new, mut old] = [(); 2].map(|()| Books::new(""));
    new.apply(reclaimed(2, 9)).unwrap();
    old.apply(reclaimed(1, 5)).unwrap();
    merge(&old, &mut new);
    let events = new.ask(Reclaims { window: Window::ALL_TIME }).unwrap();
    assert_eq!(Vec::from_iter(events.iter().map(|event| event.at_ms)), [5, 9]);
}

/// A site that has used every table.
fn busy_site() -> Books {
    let mut old = site_with([job(1, "a", day_s(1, 3), 10), job(2, "b", day_s(2, 3), 20)]);
    old.close(1);
    old.credit(2, refund_of(1)).unwrap();
    old.close(2);
    prune_before(&mut old, day_s(2, 1));
    old.credit(3, credit_to("b", "5")).unwrap();
    old.credit(3, CreditFor::Reversal(1)).unwrap();
    import(&mut old, "ada", vec![job(3, "a", day_s(2, 9), 7), job(4, "a", day_s(3, 9), 1)]);
    old.apply(Claim { key: "statements 2026-01".into(), now: NOW }).unwrap();
    old.apply(Repair { uuid: "GPU-1".into(), at: NOW }).unwrap();
    let window = Window { start_ms: 0, end_ms: NOW_MS };
    let outage = Outage {
        cluster: "lab".into(),
        node: "n1".into(),
        state: NodeState::Down,
        start_s: 5,
        end_s: Some(9),
    };
    old.apply(Outages { clusters: vec!["lab".into()], window, outages: vec![outage] }).unwrap();
    old.apply(survey(NOW_MS, &[("n1", NodeState::Drained)])).unwrap();
    old.store.ingest(&between_jobs()).unwrap();
    old.apply(reclaimed(2, 7)).unwrap();
    let heartbeat =
        Heartbeat { cluster: "lab".into(), node: "n1".into(), at_ms: NOW_MS, ..Default::default() };
    old.store.ingest(&[Record::Heartbeat(heartbeat)]).unwrap();
    old
}

/// The tables that a merge into an empty database copies, each with how many columns of ids lead it.
const COPIED: [(&str, usize); 17] = [
    ("statement", 0),
    ("statement_item", 0),
    ("statement_line", 0),
    ("restated", 0),
    ("credit", 0),
    ("pruned", 0),
    ("import", 0),
    ("import_run", 1),
    ("notice", 0),
    ("repair", 0),
    ("reclaim", 0),
    ("outage", 2),
    ("pulse", 2),
    ("node_state", 2),
    ("card_fault", 2),
    ("outside_process", 2),
    ("outside_energy", 4),
];

#[test]
fn an_empty_database_takes_over_everything_and_only_once() {
    let mut old = busy_site();
    let mut new = Books::new(RATES);
    let tried = merge_up_to(usize::MAX, true, &old, &mut new).unwrap();
    assert_eq!((tried.added, tried.months.len(), tried.credits), (3, 2, 3));
    assert!(
        COPIED.iter().all(|(it, _)| rows(&new.store, &format!("SELECT * FROM {it}"), 0).is_empty())
    );

    let merged = merge(&old, &mut new);
    assert_eq!((merged.added, merged.months.len(), merged.credits), (3, 2, 3));
    assert_eq!((merged.corrected, merged.uncorrected, merged.remarks), (0, 0, vec![]));
    let again = merge(&old, &mut new);
    assert_eq!(again, Merged { unchanged: 3, imports: [(1, 1)].into(), ..Merged::default() });
    for (table, ids) in COPIED {
        let all = |books: &Books| rows(&books.store, &format!("SELECT * FROM {table}"), ids);
        assert!(!all(&old).is_empty(), "{table}");
        assert_eq!(all(&new), all(&old));
    }
    assert_eq!([1, 2, 3].map(|it| new.bill(it)), [1, 2, 3].map(|it| old.bill(it)));
    assert_same(reports(&mut new), reports(&mut old), 0);
}

#[test]
fn each_table_is_merged_or_is_known_to_need_no_merging() {
    let with_records = [
        "run",
        "stay",
        "segment",
        "gpu_segment",
        "xid",
        "timeline",
        "gauge",
        "progress",
        "inventory",
    ];
    let derived = ["label", "device", "ledger", "rollup", "run_block", "setting", "known_name"];
    let passing = ["closing", "changed_while_closing", "sqlite_sequence"];
    let known = [&COPIED.map(|(table, _)| table)[..], &with_records, &derived, &passing].concat();
    let store = Books::new("").store;
    let mut select =
        store.connection.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").unwrap();
    let tables = select.query_map([], |row| row.get::<_, String>(0)).unwrap().map(Result::unwrap);
    assert_eq!(BTreeSet::from_iter(tables), known.into_iter().map(String::from).collect());
}

#[test]
fn a_copy_that_has_gone_on_brings_its_later_months_and_an_old_backup_changes_nothing() {
    let mut live = site_with([job(1, "a", day_s(1, 3), 10)]);
    live.close(1);
    let (backup, mut behind) = (copy_of(&live), copy_of(&live));
    live.add([job(2, "a", day_s(1, 9), 5)]);
    live.close(2);
    assert_eq!(merge(&live, &mut behind).months, [month(2)].into());
    assert_eq!(merge(&backup, &mut live).remarks, [""; 0]);
    for books in [behind, live] {
        let bills = [1, 2, 3].map(|it| books.bill(it));
        assert_eq!(bills, ["a 10h 10.00", "a 5h 5.00 for 2026-01", ""]);
    }
}

#[test]
fn pruned_runs_that_come_back_are_not_billed_again() {
    let mut live = site_with([job(1, "a", day_s(1, 3), 10)]);
    let backup = copy_of(&live);
    live.close(1);
    prune_before(&mut live, day_s(2, 1));
    for (mut into, from) in [(copy_of(&live), &backup), (copy_of(&backup), &live)] {
        assert_eq!(merge(from, &mut into).uncorrected, 1);
        assert_eq!([1, 2].map(|it| into.bill(it)), ["a 10h 10.00", ""]);
    }
}

#[test]
fn a_second_statement_of_a_month_is_left_and_stops_the_close_that_would_bill_it_again() {
    let [mut n1, mut n2] =
        [(1, 5), (2, 10)].map(|(id, hours)| site_with([job(id, "a", day_s(1, 3), hours)]));
    n2.credit(1, credit_to("a", "1")).unwrap();
    n2.apply(Claim { key: "statements 2026-01".into(), now: NOW }).unwrap();
    n1.close(1);
    n2.close(1);
    let merged = merge(&n2, &mut n1);
    assert_eq!((merged.months.len(), merged.credits, merged.corrected), (0, 0, 1));
    let [statement, credit] = &merged.remarks[..] else { panic!("{merged:?}") };
    assert!(statement.starts_with("the statement of 2026-01 (9.00 EUR) in n2:old.db was left behind, because 2026-01 is closed here"), "{statement}");
    assert!(credit.starts_with("credit 1 in n2:old.db (1.00 EUR for a: why) was left"), "{credit}");
    assert_eq!([1, 2].map(|it| n1.bill(it)), ["a 5h 5.00", "a 10h 10.00 for 2026-01"]);
    assert_eq!(n1.ask(Notices { keys: vec!["statements 2026-01".into()] }).unwrap().len(), 1);

    assert_eq!(n1.ask(LeftBehind {}).unwrap().len(), 2);
    assert!(n1.apply(closing(2)).unwrap_err().to_string().contains(statement));
    n1.apply(CloseMonth { is_forced: true, ..closing(2) }).unwrap();
    assert_eq!(merge(&n2, &mut n1).remarks.len(), 2);
    assert_eq!(n1.ask(LeftBehind {}).unwrap(), []);
}

#[test]
fn months_stay_behind_where_taking_them_would_lose_or_double_money() {
    let why = |from: &Books, mut into: Books| {
        let merged = merge(from, &mut into);
        assert!(merged.months.is_empty(), "{merged:?}");
        merged.remarks.concat()
    };
    let mut old = site_with([job(1, "a", day_s(1, 3), 10)]);
    old.close(1);

    let mut with_credit = Books::new(RATES);
    with_credit.credit(1, credit_to("a", "1")).unwrap();
    assert!(why(&old, with_credit).contains("credit 1 here is for 2026-01"));

    let mut in_tokyo = Books::new(RATES);
    in_tokyo.configure_in("Asia/Tokyo", RATES);
    in_tokyo.close(2);
    assert!(why(&old, in_tokyo).contains("another time zone"));

    let mut parted = copy_of(&old);
    parted.close(3);
    old.close(2);
    assert!(why(&old, parted).contains("it is a copy that has closed 2026-02"));

    old.store.connection.execute("UPDATE statement_item SET items = x'00'", []).unwrap();
    assert!(why(&old, Books::new(RATES)).contains("its statement of 2026-01 is damaged"));
}

#[test]
fn credits_of_open_months_are_added_unless_they_would_pay_twice() {
    let [mut here, mut other] = [(); 2].map(|()| site_with([job(1, "a", day_s(1, 3), 10)]));
    here.close(2);
    here.credit(3, refund_of(1)).unwrap();
    other.credit(4, refund_of(1)).unwrap();
    other.credit(2, credit_to("a", "1")).unwrap();
    other.credit(3, credit_to("a", "2")).unwrap();
    other.credit(4, CreditFor::Reversal(3)).unwrap();
    other.credit(4, CreditFor::Reversal(2)).unwrap();
    let merged = merge(&other, &mut here);
    let remarks = merged.remarks.join("\n");
    for part in [
        "its credit 3 is credit 2 here",
        "credit 1 here is for the same job",
        "because 2026-02 is closed here",
        "it reverses credit 2, which was left",
    ] {
        assert!(remarks.contains(part), "{remarks}");
    }
    assert_eq!((merged.credits, merge(&other, &mut here).credits), (2, 0));
    assert_eq!(here.ask(Credits {}).unwrap()[2].reverses, Some(2));
    assert_eq!(total(&here), Decimal::ZERO);
}

#[test]
fn a_refund_that_replaces_another_comes_only_with_the_reversal() {
    let mut other = site_with([job(1, "a", day_s(1, 3), 10)]);
    other.credit(2, refund_of(1)).unwrap();
    let (mut open, mut closed) = (copy_of(&other), copy_of(&other));
    closed.close(3);
    other.credit(3, CreditFor::Reversal(1)).unwrap();
    other.credit(4, refund_of(1)).unwrap();
    assert_eq!((merge(&other, &mut open).credits, merge(&other, &mut closed).credits), (2, 0));
    assert_eq!([total(&open), total(&closed)], [Decimal::ZERO; 2]);
}

#[test]
fn an_import_can_be_undone_after_a_merge_and_then_stays_undone() {
    let mut old = Books::new(RATES);
    import(&mut old, "ada", vec![job(1, "a", day_s(1, 3), 10)]);
    let node = site_with([JobFacts { source: FactsSource::Squeue, ..job(2, "b", day_s(1, 3), 3) }]);
    let mut new = Books::new(RATES);
    let own = import(&mut new, "bo", vec![job(2, "b", day_s(1, 3), 3)]);
    let taken = merge(&old, &mut new).imports[&1];
    merge(&node, &mut new);
    undo(&mut new, own);
    undo(&mut new, taken);
    assert_eq!(merge(&old, &mut new).added, 0);
    assert_eq!(new.bill(1), "b 3h 3.00");
}

#[test]
fn a_run_that_a_dump_describes_otherwise_stays_one_run_in_either_order() {
    let task = Member { leader_id: 7, index: 1 };
    let provenance =
        Provenance { is_reconciled: true, has_exact_times: true, ..Default::default() };
    let right = JobFacts { array: Some(task), provenance, ..job(8, "a", day_s(1, 3) + 5, 10) };
    let dumped = JobFacts { provenance: Provenance::default(), ..right.clone() };
    let guessed = Provenance { is_cluster_guessed: true, ..Default::default() };
    for dumped in [
        JobFacts { job_id: task.stand_in_id(), ..dumped.clone() },
        JobFacts { cluster: "default".into(), provenance: guessed, ..dumped.clone() },
        JobFacts {
            start_s: dumped.start_s + 3600,
            end_s: dumped.end_s.map(|s| s + 3600),
            ..dumped.clone()
        },
        JobFacts { account: Some("wrong".into()), ..dumped },
    ] {
        let mut files = [right.clone(), dumped].map(|facts| site_with([facts]));
        for [first, second] in [[0, 1], [1, 0]] {
            let mut merged = copy_of(&files[first]);
            merge(&files[second], &mut merged);
            assert_same(reports(&mut merged), reports(&mut files[0]), first as u64);
        }
    }
}

#[test]
fn the_runs_of_a_job_that_repeats_every_hour_all_arrive() {
    let hourly = site_with((0..30).map(|hour| job(1, "a", day_s(1, 3) + 7200 * hour, 1)));
    assert_eq!(copy_of(&hourly).bill(1), "a 30h 30.00");
}

#[test]
fn nodes_take_turns() {
    let mut books = Books::new("");
    let mut ask =
        |holder: &str, seconds| books.apply(MergeTurn { holder: holder.into(), seconds }).unwrap();
    let turns = [ask("n1", 900), ask("n2", 900), ask("n2", 0), ask("n1", 0), ask("n2", 900)];
    assert_eq!(turns, [Done::Now, Done::Already, Done::Already, Done::Now, Done::Now]);
}
