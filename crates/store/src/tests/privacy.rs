//! Adding other people's jobs changes no byte of any answer or error that a user gets.

use std::collections::BTreeSet;

use fastrand::Rng;
use gpuacct_billing::bill::By;
use gpuacct_billing::price::{Allowance, Holder, Per, Rate};
use gpuacct_protocol::change::{CloseMonth, Done, Prunable};
use gpuacct_protocol::query::*;
use gpuacct_record::*;
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::submit::ceiling::Ceiling;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;

use super::rollups::{self, DAY_S, NOW, NOW_MS, START_S};
use crate::{Site, Store};

/// Job ids go up to this. Those below `ARRAY_TASKS` are the tasks of array 1.
const JOBS: u32 = 14;
const ARRAY_TASKS: u32 = 5;
const MONTHS: [&str; 4] = ["2026-02", "2026-03", "2026-04", "2026-05"];
const CLOSED_MONTHS: [&str; 2] = ["2026-03", "2026-04"];

type Owner = (Option<u32>, &'static str, &'static str);
/// The viewer, the viewer in a dump without uids, and a member of the account that they coordinate.
const VISIBLE: [Owner; 3] = [(Some(1), "al", "x"), (None, "al", "y"), (Some(2), "bo", "LAB")];
/// Among them are an earlier owner of the viewer's name, and people in the viewer's own account.
const OTHERS: [Owner; 4] =
    [(Some(3), "al", "x"), (None, "AL", "y"), (Some(2), "bo", "x"), (Some(4), "cy", "secret")];

fn viewer() -> Viewer {
    let person = Person { uid: 1, name: Some("al".into()) };
    Viewer::User { person, accounts: vec!["lab".into()], member_of: vec![] }
}

/// The records of a run, on one of these types of GPU.
fn run(rng: &mut Rng, cluster: &str, job_id: u32, owner: Owner, types: &[&str]) -> Vec<Record> {
    let (uid, user, account) = (owner.0, Some(owner.1.to_owned()), Some(owner.2.to_owned()));
    let gpu_type = rng.choice(types).map(|&name| name.to_owned());
    let partition = rng.choice(["main", "Main", "debug"]).map(String::from);
    let driver = rng.choice(["550", "560", "570"]).map(String::from);
    let mut records = rollups::run(rng, job_id);
    for record in &mut records {
        match record {
            Record::Job(job) => {
                job.cluster = cluster.into();
                (job.uid, job.user, job.account) = (uid, user.clone(), account.clone());
                job.partition = partition.clone();
                job.name = Some("train".into());
                job.array =
                    (job_id < ARRAY_TASKS).then_some(Member { leader_id: 1, index: job_id });
                job.gpus[0].gpu_type = gpu_type.clone();
            }
            Record::Segment(Segment { stay, gpus, .. }) => {
                stay.cluster = cluster.into();
                (stay.uid, stay.user, stay.account) = (uid, user.clone(), account.clone());
                stay.partition = partition.clone();
                gpus[0].gpu_type = gpu_type.clone();
                gpus[0].metrics.ecc_uncorrected_errors = Some(job_id.is_multiple_of(4).into());
                gpus[0].device.as_mut().unwrap().driver = driver.clone();
            }
            _ => {}
        }
        if let Record::Segment(segment) = record {
            let (program, span_ms) = (format!("{}.py", owner.2), segment.start_ms..segment.end_ms);
            *segment = segment.clone().with_step(StepId::Batch, Some(&program), span_ms, 10);
        }
    }
    records
}

/// Other people's runs: on the viewer's nodes, and with the viewer's job ids on another cluster.
fn others(rng: &mut Rng, first_id: u32, types: &[&str]) -> Vec<Record> {
    let mut records = Vec::new();
    for number in 1..JOBS {
        let owner = rng.choice(OTHERS).unwrap();
        records.extend(run(rng, "lab", first_id + number, owner, types));
        records.extend(run(rng, &format!("far{first_id}"), number, owner, types));
    }
    records
}

