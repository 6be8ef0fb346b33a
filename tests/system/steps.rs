//! What the reports make of steps and programs, from made-up records.

use std::ops::Range;

use gpuacct_record::{Fraction, Record, Segment, StepId};
use serde_json::json;

use crate::support::records::{Job, Site};
use crate::support::*;

const MARCH: &str = "-a --month 2026-03";

/// A step's id and program, its hours in the job, and how busy it was.
type Plan<'a> = (StepId, Option<&'a str>, Range<i64>, u64);

fn records(job: Job, steps: &[Plan], change: impl FnOnce(&mut Segment)) -> Vec<Record> {
    let mut records = job.records();
    let Record::Segment(segment) = &mut records[0] else { panic!("no segment") };
    for (id, program, hours, busy_percent) in steps {
        let [start_ms, end_ms] =
            [hours.start, hours.end].map(|it| segment.start_ms + it * 3_600_000);
        *segment = segment.clone().with_step(*id, *program, start_ms..end_ms, *busy_percent);
    }
    change(segment);
    records
}

/// Job 1 preprocesses, trains and evaluates. Job 2 runs two programs in its script. Job 3 has no steps.
fn site() -> Site {
    let site = Site::new(&[Job::new(3, "bob", "bio", 0, 1)]);
    let pipeline = [
        (StepId::Number(0), None, 0..3, 0),
        (StepId::Number(1), Some("train.py"), 3..8, 92),
        (StepId::Number(2), Some("evaluate.py"), 8..9, 30),
    ];
    let job = Job::new(1, "alice", "physics", 0, 10).with(|job| job.gpus = 2);
    site.ingest(&records(job, &pipeline, |it| it.steps.kept[0].name = Some("preprocess".into())));
    let script =
        [(StepId::Batch, Some("gmx"), 0..3, 10), (StepId::Batch, Some("plot.py"), 3..4, 2)];
    let job = Job::new(2, "bob", "bio", 0, 4).with(|job| job.busy_percent = Some(8));
    site.ingest(&records(job, &script, |it| it.steps.omitted = 9998));
    site
}

#[track_caller]
fn assert_steps_add_up(site: &Site, job: u32) {
    let run = &site.sh(&format!("gpuacct job {job} --json")).json()["rows"][0];
    for figure in ["gpu_seconds", "busy_gpu_seconds", "energy_joules"] {
        let steps = run["steps"].as_array().unwrap().iter();
        assert_near(&run[figure], steps.map(|step| number(&step[figure])).sum(), 1e-6);
    }
}

#[test]
fn a_job_shows_its_steps_which_add_up_with_the_remainder() {
    let site = site();
    let shown = site.sh("gpuacct job 1 | tr -s ' '").ok();
    assert_says(&shown, " 0 preprocess - 03:00:00 0.0% 1.0 GiB 600.00 Wh\n");
    assert_says(&shown, " 1 train.py train.py 05:00:00 92.0% 1.0 GiB 1.00 kWh\n");
    assert_says(&shown, " remainder - - - 10.0% - 200.00 Wh\n");
    assert_says(&site.sh("gpuacct job 2").ok(), "9998 smaller steps");
    let rows = &site.sh("gpuacct job 1 3 --json").json()["rows"];
    assert_eq!(column(&rows[0]["steps"], "step"), json!(["0", "1", "2", "remainder"]));
    assert_eq!(rows[1]["steps"], json!([]));
    assert_steps_add_up(&site, 1);
    assert_steps_add_up(&site, 2);
}

#[test]
fn steps_that_overlap_on_a_share_are_estimates_and_still_add_up() {
    let site = Site::new(&[]);
    let steps =
        [(StepId::Number(0), Some("a"), 0..2, 40), (StepId::Number(1), Some("b"), 1..3, 45)];
    site.ingest(&records(Job::new(1, "alice", "physics", 0, 3), &steps, |segment| {
        segment.gpus[0].share = Fraction { parts: 1, of: 7 };
        segment.steps.kept.iter_mut().for_each(|step| step.is_estimate = true);
    }));
    assert_steps_add_up(&site, 1);
    assert_says(&site.sh("gpuacct job 1").ok(), "~ The split between steps is an estimate");
}

