//! The job page and the dashboard, in a real browser.

mod dashboard;
mod job;

use gpuacct_record::{GpuSegment, Point, Record, Timeline, Xid};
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

/// The GPUs in the records of a [`Job`].
fn gpus_of(records: &mut [Record]) -> &mut [GpuSegment] {
    let Record::Segment(segment) = &mut records[0] else { panic!("no segment") };
    &mut segment.gpus
}

/// Runs a command of gpuacct with `--html`, and opens its page.
fn open(site: &Site, words: &str) -> Result<Browser, String> {
    site.sh(&format!("gpuacct {words} --html page.html")).ok();
    Browser::open(&site.path("page.html"))
}

/// The text that a reader can see in the first element that matches.
fn visible(browser: &mut Browser, selector: &str) -> String {
    let text = browser.eval(&format!("document.querySelector('{selector}').innerText"));
    text.as_str().unwrap_or_else(|| panic!("there is no {selector}")).into()
}