/// Somebody else's runs from long before and after the viewer's.
fn first_and_last() -> [Record; 2] {
    [(901, START_S - 500 * DAY_S), (902, START_S + 200 * DAY_S)].map(|(job_id, start_s)| {
        Record::Job(JobFacts {
            cluster: "lab".into(),
            job_id,
            start_s,
            end_s: Some(start_s + 60),
            uid: Some(4),
            gpus: vec![GpuCount { gpu_type: Some("a".into()), amount: Fraction::ONE }],
            ..JobFacts::default()
        })
    })
}

/// The list of cards, which is not private.
fn inventory() -> Record {
    let device = Device { uuid: "GPU-n1".into(), ..Device::default() };
    Record::Node(NodeReport {
        cluster: "lab".into(),
        node: "n1".into(),
        observed_ms: (START_S + 3 * DAY_S) * 1000,
        gpus: vec![InventoryItem {
            number: Some(0),
            gpu_type: Some("a".into()),
            device,
            ..InventoryItem::default()
        }],
    })
}

/// A site that has rates for the types `a` and `b` only.
fn site(rng: &mut Rng) -> Site {
    let mut site = rollups::site(rng);
    let for_each_type =
        |rate: &Rate| ["a", "b"].map(|name| Rate { gpu_type: Some(name.into()), ..rate.clone() });
    site.billing.rates = site.billing.rates.iter().flat_map(for_each_type).collect();
    let holder = Holder { account: None, class: None, per: Per::Year };
    site.billing.allowances =
        vec![Allowance { holder, from: None, amount: 500.into(), classes: [].into(), line: 1 }];
    site
}

fn filter(rng: &mut Rng, site: &Site) -> Filter {
    let start_ms = (START_S + rng.i64(-40 * DAY_S..60 * DAY_S)) * 1000;
    let windows = [
        Window::ALL_TIME,
        site.zone.month_around(start_ms),
        Window { start_ms, end_ms: start_ms + rng.i64(1..NOW_MS - start_ms) },
    ];
    let mut filter = Filter { window: rng.choice(windows).unwrap(), ..Filter::default() };
    let list = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
    match rng.u8(..16) {
        0 => filter.users = list(&["al", "cy", "2"]),
        1 => filter.accounts = list(&["X", "lab", "secret"]),
        2 => filter.owner = Some(Person { uid: 4, name: Some("cy".into()) }),
        3 => filter.clusters = list(&["LAB", "far100"]),
        4 => filter.partitions = list(&["MAIN"]),
        5 => filter.states = list(&["NODE_FAIL", "RUNNING"]),
        6 => filter.nodes = list(&["n2"]),
        7 => filter.job_ids = vec![job_id(rng)],
        8 => filter.projects = list(&["X", "lab", "secret"]),
        9 => filter.programs = list(&["x.py", "secret.py", "secrets.py"]),
        10 => {
            filter.cards = ["n1:0", "n2:0", "GPU-n2", "n9:0"].map(|it| it.parse().unwrap()).into()
        }
        _ => {}
    }
    filter
}

fn job_id(rng: &mut Rng) -> JobId {
    let task = JobId::ArrayTask(Member { leader_id: 1, index: rng.u32(1..ARRAY_TASKS) });
    let [own, other] = [0, 100].map(|first_id| JobId::Plain(first_id + rng.u32(1..JOBS)));
    rng.choice([JobId::Plain(1), task, own, other]).unwrap()
}

/// The viewer, and somebody else.
fn people() -> [Person; 2] {
    [(1, "al"), (4, "cy")].map(|(uid, name)| Person { uid, name: Some(name.into()) })
}

/// An hour on one GPU of any type.
fn quote() -> Quote {
    let gpus = vec![GpuCount { gpu_type: None, amount: Fraction::ONE }];
    let ceilings = vec![Ceiling { gpus, longest_run_s: Some(3600), ..Ceiling::default() }];
    let account = Some("secret".into());
    Quote { user: None, account, wckey: None, cluster: None, untold: vec![], ceilings, now: NOW }
}

