//! One run is stored once, however it is described, and a mistaken import can be taken back.

use gpuacct_protocol::change::{
    BeginImport, Change, ImportRows, Imported, Reconcile, UndoImport, Undone,
};
use gpuacct_protocol::query::{Check, Viewer};
use gpuacct_record::*;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Zone;

use crate::{Site, Store};

pub const HOUR_S: i64 = 3600;
/// A midnight.
pub const ORIGIN_S: i64 = 20_000 * 24 * HOUR_S;

/// A row of a dump with local times. They are Submit, Start and End, in hours from the origin.
pub fn row(job_id: u32, hours: [i64; 3], gpus: u32) -> JobFacts {
    let [submit_s, start_s, end_s] = hours.map(|hour| ORIGIN_S + hour * HOUR_S);
    JobFacts {
        cluster: "lab".into(),
        job_id,
        source: FactsSource::Sacct,
        user: Some("al".into()),
        account: Some("physics".into()),
        state: Some("COMPLETED".into()),
        submit_s: Some(submit_s),
        start_s,
        end_s: Some(end_s),
        observed_ms: end_s * 1000,
        suspended_s: Some(0),
        gpus: vec![GpuCount { gpu_type: None, amount: Fraction::whole(gpus) }],
        ..JobFacts::default()
    }
}

pub fn with(mut facts: JobFacts, change: impl FnOnce(&mut JobFacts)) -> JobFacts {
    change(&mut facts);
    facts
}

pub fn resizing(facts: JobFacts) -> JobFacts {
    with(facts, |row| row.state = Some("RESIZING".into()))
}

fn report(facts: JobFacts) -> Record {
    Record::Job(JobFacts { source: FactsSource::Squeue, suspended_s: None, ..facts })
}

/// What a node measured of two GPUs, between two hours. Each used 1 kJ.
pub fn measured(job_id: u32, node: &str, hours: [i64; 2]) -> Record {
    let [start_ms, end_ms] = hours.map(|hour| (ORIGIN_S + hour * HOUR_S) * 1000);
    let segment = Segment::made_up(job_id, node, start_ms, end_ms);
    Record::Segment(segment.with_gpus(2, |gpu| gpu.metrics.energy_mj = Some(1_000_000)))
}

pub struct Books(pub Store, Site);

impl Books {
    pub fn new(records: &[Record]) -> Self {
        let site = Site { zone: Zone::UTC, ..Site::new(&Default::default()) };
        let mut store = Store::in_memory().unwrap();
        store.ingest(records).unwrap();
        Self(store, site)
    }

    pub fn apply<C: Change>(&mut self, change: C) -> C::Outcome {
        self.0.apply(&self.1, change).unwrap()
    }

    pub fn import(&mut self, rows: &[JobFacts]) -> Imported {
        let number = self.apply(BeginImport(Default::default())).number;
        self.apply(ImportRows { import: Some(number), rows: rows.to_vec() })
    }

    pub fn reconcile(&mut self, rows: &[JobFacts]) -> Imported {
        self.apply(Reconcile { rows: rows.to_vec(), dry_run: false })
    }

    fn undo_step(&mut self, import: i64) -> Option<Undone> {
        self.apply(UndoImport { import, now: WallMs(1) })
    }

    pub fn undo(&mut self, import: i64) -> Undone {
        let outcome = self.undo_step(import);
        while let Some(more) = outcome.as_ref().and_then(|_| self.undo_step(import)) {
            assert_eq!(more, Undone::default());
        }
        outcome.unwrap_or_default()
    }

