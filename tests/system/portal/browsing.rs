//! Searching, paging and refreshing, in a real browser.

use std::sync::Arc;

use gpuacct_record::{FactsSource, Member, Record, Status};
use gpuacct_units::clock::now_ms;
use serde_json::json;

use super::server::{cgi, serve};
use super::{HOSTILE, follow, text};
use crate::support::browser::Browser;
use crate::support::records::{Job, Site};
use crate::support::*;

const LONG_NAME: &str = "a_very_long_job_name_resnet152_imagenet_lr0.001_bs256_seed41_cosine";

fn named(job: Job, name: &str) -> Job {
    job.with(|job| job.facts.name = Some(name.into()))
}

/// In March, bob has an early job, then 60 more, and then an array of 70 whose task 12 was idle.
fn busy_site() -> Arc<Site> {
    let mut jobs = vec![named(Job::new(9, "bob", "bio", 1, 1), LONG_NAME)];
    jobs.push(named(Job::new(10, "alice", "physics", 2, 1), HOSTILE));
    jobs.extend((100..160).map(|id| Job::new(id, "bob", "bio", id.into(), 1)));
    jobs.extend((0..70).map(|index| {
        Job::new(200 + index, "bob", "bio", 200, 1).with(|job| {
            job.facts.array = Some(Member { leader_id: 269, index });
            job.busy_percent = Some(if index == 12 { 0 } else { 90 });
        })
    }));
    Site::new(&jobs).into()
}

fn ids(browser: &mut Browser) -> Vec<String> {
    let ids = browser
        .eval("[...document.querySelectorAll('#jobs td:first-child')].map(it => it.innerText)");
    serde_json::from_value(ids).unwrap()
}

/// Fills in a form's fields and sends it, and waits for the next page.
fn send(browser: &mut Browser, form: &str, fields: &[(&str, &str)]) {
    browser.leave_by(&format!(
        "{{ const form = document.querySelector('{form}');
            for (const [name, value] of {}) form.elements[name].value = value;
            form.requestSubmit() }}",
        json!(fields)
    ));
}

#[test]
fn any_job_can_be_found_by_pages_filters_and_search_and_the_period_is_kept() {
    let site = busy_site();
    let base = serve(&site);
    let mut browser = need!(Browser::at(&format!("{base}/jobs?user=bob&month=2026-04")));
    assert_says(&text(&mut browser), "No job that you may see matches.");

    assert_says(&follow(&mut browser, "‹ Previous"), "70 COMPLETED");
    let first = ids(&mut browser);
    assert_eq!((first.len(), &*first[0], &*first[1]), (50, "269 (70 tasks)", "159"));
    let last = follow(&mut browser, "Older jobs ›");
    assert!(last.contains(LONG_NAME) && !last.contains("Older jobs"), "{last}");
    assert_eq!(ids(&mut browser).len(), 12);

    follow(&mut browser, "Back to the latest");
    assert_says(&follow(&mut browser, "70 COMPLETED"), "Tasks of array 269");
    assert_eq!(ids(&mut browser).len(), 50);
    send(&mut browser, "#filters form", &[("finding", "never-used")]);
    assert_eq!(ids(&mut browser), ["269_12"]);

    let search = |browser: &mut Browser, words| send(browser, "[role=search]", &[("q", words)]);
    search(&mut browser, " 269_12");
    assert_eq!(browser.eval("location.href"), format!("{base}/job/269_12?month=2026-03"));
    search(&mut browser, "SEED41");
    assert_eq!(ids(&mut browser), ["9"]);
    search(&mut browser, HOSTILE);
    assert_eq!(ids(&mut browser), ["10"]);
    assert_eq!(browser.eval("document.images.length"), 0);
    search(&mut browser, "4711");
    assert_says(&text(&mut browser), "No job that you may see matches.");

    follow(&mut browser, "Find jobs");
    send(&mut browser, "#range form", &[("from", "2026-03-01"), ("to", "2026-03-02")]);
    assert_eq!(ids(&mut browser), ["10", "9"]);
    assert_says(&follow(&mut browser, "Next ›"), "from 2026-03-03 to 2026-03-04");

    follow(&mut browser, "‹ Previous");
    browser.eval("document.querySelector('#jobs th').focus()");
    browser.press("Enter");
    assert_eq!(ids(&mut browser), ["9", "10"]);
    browser.leave_by("location.reload()");
    assert_eq!(ids(&mut browser), ["9", "10"], "the order is lost");
}