/// One question of every kind.
fn questions(rng: &mut Rng, site: &Site) -> Vec<Request> {
    use Dimension::*;
    let ids = Vec::from([(); 4].map(|()| job_id(rng)));
    let after = Cursor { start_ms: (START_S + rng.i64(0..40 * DAY_S)) * 1000, run: 1 };
    let keys = [
        User, Account, Project, Cluster, Partition, Node, GpuType, State, Week, Month, Program,
        JobName,
    ];
    let count = rng.usize(..3);
    let by = rng.choose_multiple(keys, count);
    let rank = rng.choice([Rank::Time, Rank::Money]).unwrap();
    let mut requests = vec![
        JobLookup { ids: ids.clone(), clusters: vec![], after: Some(after) }.into_request(),
        JobLookup { ids, clusters: vec![], after: None }.into_request(),
        JobStanding { filter: filter(rng, site) }.into_request(),
        JobList { after, ..JobList::new(filter(rng, site), Depth::Summary) }.into_request(),
        TopRuns {
            list: JobList::new(filter(rng, site), Depth::Summary),
            by: Figure::GpuTime,
            is_ascending: rng.bool(),
            count: 3,
        }
        .into_request(),
        FindJobs { filter: filter(rng, site), finding: None, before: None }.into_request(),
        FindJobs {
            filter: filter(rng, site),
            finding: Some(gpuacct_analysis::findings::Id::HardwareFault),
            before: Some(Position { start_ms: after.start_ms, job_id: 0 }),
        }
        .into_request(),
        Running { filter: filter(rng, site) }.into_request(),
        Faulty { filter: filter(rng, site) }.into_request(),
        UnknownShares { filter: Filter::default() }.into_request(),
        Report { filter: filter(rng, site), by: by.clone() }.into_request(),
        Underused {
            filter: filter(rng, site),
            by,
            rank,
            limit: 2,
            with_leaders: true,
            ..Underused::default()
        }
        .into_request(),
        Cards { filter: filter(rng, site), now: NOW, with_steps: true }.into_request(),
        Attention { now: NOW }.into_request(),
        OutsideProcesses {}.into_request(),
        PeakPower {
            clusters: vec![],
            nodes: vec![],
            steps: vec![Window { start_ms: NOW.0 - 90 * 86_400_000, end_ms: NOW.0 }],
            now: NOW,
        }
        .into_request(),
        PrunedBefore {}.into_request(),
        OutdatedRefunds { filter: filter(rng, site), is_thorough: true }.into_request(),
        Budgets { accounts: vec![], now: NOW }.into_request(),
        JobBudgets { account: "secret".into(), cluster: None, now: NOW }.into_request(),
        quote().into_request(),
        PastRuns {
            owner: rng.choice(people()).unwrap(),
            name: "train".into(),
            since: WallMs(0),
            max_runs: 5,
        }
        .into_request(),
        Projects { now: NOW }.into_request(),
        OtherColumns::OfMapping.into_request(),
        CloseReview { month: MONTHS[0].parse().unwrap() }.into_request(),
        Credits {}.into_request(),
        JobList::new(filter(rng, site), Depth::Findings).into_request(),
        JobList::new(filter(rng, site), Depth::Figures).into_request(),
        RequireAdmin {}.into_request(),
        Closings {}.into_request(),
        LastRuns { filter: filter(rng, site), count: rng.u32(1..20) }.into_request(),
        Reclaims { window: Window::ALL_TIME }.into_request(),
        QuietRuns { filter: Filter::default(), min_ms: 0, after }.into_request(),
        CardsNow { now: NOW }.into_request(),
        Nodes {}.into_request(),
        WhoAsks {}.into_request(),
        UnknownNames {
            typed: TypedName::in_filter(&filter(rng, site)),
            ..UnknownNames::as_of(NOW)
        }
        .into_request(),
        Coordinates { projects: vec!["lab".into()] }.into_request(),
        UndoCount { import: 1 }.into_request(),
        ClusterNames {}.into_request(),
        Heartbeats {}.into_request(),
        Repairs {}.into_request(),
        Notices { keys: vec![] }.into_request(),
        Check {}.into_request(),
        PruneCount { what: Prunable::Jobs, before: NOW }.into_request(),
        Imports {}.into_request(),
        gpuacct_protocol::merge::LeftBehind {}.into_request(),
    ];
    requests.extend(MONTHS.map(|month| {
        Chargeback {
            filter: filter(rng, site),
            month: month.parse().unwrap(),
            by: if rng.bool() { vec![By::User] } else { vec![] },
            columns: vec!["project".into()],
            in_detail: rng.bool(),
            after: None,
            is_explained: true,
        }
        .into_request()
    }));
    requests
}