#[test]
fn a_steps_id_shows_that_step_or_says_why_not() {
    let site = site();
    let step = site.sh("gpuacct 1.1 | tr -s ' '").ok();
    for part in ["Step 1.1 train.py\n", "92.0%", "Energy 1.00 kWh", "n1 1 92.0% 1.0 GiB 500.00 Wh"]
    {
        assert_says(&step, part);
    }
    assert!(!step.contains("preprocess"), "{step}");
    let script = site.sh("gpuacct job 2.batch | tr -s ' '").ok();
    for part in ["Run time 04:00:00", "8.0%", "batch gmx 03:00:00 10.0%"] {
        assert_says(&script, part);
    }
    let steps = &site.sh("gpuacct job 1.1 1.2 --json").json()["rows"][0]["steps"];
    assert_eq!(column(steps, "program"), json!(["train.py", "evaluate.py"]));

    for (id, status, words) in [
        ("1.7", 1, "no such step held a GPU"),
        ("1.batch", 1, "the job's recorded steps are 0, 1"),
        ("2.500", 1, "it is in the remainder"),
        ("3.0", 0, "no steps of job 3 are recorded, so this is the whole job"),
        ("1.bacth", 2, "a step is a number, `batch`"),
    ] {
        let said = site.sh(&format!("gpuacct job {id} 2>&1; echo status $?")).ok();
        assert_says(&said, words);
        assert_says(&said, &format!("status {status}"));
    }
}

#[test]
fn a_run_counts_under_its_main_program() {
    let site = site();
    let lines = |words: &str| site.sh(&format!("gpuacct {words} {MARCH} -P -n"));
    for _ in ["from the ledger", "with rollups"] {
        let report = lines("report --by program -o program,jobs,gpu_hours").ok();
        assert_eq!(report, "train.py|1|20\ngmx|1|4\n|1|1\n");
        let report = lines("report --by user,name -o user,name,gpu_hours").ok();
        assert_eq!(report, "alice|job1|20\nbob|job2|4\nbob|job3|1\n");
        assert_eq!(lines("underused --by program -o program,jobs").ok(), "train.py|1\ngmx|1\n");
        assert_eq!(lines("jobs --program 'GMX,tr*' -o job_id,program").ok(), "1|train.py\n2|gmx\n");
        site.sh("gpuacct db rebuild && gpuacct db check").ok();
    }
    assert_says(&lines("jobs --program trian.py").stderr, "did you mean `train.py`");
    assert_says(&lines("jobs --program plot.py").stderr, "the main program of no job");
}

#[test]
fn on_several_nodes_the_program_with_the_most_gpu_time_is_the_main_one() {
    let site = Site::new(&[]);
    for (node, program, hours) in
        [("n1", "server.py", 3), ("n2", "worker.py", 2), ("n3", "worker.py", 2)]
    {
        let job =
            Job::new(1, "alice", "physics", 0, 3).with(|it| it.facts.node_list = Some(node.into()));
        site.ingest(
            &records(job, &[(StepId::Number(0), Some(program), 0..hours, 50)], |_| {})[..1],
        );
    }
    let report =
        site.sh(&format!("gpuacct report {MARCH} --by program -P -n -o program,jobs,gpu_hours"));
    assert_eq!(report.ok(), "worker.py|1|9\n");
    let steps = &site.sh("gpuacct job 1 --json").json()["rows"][0]["steps"];
    assert_eq!(column(steps, "program"), json!(["worker.py", null]));
}

#[test]
fn the_names_stay_text_and_go_when_their_job_is_pruned() {
    let site = Site::new(&[]);
    let name = format!("=1+1\x1b[2J\n{}", "\u{8a08}".repeat(18));
    let steps = [(StepId::Number(0), Some(name.as_str()), 0..1, 50)];
    site.ingest(&records(Job::new(1, "alice", "physics", 0, 1), &steps, |_| {}));
    let shown =
        site.sh(&format!("gpuacct 1; gpuacct 1.0; gpuacct report {MARCH} --by program")).ok();
    assert!(shown.contains("=1+1?[2J") && !shown.contains('\x1b'), "{shown}");
    let job = site.sh("gpuacct 1").ok();
    assert!(job.lines().all(|line| gpuacct_units::text::width(line) <= 80), "{job}");
    assert_says(&site.sh(&format!("gpuacct jobs {MARCH} --csv -o program")).ok(), "'=1+1");

    let count = "sqlite3 -readonly gpuacct.db .dump | grep -c =1+1 || true";
    assert_eq!(site.sh(&format!("gpuacct db prune --timelines 1d >&2; {count}")).ok(), "1\n");
    assert_eq!(site.sh(&format!("gpuacct db prune --jobs 1d >&2; {count}")).ok(), "0\n");
}