/// Job `id` runs, and its node last told of it `age_s` ago.
fn running(id: u32, busy_percent: u64, age_s: i64, start_s: i64) -> Vec<Record> {
    let end_s = now_ms() / 1000 - age_s;
    let job = Job::new(id, "bob", "bio", 0, 1).with(|job| {
        (job.facts.start_s, job.facts.end_s) = (start_s, Some(end_s));
        job.busy_percent = Some(busy_percent);
    });
    let mut records = job.records();
    for record in &mut records {
        match record {
            Record::Segment(it) => {
                (it.status, it.revision) = (Status::Running, (end_s - start_s) as u32)
            }
            Record::Job(it) => {
                (it.end_s, it.state, it.source) = (None, None, FactsSource::Squeue);
                it.observed_ms = start_s * 1000;
            }
            _ => {}
        }
    }
    records
}

/// Moves the page's clock on by 30 s.
fn pass_half_a_minute(browser: &mut Browser) {
    browser.eval("{ const now = Date.now; Date.now = () => now() + 30000 }");
}

/// Waits until the page's script has certainly had a turn, and returns how many requests it has made.
fn requests_after_a_while(browser: &mut Browser) -> usize {
    browser.eval("window.hasWaited = false; setTimeout(() => hasWaited = true, 2500)");
    wait_until("the page's timer", || browser.eval("hasWaited") == true);
    browser.requests() - 1
}

#[test]
fn a_live_page_refreshes_in_place_and_says_when_it_cannot() {
    let site = Arc::new(Site::new(&[]));
    let start_s = now_ms() / 1000 - 7200;
    site.ingest(&Vec::from_iter((1..40).flat_map(|id| running(id, id.into(), 900, start_s))));
    let base = serve(&site);
    let mut browser = need!(Browser::at(&format!("{base}/jobs")));
    let shown = text(&mut browser);
    assert_says(&shown, "The newest data is from 15 minutes ago");
    assert_says(&shown, "RUNNING, but no data for 15 minutes");

    browser.resize(390, 720);
    browser.eval(
        "document.querySelector('#jobs th:nth-child(3)').click();
         filters.open = true;
         filters.querySelector('[name=node]').value = 'half typed';
         document.querySelector('#jobs a[href$=\"/job/20\"]').focus();
         document.querySelector('#jobs .scroll').scrollLeft = 120",
    );
    let state = "[filters.open, filters.querySelector('[name=node]').value, document.activeElement.href,
        Math.round(document.activeElement.getBoundingClientRect().top / 4), document.querySelector('#jobs .scroll').scrollLeft]";
    let before = browser.eval(state);
    assert_eq!(ids(&mut browser)[..2], ["39", "38"]);
    assert_eq!((&before[4], browser.eval("scrollY > 300")), (&json!(120), json!(true)));

    site.ingest(&[running(1, 95, 0, start_s), running(77, 80, 0, start_s)].concat());
    browser.set_hidden(true);
    pass_half_a_minute(&mut browser);
    assert_eq!(requests_after_a_while(&mut browser), 0);
    browser.set_hidden(false);
    wait_until("the refresh", || ids(&mut browser)[..3] == ["1", "77", "39"]);
    assert_eq!(browser.eval(state), before);
    assert_says(browser.eval("live.innerText").as_str().unwrap(), "second");

    // It stands for a collector that closes each connection.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!("[collector]\nurl = 'http://{}'", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    std::fs::write(site.path("gpuacct.toml"), config).unwrap();
    pass_half_a_minute(&mut browser);
    wait_until("the warning", || text(&mut browser).contains("The collector does not answer."));
    assert_eq!(ids(&mut browser).len(), 40);
    site.configure("timezone = 'UTC'");
    pass_half_a_minute(&mut browser);
    wait_until("the warning to go", || !text(&mut browser).contains("does not answer"));

    browser.go(&format!("{base}/job/1"));
    pass_half_a_minute(&mut browser);
    wait_until("the job's page to refresh", || browser.requests() > 1);

    site.sh("gpuacct job 1 --html page.html").ok();
    browser.go(&format!("file://{}", site.path("page.html").display()));
    pass_half_a_minute(&mut browser);
    assert_eq!(requests_after_a_while(&mut browser), 0);
}

