//! The dashboard.

use gpuacct_record::{Device, InventoryItem, NodeReport, Record, Xid};
use serde_json::json;

use super::{HOSTILE, assert_stays_text, gpus_of, open, texts, visible, wide_job};
use crate::support::browser::Browser;
use crate::support::records::{Job, MARCH_S, Site};
use crate::support::*;

const MARCH: &str = "dashboard --month 2026-03";
const PRICED: &str =
    "timezone = 'UTC'\n[billing]\ncurrency = 'EUR'\n[[billing.rate]]\nper_gpu_hour = 2";

/// A node of four cards, which Slurm could hand out from the start of March.
fn inventory(node: String) -> Record {
    let card = |number| InventoryItem {
        number: Some(number),
        gpu_type: Some("a100".into()),
        device: Device { uuid: format!("GPU-{number}"), ..Device::default() },
        ..InventoryItem::default()
    };
    let gpus = (0..4).map(card).collect();
    Record::Node(NodeReport { cluster: "lab".into(), node, observed_ms: MARCH_S * 1000, gpus })
}

/// A month on 60 nodes. 230 efficient users have 440 GPU-hours each, and `idler` has 400 idle ones.
/// Seven nodes have a failing card. That of `n7` has only corrected ECC errors.
fn busy_site() -> Site {
    let mut records = Vec::from_iter((1..=60).map(|node| inventory(format!("n{node}"))));
    for id in 0..231 {
        let is_idler = id == 230;
        let user = if is_idler { "idler".into() } else { format!("user-with-a-long-name-{id}") };
        let account = format!("project{}", id % 40);
        let job = Job::new(
            id + 1,
            &user,
            &account,
            i64::from(id / 60) * 180,
            if is_idler { 100 } else { 110 },
        );
        let job = job.with(|job| {
            (job.gpus, job.busy_percent) = (4, Some(if is_idler { 0 } else { 90 }));
            job.facts.node_list = Some(format!("n{}", id % 60 + 1));
            job.facts.submit_s = Some(job.facts.start_s - 60);
        });
        let mut own = job.records();
        let card = &mut gpus_of(&mut own)[2];
        match id {
            0..6 => card.xids.push(Xid { at_ms: MARCH_S * 1000 + 1, code: 79 }),
            6 => card.metrics.ecc_corrected_errors = Some(5000),
            _ => {}
        }
        records.extend(own);
    }
    let site = Site::new(&[]);
    site.configure(PRICED);
    site.ingest(&records);
    site
}

/// A script that finds the table whose first column has this title.
fn table(first_title: &str) -> String {
    format!(
        "[...document.querySelectorAll('table')].find(it => it.rows[0].cells[0].textContent == '{first_title}')"
    )
}

