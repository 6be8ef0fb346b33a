//! The job page.

use gpuacct_record::{IdleStretches, Member, Point, Record, Status, StepId, Timeline, Xid};
use serde_json::json;

use super::{HOSTILE, assert_stays_text, gpus_of, open, texts, visible, wide_job};
use crate::support::browser::Browser;
use crate::support::records::{Job, Site};
use crate::support::*;

#[test]
fn a_job_of_512_gpus_gets_its_findings_a_heat_map_and_its_outliers() {
    let site = Site::new(&[]);
    site.ingest(&wide_job(1, 128));
    site.sh("gpuacct job 1 --html job.html").ok();
    assert!(site.path("job.html").metadata().unwrap().len() < 2_000_000);
    let terminal = site.sh("LC_ALL=C gpuacct job 1").ok();
    assert!(
        terminal.lines().count() < 80
            && terminal.lines().all(|line| line.is_ascii() && line.len() <= 80),
        "{terminal}"
    );
    assert_says(&site.sh("LC_ALL=C.UTF-8 gpuacct job 1").ok(), "▅");

    let mut browser = need!(Browser::open(&site.path("job.html")));
    assert_says(&texts(&mut browser, ".finding").to_string(), "gpu-node-0003 was out of line");
    assert_eq!(
        texts(&mut browser, ":is(.timeline, .heat[open]) figcaption b"),
        json!(["All 512 GPUs, %", "Busy time, a row for each GPU"])
    );
    let drawn = texts(&mut browser, ".gpu[open] summary");
    assert_eq!(drawn.as_array().unwrap().len(), 2);
    assert_says(drawn[0].as_str().unwrap(), "gpu-node-0003 GPU 0 stands out");
    assert_eq!(texts(&mut browser, ".timeline text.mark"), json!(["Xid 48"]));
    assert_eq!(browser.eval("document.querySelectorAll('.charts .plot .band').length"), 8);
    assert_eq!(texts(&mut browser, "text.outlier"), json!(["gpu-node-0003 GPU 0"]));
    assert_stays_text(&mut browser);
}

#[test]
fn a_gpu_that_stops_answering_is_unknown_and_not_idle() {
    for fault in ["absurd", "lost"] {
        let machine = Machine::new("h100,h100");
        std::fs::write(machine.path("gpuacct.toml"), "[findings]\nmin_runtime = '1s'").unwrap();
        let script = format!(
            "gpusim load 6 --on 0,1 --busy 90; gpusim fault 1 {fault}; gpusim load 16 --on 0 --busy 0"
        );
        machine.sh(&format!("gpuacct run --html page.html -- sh -c '{script}'")).ok();
        let mut browser = need!(Browser::open(&machine.path("page.html")));
        let gaps = browser.eval(
            "[...document.querySelectorAll('.timeline, .gpu[open] figure:first-child')].map(it => it.querySelectorAll('.plot .gap').length)",
        );
        assert!(number(&gaps[0]) > 0.0 && number(&gaps[1]) > 0.0, "{fault}: {gaps}");
        let page = visible(&mut browser, "main");
        assert_says(&page, "unknown");
        assert_says(&page, "Not judged");
        assert!(!page.contains("idle-tail"), "{page}");
    }
}

#[test]
fn the_idle_end_of_one_gpu_is_not_blamed_on_a_job_whose_other_gpu_is_unknown() {
    let site = Site::new(&[]);
    let mut records = Job::new(1, "alice", "physics", 0, 10).with(|job| job.gpus = 2).records();
    let [idle, silent] = gpus_of(&mut records) else { panic!() };
    let five_hours_ms = 5 * 3_600_000;
    idle.idle = Some(IdleStretches {
        leading_ms: 0,
        trailing_ms: five_hours_ms,
        longest_ms: five_hours_ms,
    });
    silent.metrics.util_ms = Some(five_hours_ms);
    for (gpu, later) in [(idle, Some(0)), (silent, None)] {
        let points =
            [Some(100), later].map(|busy_percent| Point { busy_percent, ..Point::default() });
        gpu.timeline = Some(Timeline { step_s: 5 * 3600, points: points.into() });
    }
    site.ingest(&records);
    assert!(!site.sh("gpuacct job 1").ok().contains("idle-tail"));
    let mut browser = need!(open(&site, "job 1"));
    assert_says(&visible(&mut browser, ".verdict"), "some of the GPUs were not measured");
    assert_eq!(
        texts(&mut browser, "figcaption"),
        json!([
            "All 2 GPUs, %busy, on averageunknown",
            "Activity, %busyunknown",
            "Activity, %busy"
        ])
    );
}