#[test]
fn a_mistake_in_one_file_takes_away_only_the_part_that_needs_it() {
    let site = busy_site();
    site.configure("timezone = 'UTC'\n[billing]\nmapping = 'payers.csv'\nbudgets = 'awards.csv'");
    let payers = "account,project,department,from,until\nphysics,Quarks,Matter,,\n\
                  bio,Genomes,Early,,2026-03-01\nbio,Genomes,Life,2026-03-02,\n";
    let awards = "account,from,until,gpu hours\nbio,2020-01-01,2199-01-01,4321\n";
    let page = |path, query| {
        let page = cgi(&site, path, &format!("month=2026-03&{query}"));
        assert!(page.starts_with("Status: 200"), "{path}: {page}");
        page
    };
    let write = |name, text: &str| std::fs::write(site.path(name), text).unwrap();
    write("payers.csv", payers);
    write("awards.csv", &format!("{awards}physics,soon,later,1\n"));
    let projects = page("/projects", "");
    assert!(
        projects.contains("Genomes") && projects.contains("budgets cannot be shown"),
        "{projects}"
    );
    for path in ["/jobs", "/dashboard"] {
        let matter = page(path, "department=matter");
        assert!(matter.contains("alice") && !matter.contains("bob"), "{matter}");
    }
    let early = page("/jobs", "department=Early");
    assert!(early.contains(LONG_NAME) && !early.contains("job100"), "{early}");

    write("awards.csv", awards);
    write("payers.csv", "nonsense\n1\n");
    for words in ["physics", "table of projects", "4,321"] {
        assert_says(&page("/projects", ""), words);
    }
    assert_says(&page("/dashboard", ""), "Projects and departments are left out");
    assert_says(&page("/jobs", ""), "70 COMPLETED");
    assert_says(&page("/job/9", ""), LONG_NAME);
}

#[test]
fn a_job_leads_to_its_array_its_other_attempts_and_its_names_and_keeps_the_period() {
    let site = busy_site();
    site.add(&[Job::new(212, "bob", "bio", 210, 1).with(|job| {
        job.facts.array = Some(Member { leader_id: 269, index: 12 });
        job.facts.restart_count = Some(1);
    })]);
    let mut browser = need!(Browser::at(&format!("{}/job/269?month=2026-03", serve(&site))));
    assert_says(&follow(&mut browser, "269_12"), "No GPU was used");
    assert_says(&follow(&mut browser, "2 (COMPLETED)"), "Job 269_12, attempt 2");
    let names = "[...document.querySelectorAll('.about a')].map(it => it.pathname + it.search)";
    let expected = ["user=bob", "account=bio", "cluster=lab", "partition=main", "node=n1"];
    let mut expected = Vec::from_iter(expected.map(|it| format!("/jobs?{it}&month=2026-03")));
    expected.push("/job/269?month=2026-03".into());
    let found: Vec<String> = serde_json::from_value(browser.eval(names)).unwrap();
    assert!(
        found.len() == 6 && found.iter().zip(&expected).all(|(it, end)| it.ends_with(end)),
        "{found:?}"
    );
    follow(&mut browser, "269");
    follow(&mut browser, "1 run");
    assert_eq!(ids(&mut browser), ["269_12"]);
}