/// The first cell of each row that the table shows.
fn shown_names(browser: &mut Browser, first_title: &str) -> Vec<String> {
    let rows = format!("[...{}.tBodies[0].rows]", table(first_title));
    let names =
        format!("{rows}.filter(row => row.offsetHeight).map(row => row.cells[0].innerText)");
    serde_json::from_value(browser.eval(&names)).unwrap()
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
        json!(["overview", "supply", "consumers", "nodes"])
    );
    assert_eq!(
        texts(&mut browser, ".bars span"),
        json!(["Idle most of the time low-utilization", "2,062 EUR (103.10 GPU-hours)"])
    );

    let mut click = |title: &str| {
        browser.eval(&format!(
            "{{ const table = [...document.querySelectorAll('table')].find(it => it.rows[0].cells[0].textContent == 'User');
               [...table.querySelectorAll('th')].find(it => it.textContent == '{title}').click();
               [...table.tBodies[0].rows].map(row => row.cells[0].textContent).join() }}"
        ))
    };
    assert_eq!(
        [click("Cost, EUR"), click("Cost, EUR"), click("User")],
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

#[test]
fn every_failing_card_is_named_and_its_node_is_marked() {
    let site = busy_site();
    let mut browser = need!(open(&site, MARCH));
    let nodes = Vec::from_iter((1..=7).map(|node| format!("n{node}")));
    for selector in [".answers", ".finding.severe"] {
        let text = visible(&mut browser, selector);
        for node in &nodes {
            assert_says(&text, &format!("{node} GPU 2"));
        }
    }
    let marked = Vec::from_iter(nodes.iter().map(|node| format!("{node}!")));
    assert_eq!(texts(&mut browser, ".specks .flag"), json!(marked));
    assert_eq!(shown_names(&mut browser, "Node")[..7], nodes);
}

#[test]
fn the_worst_waster_is_never_cut_from_a_table() {
    let site = busy_site();
    let mut browser = need!(open(&site, MARCH));
    let at_first = shown_names(&mut browser, "User");
    assert!(at_first.len() == 10 && at_first.contains(&"idler".into()), "{at_first:?}");
    let users = table("User");
    browser.eval(&format!(
        "[...{users}.rows[0].cells].find(it => it.textContent == 'Wasted GPU-hours').click()"
    ));
    assert_eq!(shown_names(&mut browser, "User")[0], "idler");
    browser.eval(&format!("{users}.closest('.table').querySelector('.more').click()"));
    assert_eq!(shown_names(&mut browser, "User").len(), 200);
}

#[test]
fn the_answers_fit_the_first_screen_and_the_report_fits_a_few_sheets() {
    let site = busy_site();
    let mut browser = need!(open(&site, MARCH));
    assert_says(&visible(&mut browser, ".answers"), "a100: more are not needed.");
    for (width_px, height_px) in [(1280, 720), (390, 844)] {
        browser.resize(width_px, height_px);
        let fits =
            "document.querySelector('.answers').getBoundingClientRect().bottom < innerHeight";
        assert_eq!(browser.eval(fits), true, "at {width_px} px");
    }
    let sheets = browser.a4_pages();
    assert!((2..=4).contains(&sheets), "{sheets} sheets");
    // Chromium repeats a table's heading on each sheet only if it is plain text.
    assert_eq!(browser.eval("document.querySelectorAll('thead th > *').length"), 0);
}

#[test]
fn a_phone_shows_a_name_and_its_waste_together() {
    let site = busy_site();
    let mut browser = need!(open(&site, MARCH));
    browser.resize(390, 844);
    for first_title in ["Project", "User", "Job"] {
        let script = format!(
            "{{ const table = {}, heads = [...table.rows[0].cells];
               const waste = heads.find(it => it.textContent == 'Wasted GPU-hours');
               const isInView = waste.getBoundingClientRect().right <= innerWidth;
               table.parentElement.scrollLeft = 1000;
               [isInView, table.rows[1].cells[0].getBoundingClientRect().left >= 0] }}",
            table(first_title)
        );
        assert_eq!(browser.eval(&script), json!([true, true]), "{first_title}");
    }
    browser.assert_well_behaved();
}

#[test]
fn an_outsider_gets_plain_headings_a_currency_and_dates() {
    let site = busy_site();
    let mut browser = need!(open(&site, "dashboard -S 2026-03-01"));
    let headings = texts(&mut browser, "th");
    let has = |heading: &str| headings.as_array().unwrap().contains(&heading.into());
    assert!(["Least allocated card", "Cost, EUR", "Wasted cost, EUR"].into_iter().all(has));
    assert!(!["Least", "Min alloc", "Cost", "Wasted GPU-h"].into_iter().any(has));
    assert_says(&visible(&mut browser, "h1 + p"), "GPU jobs from 2026-03-01 to 20");
    assert_says(&texts(&mut browser, "td").to_string(), "\"No GPU was used\"");
}

#[test]
fn waste_in_gpus_names_the_span_that_has_data() {
    let idle = Job::new(1, "alice", "physics", 0, 31 * 24)
        .with(|job| (job.gpus, job.busy_percent) = (4, Some(0)));
    let page = Site::new(&[idle]).sh("gpuacct dashboard -S 2026-01-01 -E 2026-04-01 --html -").ok();
    assert_says(&page, "There is data only from 2026-03-01 to 2026-03-31.");
    assert_says(&page, "4.00 GPUs doing nothing from 2026-03-01 to 2026-03-31.");
}

#[test]
fn growing_waits_at_a_quarter_of_capacity_get_a_conclusion_and_no_warning() {
    let of_day = |day: i64| {
        Job::new(day as u32 + 1, "alice", "physics", day * 24, 24)
            .with(|job| job.facts.submit_s = Some(job.facts.start_s - day * 60))
    };
    let site = Site::new(&Vec::from_iter((0..31).map(of_day)));
    site.ingest(&[inventory("n1".into())]);
    let page = site.sh(&format!("gpuacct {MARCH} --html -")).ok();
    assert_says(&page, "a100: more are not needed.");
    assert!(!page.contains("waits-growing"));
}

