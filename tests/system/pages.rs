//! The job page and the dashboard, in a real browser.

use gpuacct_record::{Point, Record, Timeline, Xid};
use serde_json::{Value, json};

use crate::support::browser::Browser;
use crate::support::records::{Job, Site};
use crate::support::*;

const HOSTILE: &str = "<img src=x onerror=alert(1)>\"'</td></title><script>alert(2)</script>";

/// One job on `nodes` nodes of four GPUs, with noisy timelines. The fourth node is hot and slow.
fn wide_job(job_id: u32, nodes: u32) -> Vec<Record> {
    let job = Job::new(job_id, "alice", "physics", 0, 10)
        .with(|job| (job.gpus, job.busy_percent) = (4, Some(90)));
    let [Record::Segment(first), Record::Job(mut facts)] =
        <[Record; 2]>::try_from(job.records()).unwrap()
    else {
        panic!()
    };
    let node = |number: u32| {
        let mut segment = first.clone();
        segment.stay.node = format!("gpu-node-{number:04}");
        for gpu in &mut segment.gpus {
            let is_slow = number == 3;
            gpu.device.as_mut().unwrap().uuid = format!("GPU-{number}-{}", gpu.number);
            gpu.metrics.peak_temperature_c = Some(70);
            gpu.metrics.throttled_sw_thermal_ms =
                gpu.metrics.util_ms.map(|ms| ms * u64::from(is_slow));
            gpu.xids
                .extend(is_slow.then_some(Xid { at_ms: segment.start_ms + 9_000_000, code: 48 }));
            let point = |at: u32| Point {
                busy_percent: Some(((at * 37 + number * 11) % 100) as u8),
                peak_temperature_c: Some(70),
                throttle_bits: Some(if is_slow { Point::THERMAL } else { 0 }),
                ..Point::default()
            };
            gpu.timeline = Some(Timeline { step_s: 320, points: (0..113).map(point).collect() });
        }
        Record::Segment(segment)
    };
    (facts.name, facts.node_list, facts.gpus) = (Some(HOSTILE.into()), None, vec![]);
    (0..nodes).map(node).chain([Record::Job(facts)]).collect()
}

fn texts(browser: &mut Browser, selector: &str) -> Value {
    browser.eval(&format!(
        "[...document.querySelectorAll('{selector}')].map(it => it.textContent.trim())"
    ))
}

#[track_caller]
fn assert_stays_text(browser: &mut Browser) {
    assert_eq!(browser.eval("[document.images.length, document.scripts.length]"), json!([0, 1]));
    assert_says(
        browser.eval("document.body.innerText").as_str().unwrap(),
        "<img src=x onerror=alert(1)>",
    );
    browser.assert_well_behaved();
}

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
    assert_eq!(texts(&mut browser, "h2"), json!(["Findings", "Over time", "Each GPU"]));
    assert_says(&texts(&mut browser, ".finding").to_string(), "gpu-node-0003 was out of line");
    assert_eq!(texts(&mut browser, "figcaption b")[0], "Busy time, a row for each GPU");
    let charted = texts(&mut browser, "article > h3");
    assert_eq!(
        (charted.as_array().unwrap().len(), &charted[0]),
        (8, &json!("gpu-node-0003 GPU 0"))
    );
    assert_eq!(texts(&mut browser, "text.mark"), json!(vec!["Xid 48"; 4]));
    assert_eq!(browser.eval("document.querySelectorAll('.charts .plot .band').length"), 8);
    assert_stays_text(&mut browser);
}

#[test]
fn the_dashboard_has_four_views_and_its_tables_sort() {
    let job = |id, user, hours, busy| {
        Job::new(id, user, HOSTILE, 0, hours)
            .with(|job| (job.busy_percent, job.facts.name) = (busy, Some(HOSTILE.into())))
    };
    let site = Site::new(&[
        job(1, "alice", 9, Some(10)),
        job(2, "bob", 100, Some(5)),
        job(3, "carol", 20, None),
    ]);
    site.configure(
        "timezone = 'UTC'\n[billing]\ncurrency = 'EUR'\n[[billing.rate]]\nper_gpu_hour = 20",
    );
    site.sh("gpuacct dashboard --month 2026-03 --html site.html").ok();
    let mut browser = need!(Browser::open(&site.path("site.html")));
    assert_eq!(
        browser.eval("[...document.querySelectorAll('section')].map(it => it.id)"),
        json!(["overview", "nodes", "consumers", "supply"])
    );
    assert_eq!(
        texts(&mut browser, ".bars span"),
        json!(["low-utilization", "2,062 EUR (103.10 GPU-h)"])
    );

    let mut click = |title: &str| {
        browser.eval(&format!(
            "{{ const table = [...document.querySelectorAll('table')].find(it => it.rows[0].cells[0].textContent == 'User');
               [...table.querySelectorAll('button')].find(it => it.textContent == '{title}').click();
               [...table.tBodies[0].rows].map(row => row.cells[0].textContent).join() }}"
        ))
    };
    assert_eq!(
        [click("Cost"), click("Cost"), click("User")],
        ["bob,carol,alice", "alice,carol,bob", "alice,bob,carol"]
    );
    assert_eq!([click("Efficiency"), click("Efficiency")], ["alice,bob,carol", "bob,alice,carol"]);
    assert_stays_text(&mut browser);
}

#[test]
fn the_dashboard_of_ten_thousand_gpus_is_under_two_megabytes() {
    let site = Site::new(&[]);
    site.ingest(&wide_job(1, 2500));
    site.sh("gpuacct dashboard --month 2026-03 --html site.html").ok();
    assert!(site.path("site.html").metadata().unwrap().len() < 2_000_000);
    let mut browser = need!(Browser::open(&site.path("site.html")));
    assert_eq!(browser.eval("document.querySelectorAll('.specks i').length"), 10_000);
    browser.assert_well_behaved();
}