#[test]
fn one_unused_gpu_of_forty_is_named_and_gets_a_smaller_request() {
    let site = Site::new(&[]);
    let job = Job::new(1, "alice", "physics", 0, 10)
        .with(|job| (job.gpus, job.gpu_type, job.busy_percent) = (8, "h100", Some(90)));
    for node in 1..=5 {
        let mut records =
            job.clone().with(|job| job.facts.node_list = Some(format!("n{node}"))).records();
        for gpu in gpus_of(&mut records) {
            let is_unused = (node, gpu.number) == (3, 5);
            gpu.metrics.busy_ms = gpu.metrics.busy_ms.map(|ms| if is_unused { 0 } else { ms });
            let point =
                Point { busy_percent: Some(if is_unused { 0 } else { 90 }), ..Point::default() };
            gpu.timeline = Some(Timeline { step_s: 3600, points: vec![point; 10] });
        }
        site.ingest(&records[..1]);
    }
    site.add(&[job.with(|job| {
        (job.gpus, job.busy_percent, job.facts.node_list) = (40, None, Some("n[1-5]".into()));
    })]);
    let mut browser = need!(open(&site, "job 1"));
    assert_eq!(texts(&mut browser, ".finding code"), json!(["#SBATCH --gpus=h100:39"]));
    assert_eq!(texts(&mut browser, "text.outlier"), json!(["n3 GPU 5"]));
    assert_eq!(visible(&mut browser, ".heat figure").matches(" GPU ").count(), 40);
    assert_says(&visible(&mut browser, ".sorts"), "n3\t5\t");
}

#[test]
fn an_array_has_its_totals_its_causes_its_spread_and_every_task() {
    let task = |index: u32| {
        Job::new(100 + index, "alice", "physics", 0, 2).with(|job| {
            job.facts.array = Some(Member { leader_id: 100, index });
            job.busy_percent = Some(if index < 13 { 90 } else { 0 });
        })
    };
    let site = Site::new(&Vec::from_iter((0..16).map(task)));
    let mut browser = need!(open(&site, "job 100"));
    assert_eq!(texts(&mut browser, "h1"), json!(["Array 100  job100", "Job 100_13  job113"]));
    assert_says(&visible(&mut browser, ".figures"), "16 COMPLETED");
    assert_says(&visible(&mut browser, ".figures"), "32.00");
    assert_says(&visible(&mut browser, ".counted"), "in 3 runs");
    assert_says(&visible(&mut browser, ".counted"), "100_13, 100_14, 100_15");
    assert_says(&visible(&mut browser, ".spread"), "Efficiency\t0.0%\t90.0%\t90.0%");
    assert_eq!(visible(&mut browser, ".sorts").matches("100_").count(), 16);
    let is_cut = "(it => it.scrollHeight > it.clientHeight)(document.querySelector('.scroll'))";
    assert_eq!(browser.eval(is_cut), false);
    browser.assert_well_behaved();
}

#[test]
fn a_healthy_job_is_told_from_one_that_was_not_judged() {
    let job =
        |id, user| Job::new(id, user, "physics", 0, 2).with(|job| job.busy_percent = Some(90));
    let short = job(3, "alice").with(|job| job.facts.end_s = Some(job.facts.start_s + 60));
    let site = Site::new(&[job(1, "alice"), job(2, "carol"), short]);
    site.configure("timezone = 'UTC'\n[findings]\nexempt.users = ['carol']");
    let dump = "JobID|Cluster|User|State|Start|End|NodeList|AllocTRES\n\
                4|lab|bob|COMPLETED|1772400000|1772407200|n1|gres/gpu=4\n";
    std::fs::write(site.path("dump"), dump).unwrap();
    site.sh("gpuacct import dump").ok();
    let page = |id| site.sh(&format!("gpuacct job {id} --html -")).ok();
    assert_says(&page(1), "No problems found.");
    assert_says(&page(2), "Not judged, because the site exempts this job.");
    assert_says(&page(3), "Not judged, because the run time is under 00:05:00.");
    let imported = page(4);
    for part in ["Not judged, because too little", "4 GPUs", "the job was imported"] {
        assert_says(&imported, part);
    }
    assert!(!imported.contains("has not reported"));
}

#[test]
fn a_running_job_says_how_old_its_data_is() {
    let site = Site::new(&[]);
    let mut records = Job::new(1, "alice", "physics", 0, 2).records();
    let Record::Segment(segment) = &mut records[0] else { panic!() };
    segment.status = Status::Running;
    site.ingest(&records[..1]);
    let page = site.sh("gpuacct job 1 --html -").ok();
    assert_says(&page, "Its data goes up to 2026-03-01 02:00:00, which was ");
    assert_says(&page, " days");
}