    /// Each run, as `cluster job account start+hours GPU-hours`, once the database is found sound.
    pub fn runs(&self) -> Vec<String> {
        assert_eq!(self.0.ask(&self.1, &Viewer::Everything, Check {}).unwrap().lines(), [""; 0]);
        let sql =
            "SELECT format('%s %s %s %d+%d %g', cluster, job_id, account, start_ms / 3600000 - ?1,
                   (end_ms - start_ms) / 3600000, gpu_seconds / 3600)
                   FROM jobs JOIN (SELECT id, start_ms, end_ms FROM run) ON id = run_id ORDER BY 1";
        let mut select = self.0.connection.prepare(sql).unwrap();
        select
            .query_map([ORIGIN_S / HOUR_S], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    pub fn joules(&self) -> f64 {
        self.0
            .connection
            .query_row("SELECT sum(energy_joules) FROM jobs", [], |row| row.get(0))
            .unwrap()
    }
}

pub fn changed_fields(outcome: &Imported) -> Vec<&str> {
    outcome.differences.iter().map(|difference| &*difference.field).collect()
}

#[test]
fn a_resized_job_pays_for_each_allocation_whichever_of_its_nodes_report() {
    let on = |nodes: &str, facts| with(facts, |row| row.node_list = Some(nodes.into()));
    let first = on("n[1-2]", resizing(row(1, [0, 1, 3], 4)));
    let nodes = [
        measured(1, "n1", [1, 9]),
        measured(1, "n2", [1, 3]),
        report(on("n1", row(1, [0, 1, 9], 2))),
    ];
    for second_start in [1, 3] {
        let rows = [first.clone(), on("n1", row(1, [3, second_start, 9], 2))];
        for reported in 0..8 {
            let arrives = |at: &usize| reported >> at & 1 == 1;
            let [early, late] = [true, false].map(|is_early| {
                Vec::from_iter(
                    (0..3).filter(|at| arrives(at) == is_early).map(|at| nodes[at].clone()),
                )
            });
            let mut books = Books::new(&early);
            books.reconcile(&rows);
            assert_eq!(books.runs(), ["lab 1 physics 1+8 20"], "{reported:b}");
            books.0.ingest(&late).unwrap();
            let again = books.reconcile(&rows);
            assert_eq!((again.unchanged, changed_fields(&again)), (2, vec![]), "{reported:b}");
            assert_eq!(
                (books.runs(), books.joules()),
                (vec!["lab 1 physics 1+8 20".into()], 4000.0)
            );
        }
    }
}

#[test]
fn the_missing_part_of_a_resized_job_joins_the_others_and_can_be_taken_out_again() {
    let mut books = Books::new(&[]);
    books.import(&[resizing(row(1, [0, 1, 3], 8))]);
    books.import(&[row(1, [6, 6, 10], 1)]);
    let apart = books.runs();
    books.import(&[resizing(row(1, [3, 3, 6], 4))]);
    assert_eq!(books.runs(), ["lab 1 physics 1+9 32"]);
    books.undo(3);
    assert_eq!(books.runs(), apart);
    books.undo(2);
    assert_eq!(books.runs(), ["lab 1 physics 1+2 16"]);
}

#[test]
fn a_row_that_sacct_cut_neither_doubles_nor_shortens_a_measured_run() {
    let whole = [measured(1, "n1", [20, 30]), report(row(1, [19, 20, 30], 2))];
    for piece in [row(1, [19, 20, 24], 2), row(1, [19, 24, 30], 2)] {
        for early in 0..=2 {
            let mut books = Books::new(&whole[..early]);
            books.import(std::slice::from_ref(&piece));
            if early == 0 {
                books.0.ingest(&whole).unwrap();
            }
            assert_eq!(books.runs(), ["lab 1 physics 20+10 20"], "{early}: {piece:?}");
        }
    }
}

#[test]
fn a_cluster_is_the_same_in_other_letters_and_a_guessed_name_gives_way() {
    let on = |cluster: &str| with(row(1, [0, 1, 2], 1), |row| row.cluster = cluster.into());
    let mut books = Books::new(&[]);
    books.import(&[with(on("cluster"), |row| row.provenance.is_cluster_guessed = true)]);
    assert_eq!(changed_fields(&books.import(&[on("Lab")])), ["cluster"]);
    assert_eq!(books.import(&[on("lab")]).unchanged, 1);
    assert_eq!(books.runs(), ["lab 1 physics 1+1 1"]);

    // Two clusters can have like jobs, so a name that was given is only questioned.
    let remarks = books.import(&[on("typo")]).remarks;
    assert!(remarks[0].1.contains("also stored under the cluster `lab`"), "{remarks:?}");
    assert_eq!(books.undo(4).removed, 1);
    books.undo(3);
    books.undo(2);
    assert_eq!(books.runs(), ["cluster 1 physics 1+1 1"]);
}

#[test]
fn an_array_task_is_the_same_by_its_index_and_by_its_raw_id() {
    let by_index = [1, 2].map(|index| {
        let task = Member { leader_id: 40, index };
        with(row(task.stand_in_id(), [0, 1, 2], 1), |row| row.array = Some(task))
    });
    let by_raw_id = [41, 42]
        .map(|id| with(row(id, [0, 1, 2], 1), |row| row.provenance.may_be_array_task = true));
    let plain = row(43, [0, 1, 2], 1);
    for dumps in [[&by_index, &by_raw_id], [&by_raw_id, &by_index]] {
        let mut books = Books::new(&[]);
        books.import(std::slice::from_ref(&plain));
        for rows in dumps.iter().chain(&dumps) {
            books.import(&rows[..]);
        }
        assert_eq!(
            books.runs(),
            ["40_1", "40_2", "43"].map(|id| format!("lab {id} physics 1+1 1"))
        );
    }
}

#[test]
fn equal_hourly_runs_are_all_stored_at_once_or_one_by_one() {
    let hourly = Vec::from_iter((0..30).map(|hour| row(1, [2 * hour, 2 * hour, 2 * hour + 1], 1)));
    let mut books = Books::new(&[]);
    for rows in [&hourly[..1], &hourly[1..20], &hourly[20..21], &hourly[..]] {
        assert_eq!(books.import(rows).refused, []);
    }
    assert_eq!(books.runs().len(), 30);

    let mut books = Books::new(&[]);
    for row in hourly.chunks(1) {
        assert_eq!(books.reconcile(row).added, 1);
    }
}

#[test]
fn a_wrong_time_zone_is_refused_and_then_undone_or_overruled() {
    let [wrong, right] = [[5, 6, 9], [0, 1, 4]].map(|hours| [row(1, hours, 1)]);
    let mut books = Books::new(&[]);
    books.import(&wrong);
    assert!(books.import(&right).refused[0].1.contains("`gpuacct import --undo 1`"));
    books.undo(1);
    books.import(&right);
    assert_eq!(books.runs(), ["lab 1 physics 1+3 3"]);

    let mut books = Books::new(&[]);
    books.import(&wrong);
    assert_eq!(changed_fields(&books.reconcile(&right)), ["start", "end"]);
    assert_eq!((books.import(&wrong).refused.len(), books.undo(1)), (1, Undone::default()));
    assert_eq!(books.runs(), ["lab 1 physics 1+3 3"]);
}

#[test]
fn a_corrected_dump_says_what_changed_and_reconcile_wins_over_both() {
    let right = row(1, [0, 1, 3], 8);
    let wrong = with(row(1, [0, 1, 3], 80), |row| row.account = Some("typo".into()));
    let mut books = Books::new(&[]);
    books.import(std::slice::from_ref(&wrong));
    assert_eq!(
        changed_fields(&books.import(std::slice::from_ref(&right))),
        ["gpu_seconds", "account"]
    );
    assert_eq!(books.reconcile(&[right]).unchanged, 1);
    assert_eq!(books.import(&[wrong]).unchanged, 1);
    assert_eq!(books.runs(), ["lab 1 physics 1+2 16"]);
}

#[test]
fn an_undo_keeps_measurements_reports_and_what_later_imports_have_too() {
    let typo = |job_id| with(row(job_id, [0, 1, 3], 2), |row| row.account = Some("typo".into()));
    let mut books = Books::new(&[measured(1, "n1", [1, 3]), report(row(1, [0, 1, 3], 2))]);
    books.import(&[1, 2, 3, 4].map(typo));
    books.0.ingest(&[measured(2, "n1", [1, 3]), report(row(2, [0, 1, 3], 2))]).unwrap();
    books.import(&[typo(3)]);
    assert_eq!(books.undo(1), Undone { removed: 1, restored: 2, kept: 1, uncorrected: 0 });
    assert_eq!(books.runs(), ["lab 1 physics 1+2 4", "lab 2 physics 1+2 4", "lab 3 typo 1+2 4"]);
    assert_eq!(books.undo(2).removed, 1);
    assert_eq!((books.runs().len(), books.joules()), (2, 4000.0));
    for import in [2, 3] {
        assert!(books.0.apply(&books.1, UndoImport { import, now: WallMs(1) }).is_err());
    }
}

#[test]
fn an_undo_forgets_only_the_names_that_no_run_has_though_runs_arrive_between_its_steps() {
    let of =
        |job_id, name: &str| with(row(job_id, [0, 1, 3], 1), |it| it.account = Some(name.into()));
    let mut books = Books::new(&[]);
    books.import(&[of(1, "a"), of(2, "b"), of(3, "c"), of(4, "d"), of(5, "e")]);
    books.import(&[of(6, "typo"), of(7, "late"), of(8, "e")]);
    assert_eq!(books.undo_step(2).unwrap().removed, 3);
    assert_eq!(books.undo_step(2), Some(Undone::default()));
    books.0.ingest(&[report(of(9, "late"))]).unwrap();
    books.undo(2);
    let sql = "SELECT group_concat(name, ' ') FROM known_name WHERE kind = ?";
    let kind = gpuacct_units::known::Kind::Account as i64;
    let names: String = books.0.connection.query_row(sql, [kind], |row| row.get(0)).unwrap();
    assert_eq!(names, "a b c d e late");
}

#[test]
fn a_step_that_has_lost_its_suffix_is_no_run_and_no_correction() {
    let step = |hours| with(row(1, hours, 1), |row| row.user = None);
    let mut books = Books::new(&[]);
    books.import(&[row(1, [0, 1, 9], 2), step([1, 1, 2]), step([3, 3, 9]), step([4, 4, 5])]);
    assert_eq!(books.runs(), ["lab 1 physics 1+8 16"]);
}