#[test]
fn time_that_was_not_measured_is_not_drawn_as_idle() {
    let unmeasured = Job::new(2, "bob", "physics", 240, 240)
        .with(|job| (job.gpus, job.busy_percent) = (4, None));
    let site = Site::new(&[Job::new(1, "alice", "physics", 0, 240), unmeasured]);
    site.ingest(&[inventory("n1".into())]);
    let mut browser = need!(open(&site, MARCH));
    assert_says(&visible(&mut browser, "figcaption"), "allocated, not measured");
    assert_eq!(texts(&mut browser, ".tile p:first-of-type"), json!(vec!["Use -"; 4]));
}

#[test]
fn the_page_of_an_account_leads_with_its_users_and_that_of_a_user_with_their_jobs() {
    let site = busy_site();
    let mut browser = need!(open(&site, &format!("{MARCH} -A project30")));
    assert_eq!(texts(&mut browser, "h2"), json!(["Use and waste", "Use over time", "Hardware"]));
    let has_work = "document.querySelector('.plot .solid').getBBox().height > 0";
    assert_eq!(browser.eval(has_work), true);
    assert_eq!(texts(&mut browser, "h3")[0], "Users");
    let mut browser = need!(open(&site, &format!("{MARCH} -A project30 -u idler")));
    assert_eq!(texts(&mut browser, "h3")[0], "The jobs that wasted most by cost");
    assert_eq!(texts(&mut browser, "h3")[1], "All jobs the latest first");
    assert_eq!(texts(&mut browser, "nav, td a"), json!([]), "a page in a file has no links");
}

#[test]
fn a_saved_page_has_the_worst_jobs_of_a_user_who_wasted_most_in_many_small_ones() {
    // With many runs the store goes by its index of waste, which lacks those under an hour.
    for (small_runs, minutes) in [(100, 120), (2600, 120), (2600, 50)] {
        let idle = |id, user: &str, minutes: i64| {
            Job::new(id, user, user, 0, 0).with(|job| {
                job.busy_percent = Some(0);
                job.facts.end_s = Some(job.facts.start_s + 60 * minutes);
            })
        };
        let large = (1..=30).map(|id| idle(id, &format!("user{id}"), 600));
        let small =
            (0..small_runs).map(|at| idle(1000 + at, "student", minutes + i64::from(at == 7)));
        let site = Site::new(&Vec::from_iter(large.chain(small)));
        let page = site.sh(&format!("gpuacct db rebuild >&2; gpuacct {MARCH} --html -")).ok();
        assert_says(&page, ">job1007<");
    }
}

#[test]
fn a_broken_mapping_takes_away_only_projects_and_departments() {
    let site =
        Site::new(&[Job::new(1, "alice", "physics", 0, 9).with(|it| it.busy_percent = Some(0))]);
    site.configure("timezone = 'UTC'\n[billing]\nmapping = 'payers.csv'\nbudgets = 'missing.csv'");
    let page = site.sh(&format!("echo 'nonsense' > payers.csv; gpuacct {MARCH} --html -")).ok();
    for part in
        ["Projects and departments are left out", "payers.csv", ">physics<", ">alice<", ">job1<"]
    {
        assert_says(&page, part);
    }
}

#[test]
fn the_names_and_counts_of_a_served_page_lead_to_their_jobs_in_the_same_period() {
    let site = busy_site();
    let request = "REQUEST_METHOD=GET PATH_INFO=/dashboard QUERY_STRING=month=2026-03";
    let page = site.sh(&format!("{request} gpuacct web")).ok().replace("&#38;", "&");
    for address in [
        "/jobs?",
        "/jobs?node=n60&",
        "/jobs?card=GPU-2&",
        "/jobs?user=idler&finding=never-used&",
        "/jobs?cluster=lab&node=n1&finding=hardware-fault&",
        "/dashboard?project=project30&",
        "/job/6?",
    ] {
        assert_says(&page, &format!("href=\"{address}month=2026-03\""));
    }
}