/// What the viewer gets: the reply's JSON, or the error.
///
/// A closed month was rounded for each whole account, so others' jobs can move a cent of the
/// viewer's share. Those amounts are left out. The exact costs behind them are compared.
fn as_sent(store: &Store, site: &Site, request: &Request) -> String {
    let mut reply = match store.answer(site, &viewer(), request) {
        Ok(reply) => reply,
        Err(error) => return error.to_string(),
    };
    if let (Request::Chargeback(question), Reply::Chargeback(statement)) = (request, &mut reply)
        && CLOSED_MONTHS.contains(&question.month.to_string().as_str())
    {
        for line in &mut statement.lines {
            line.billed.amount = None;
        }
    }
    let mut sent = Vec::new();
    reply.clone().encode(&mut sent).unwrap();
    let [received, reply] =
        [Reply::decode(&sent).unwrap(), reply].map(|it| serde_json::to_string(&it).unwrap());
    assert_eq!(received, reply);
    received
}

/// The viewer's jobs alone, and the same jobs among other people's.
struct Twins {
    alone: Store,
    crowded: Store,
}

impl Twins {
    /// The others come first, so that the same names get other ids in each store.
    fn ingest(&mut self, visible: &[Record], hidden: &[Record]) {
        self.crowded.ingest(hidden).unwrap();
        self.crowded.ingest(visible).unwrap();
        self.alone.ingest(visible).unwrap();
    }

    fn assert_alike(&self, rng: &mut Rng, site: &Site, when: &str) {
        // The collector refuses the other questions before it looks at the database.
        for request in
            (0..3).flat_map(|_| questions(rng, site)).filter(|it| it.audience() == Audience::Anyone)
        {
            let [alone, crowded] =
                [&self.alone, &self.crowded].map(|store| as_sent(store, site, &request));
            assert!(alone == crowded, "{when}: {request:?}\n{alone}\n{crowded}");
        }
    }
}

#[test]
fn every_kind_of_question_is_tried() {
    let rng = &mut Rng::with_seed(0);
    let site = site(rng);
    let tried: BTreeSet<_> = questions(rng, &site).iter().map(Request::kind).collect();
    assert_eq!(tried, Request::KINDS.iter().copied().collect(), "add it to `questions`");
}

#[test]
fn other_peoples_jobs_change_no_byte_of_any_answer_or_error() {
    for seed in 3..6 {
        let rng = &mut Rng::with_seed(seed);
        let mut site = site(rng);
        let mut visible = vec![inventory()];
        for job_id in 1..JOBS {
            let owner =
                if job_id < ARRAY_TASKS { VISIBLE[0] } else { rng.choice(VISIBLE).unwrap() };
            visible.extend(run(rng, "lab", job_id, owner, &["a", "b"]));
        }
        rng.shuffle(&mut visible);
        let (early, late) = visible.split_at(visible.len() * 3 / 4);
        let [alone, crowded] = [(); 2].map(|()| Store::in_memory().unwrap());
        let mut twins = Twins { alone, crowded };
        let when = |stage: &str| format!("seed {seed}, {stage}");

        twins.ingest(&[], &others(rng, 100, &["a", "b"]));
        twins.assert_alike(rng, &site, &when("with no job of their own"));
        twins.ingest(early, &[]);
        twins.assert_alike(rng, &site, &when("from the ledger"));

        for month in CLOSED_MONTHS {
            let close = CloseMonth {
                month: month.parse().unwrap(),
                now: NOW,
                is_forced: true,
                dry_run: false,
            };
            for store in [&mut twins.alone, &mut twins.crowded] {
                assert_eq!(store.apply(&site, close).unwrap(), Done::Now);
                store.refresh_derived(&site, NOW).unwrap();
            }
        }
        twins.assert_alike(rng, &site, &when("with rollups and closed months"));

        twins.ingest(late, &others(rng, 200, &["a", "unpriced"]));
        twins.ingest(&[], &first_and_last());
        twins.assert_alike(rng, &site, &when("with late records"));

        site.billing.rates[0].per_gpu_hour = 7.into();
        site.rules.low_utilization_percent.0 = 50.0;
        twins.assert_alike(rng, &site, &when("with new rates and rules"));
    }
}