/// Ten hours on eight GPUs: four of preprocessing, and six of training that leaves the last GPU idle.
fn job_with_steps() -> Vec<Record> {
    let job = Job::new(1, "alice", "physics", 0, 10)
        .with(|job| (job.gpus, job.busy_percent) = (8, Some(54)));
    let mut records = job.records();
    let Record::Segment(segment) = &mut records[0] else { panic!() };
    let at_ms = |hours: i64| job.facts.start_s * 1000 + hours * 3_600_000;
    *segment = (segment.clone())
        .with_step(StepId::Number(0), Some(&HOSTILE[..40]), at_ms(0)..at_ms(4), 0)
        .with_step(StepId::Number(1), Some("train"), at_ms(4)..at_ms(10), 90);
    segment.steps.kept[0].name = Some("prepare".into());
    segment.steps.kept[1].gpus[7].busy_ms = Some(0);
    segment.gpus[7].metrics.busy_ms = Some(0);
    for gpu in &mut segment.gpus {
        let point = |hour| Point {
            busy_percent: Some(if hour < 4 || gpu.number == 7 { 0 } else { 90 }),
            ..Point::default()
        };
        gpu.timeline = Some(Timeline { step_s: 3600, points: (0..10).map(point).collect() });
        gpu.idle = Some(IdleStretches { leading_ms: 4 * 3_600_000, ..IdleStretches::default() });
    }
    records
}

#[test]
fn one_screen_tells_a_jobs_story_and_gives_its_values_to_mouse_finger_and_keys() {
    let site = Site::new(&[]);
    site.ingest(&job_with_steps());
    let mut browser = need!(open(&site, "job 1"));
    browser.resize(1280, 800);
    let bottom = browser.eval("document.querySelector('.findings').getBoundingClientRect().bottom");
    assert!(number(&bottom) < 800.0, "{bottom}");
    assert_eq!(texts(&mut browser, ".lane"), json!(["Idle before the work"]));
    assert_eq!(texts(&mut browser, ".steps span")[1], "1 train · 78.8%");
    assert_eq!(texts(&mut browser, ".gpu[open] summary"), json!(["n1 GPU 7 stands out 0.0% busy"]));
    let targets = "[...document.querySelectorAll('.where a')].map(it => document.querySelector(it.hash).className)";
    assert_eq!(browser.eval(&format!("{targets}.filter(it => it == 'gpu').length")), 7);
    let broken =
        "[...document.querySelectorAll('a')].filter(it => !document.querySelector(it.hash))";
    assert_eq!(browser.eval(&format!("{broken}.length")), 0);

    let after = |browser: &mut Browser, event: &str| {
        browser.eval(&format!("document.querySelector('.pane').dispatchEvent(new {event})"));
        visible(browser, ".reading")
    };
    let key = |name| format!("KeyboardEvent('keydown', {{bubbles: true, key: '{name}'}})");
    let tap = after(&mut browser, "PointerEvent('pointerdown', {bubbles: true, clientX: 120})");
    assert!(tap.starts_with("00:00:00 to 01:00:00 · step 0, prepare"), "{tap}");
    assert!(tap.ends_with("0% busy · Idle before the work"), "{tap}");
    after(&mut browser, &key("End"));
    assert_eq!(
        after(&mut browser, &key("ArrowLeft")),
        "08:00:00 to 09:00:00 · step 1, train · 79% busy, from 0% on n1 GPU 7 to 90%"
    );
    assert_stays_text(&mut browser);
}

#[test]
fn a_requeued_job_opens_on_its_latest_attempt() {
    let attempt = |restarts: u32| {
        Job::new(1, "alice", "physics", 3 * i64::from(restarts), 2).with(|job| {
            job.facts.restart_count = Some(restarts);
            job.facts.state = Some(if restarts < 5 { "REQUEUED" } else { "COMPLETED" }.into());
            job.busy_percent = Some(10 * u64::from(restarts));
        })
    };
    let site = Site::new(&Vec::from_iter((0..6).map(attempt)));
    let mut browser = need!(open(&site, "job 1"));
    assert_eq!(browser.eval("document.title"), "Job 1, attempt 6 job1");
    assert_eq!(texts(&mut browser, "h1")[0], "Job 1, attempt 6  job1");
    assert_says(&visible(&mut browser, ".attempts"), "Other attempts: 5 (REQUEUED), 4 (REQUEUED)");
    assert_eq!(visible(&mut browser, "#runs").matches("REQUEUED").count(), 5);
}

#[test]
fn an_array_shows_the_task_that_had_a_hardware_fault() {
    let site = Site::new(&[]);
    for index in 0..18 {
        let job = Job::new(100 + index, "alice", "physics", 0, 2)
            .with(|job| job.facts.array = Some(Member { leader_id: 100, index }));
        let mut records = job.records();
        let xid = Xid { at_ms: job.facts.start_s * 1000, code: 48 };
        gpus_of(&mut records)[0].xids.extend((index == 12).then_some(xid));
        site.ingest(&records);
    }
    let page = site.sh("gpuacct job 100 --html -").ok();
    for part in ["In 100_12: n1 GPU 0: Xid 48.", "should be run again", "<h1>Job 100_12"] {
        assert_says(&page, part);
    }
    assert_says(&site.sh("gpuacct job 100").ok(), "hardware-fault in 1 (100_12)");
}
