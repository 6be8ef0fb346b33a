//! A figure has one value wherever it is shown, and says how much of its GPU time it covers.

use std::collections::BTreeMap;

use fastrand::Rng;
use gpuacct_record::{Device, InventoryItem, Member, NodeReport, Record, SharesPerCard, Status};
use gpuacct_slurm::sacct::jobstats::{self, NodeStats, Stats};
use gpuacct_store::{Access, Store};
use gpuacct_units::clock;
use serde_json::{Value, json};

use crate::support::records::{HOUR_S, Job, MARCH_S, Site};
use crate::support::*;

const PRICED: &str =
    "timezone = 'UTC'\n[billing]\ncurrency = 'EUR'\npue = 1\ngrid_gco2e_per_kwh = 500\n";
const RATE: &str = "rate = [{ per_gpu_hour = 2, per_kwh = 1 }]\n";
const MARCH: &str = "-a --month 2026-03";
const AWARDS: &str = "account,from,until,amount\na,2026-03-01,2026-03-31,900";
const LABEL: &str = "at today's prices, before allowances and credits";

fn site(jobs: &[Job], billing: &str) -> Site {
    let site = Site::new(jobs);
    site.configure(&format!("{PRICED}{billing}"));
    site
}

fn unmeasured(job: Job) -> Job {
    job.with(|job| job.busy_percent = None)
}

/// Text on one line, as it was before it was wrapped.
fn unwrapped(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// The words of a page, without its tags.
fn words(html: &str) -> String {
    let body = html.split_once("</style>").unwrap().1.replace("&#39;", "'");
    unwrapped(
        &Vec::from_iter(body.split('<').filter_map(|it| Some(it.split_once('>')?.1))).join(" "),
    )
}

fn page(site: &Site, command: &str) -> String {
    words(&site.sh(&format!("gpuacct {command} --html -")).ok())
}

/// The first number after `label`.
#[track_caller]
fn number_after(text: &str, label: &str) -> f64 {
    let rest = text.split_once(label).unwrap_or_else(|| panic!("`{label}` is not in:\n{text}")).1;
    let digits = rest.trim_start_matches(|c: char| !c.is_ascii_digit());
    let digits = digits.split(|c: char| !c.is_ascii_digit() && !".,".contains(c)).next().unwrap();
    digits.trim_end_matches(['.', ',']).replace(',', "").parse().unwrap()
}

/// Midnight on the Monday of the week that `notify` reports on.
fn last_monday_s() -> i64 {
    let day = (clock::now_ms() / 1000 - HOUR_S) / (24 * HOUR_S);
    (day - (day + 3) % 7 - 7) * 24 * HOUR_S
}

/// The true figures of one user, by the names of their fields.
type Figures = BTreeMap<&'static str, f64>;

/// Some jobs of last week, of a user whose account has the same name, and their true figures.
fn random_user(seed: u32) -> (String, Vec<Job>, Figures) {
    let (name, mut rng) = (format!("u{seed}"), Rng::with_seed(seed.into()));
    let monday_h = (last_monday_s() - MARCH_S) / HOUR_S;
    let mut jobs = Vec::new();
    let [mut all, mut measured, mut busy, mut wasted] = [0.0; 4];
    for position in 0..rng.u32(2..7) {
        // The first job is always measured, and always wasteful.
        let choices = [Some(0), Some(10), Some(90), None];
        let busy_percent = choices[rng.usize(..if position == 0 { 2 } else { 4 })];
        let (hours, gpus) = (rng.i64(10..20), rng.u32(1..4));
        let job =
            Job::new(100 * seed + position + 1, &name, &name, monday_h + rng.i64(0..140), hours);
        jobs.push(job.with(|job| (job.gpus, job.busy_percent) = (gpus, busy_percent)));
        let gpu_hours = hours as f64 * f64::from(gpus);
        all += gpu_hours;
        if let Some(percent) = busy_percent {
            let own_busy = gpu_hours * percent as f64 / 100.0;
            measured += gpu_hours;
            busy += own_busy;
            wasted += if percent < 90 { gpu_hours - own_busy } else { 0.0 };
        }
    }
    let figures = Figures::from([
        ("gpu_hours", all),
        ("gpu_util_percent", 100.0 * busy / measured),
        ("energy_kwh", measured / 10.0),
        ("activity_coverage_percent", 100.0 * measured / all),
        ("energy_coverage_percent", 100.0 * measured / all),
        ("cost", 2.0 * all + measured / 10.0),
        ("wasted_gpu_hours", wasted),
        ("wasted_cost", 2.1 * wasted),
        ("wasted_percent", 100.0 * wasted / measured),
    ]);
    (name, jobs, figures)
}

/// Asserts that an interface shows the true figures, as closely as it rounds them.
#[track_caller]
fn assert_agrees(
    interface: &str,
    shown: impl IntoIterator<Item = (&'static str, f64)>,
    truth: &Figures,
) {
    for (field, value) in shown {
        let tolerance = if field.ends_with("percent") { 0.051 } else { 0.0051 };
        let expected = truth[field];
        assert!(
            (value - expected).abs() <= tolerance,
            "{interface}: {field} is {value}, not {expected}"
        );
    }
}

/// Asks `command` for its one row as a table, as CSV and as JSON.
fn assert_formats_agree(site: &Site, command: &str, fields: &[&'static str], truth: &Figures) {
    let is_partial = truth["energy_coverage_percent"] < 100.0;
    for format in ["--table", "--csv", "--json"] {
        let command = format!("gpuacct {command} -n {format} -o {}", fields.join(","));
        let ran = site.sh(&command);
        assert_eq!(ran.stderr.contains("was measured for"), is_partial, "{command}: {ran:#?}");
        let values = match format {
            "--json" => {
                let row = ran.json()["rows"][0].take();
                Vec::from_iter(fields.iter().map(|field| number_after(&row[field].to_string(), "")))
            }
            _ => {
                let text = ran.ok();
                assert_eq!(text.contains('≥'), is_partial && format == "--table", "{text}");
                text.replace(',', " ").split_whitespace().map(|it| number_after(it, "")).collect()
            }
        };
        assert_eq!(values.len(), fields.len(), "{command}");
        assert_agrees(&command, fields.iter().copied().zip(values), truth);
    }
}

const USERS: std::ops::Range<u32> = 0..6;

#[test]
fn every_interface_gives_the_same_figures_with_their_coverage() {
    let users = Vec::from_iter(USERS.map(random_user));
    let site = site(&Vec::from_iter(users.iter().flat_map(|user| user.1.clone())), RATE);
    let database = rusqlite::Connection::open(site.path("gpuacct.db")).unwrap();
    let mails = unwrapped(&site.sh("gpuacct notify --only digest").ok());
    let mut partial_users = 0;
    for (name, _, truth) in &users {
        let coverage = truth["energy_coverage_percent"];
        partial_users += u32::from(coverage < 100.0);
        let whose = format!("-u {name} -S now-20days");
        let of_use = [
            "gpu_hours",
            "gpu_util_percent",
            "energy_kwh",
            "cost",
            "activity_coverage_percent",
            "energy_coverage_percent",
        ];
        assert_formats_agree(&site, &format!("report {whose}"), &of_use, truth);
        let of_waste = ["wasted_gpu_hours", "wasted_cost", "wasted_percent"];
        assert_formats_agree(&site, &format!("underused --by user {whose}"), &of_waste, truth);

        let listed = site.sh(&format!("gpuacct jobs {whose} --json")).json();
        let total =
            of_use.map(|field| (field, number_after(&listed["total"][field].to_string(), "")));
        assert_agrees("jobs", total, truth);
        let ids = Vec::from_iter(
            listed["rows"].as_array().unwrap().iter().map(|it| it["job_id"].as_str().unwrap()),
        );
        let in_full = site.sh(&format!("gpuacct job {} --json", ids.join(" "))).json();
        let findings = in_full["rows"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it["findings"].as_array().unwrap());
        let costs = findings
            .filter(|it| it["is_waste"] == true)
            .map(|it| number_after(&it["cost"].to_string(), ""));
        assert_agrees("job", [("wasted_cost", costs.sum())], truth);

        let dashboard = page(&site, &format!("dashboard {whose}"));
        let tiles = [
            ("gpu_hours", " GPU-hours "),
            ("gpu_util_percent", " Efficiency "),
            ("energy_kwh", " Energy "),
            ("cost", " Cost "),
            ("wasted_cost", " Waste "),
        ];
        assert_agrees(
            "page",
            tiles.map(|(field, label)| (field, number_after(&dashboard, label))),
            truth,
        );
        let digest = mails.split("To: ").find(|mail| mail.starts_with(name.as_str())).unwrap();
        let phrases = [
            ("gpu_hours", " held "),
            ("cost", "GPU-hours, "),
            ("gpu_util_percent", "Efficiency was"),
            ("energy_kwh", "GPUs used"),
            ("wasted_gpu_hours", "Wasted:"),
        ];
        assert_agrees(
            "mail",
            phrases.map(|(field, label)| (field, number_after(digest, label))),
            truth,
        );
        for text in [&*dashboard, digest] {
            assert_says(text, LABEL);
            assert_eq!(
                text.contains(&format!("measured for {coverage:.1}% of the GPU-hours")),
                coverage < 100.0,
                "{text}"
            );
        }

        let sql = "SELECT sum(gpu_seconds) / 3600, 100 * sum(busy_gpu_seconds) / sum(measured_gpu_seconds),
            sum(energy_joules) / 3.6e6, 100 * sum(energy_measured_gpu_seconds) / sum(gpu_seconds),
            (SELECT sum(activity_coverage_percent * gpu_seconds) / sum(gpu_seconds) FROM jobs WHERE user = ?1)
            FROM usage WHERE user = ?1";
        let fields = [
            "gpu_hours",
            "gpu_util_percent",
            "energy_kwh",
            "energy_coverage_percent",
            "activity_coverage_percent",
        ];
        let values: [f64; 5] = database
            .query_row(sql, [name], |row| Ok([0, 1, 2, 3, 4].map(|at| row.get_unwrap(at))))
            .unwrap();
        assert_agrees("SQL", fields.into_iter().zip(values), truth);
    }
    assert!((1..USERS.end).contains(&partial_users), "the seeds must give both kinds of user");
}

#[test]
fn the_metrics_give_those_figures_too() {
    let cluster =
        cluster!["--collector", "--toml", "metrics = true", "--toml", "metrics_accounts = true"];
    let users = Vec::from_iter(USERS.map(random_user));
    let records = Vec::from_iter(users.iter().flat_map(|user| &user.1).flat_map(Job::records));
    let mut store =
        Store::open_for_writing(&cluster.path("data/gpuacct.db"), Access::Owner).unwrap();
    assert!(store.ingest(&records).unwrap().iter().all(Result::is_ok));
    let scrape = || cluster.sh("root", "curl -sf http://127.0.0.1:6840/metrics");
    let page = wait_for("the counters", || Some(scrape()).filter(|page| page.contains("\"u0\"")));
    for (name, _, truth) in &users {
        let counter = |metric: &str| {
            let is_own = |line: &&str| {
                line.starts_with(&format!("gpuacct_{metric}_total"))
                    && line.contains(&format!("\"{name}\""))
            };
            number_after(page.lines().find(is_own).unwrap(), "} ")
        };
        let (all, measured) = (counter("gpu_seconds"), counter("measured_gpu_seconds"));
        let shown = [
            ("gpu_hours", all / 3600.0),
            ("gpu_util_percent", 100.0 * counter("busy_gpu_seconds") / measured),
            ("energy_kwh", counter("energy_joules") / 3.6e6),
            ("activity_coverage_percent", 100.0 * measured / all),
            ("energy_coverage_percent", 100.0 * counter("energy_measured_gpu_seconds") / all),
        ];
        assert_agrees("/metrics", shown, truth);
    }
}

#[test]
fn unmeasured_hours_are_neither_clean_nor_free_of_waste() {
    let idle = Job::new(1, "al", "a", 0, 10).with(|job| job.busy_percent = Some(0));
    let site = site(
        &[
            idle,
            unmeasured(Job::new(2, "al", "a", 20, 90)),
            unmeasured(Job::new(3, "bo", "b", 0, 5)),
        ],
        RATE,
    );
    let dashboard = page(&site, "dashboard -A a --month 2026-03");
    for part in [
        "at least 1.00 kWh at least 0.50 kg CO2e; measured for 10.0% of the GPU-hours",
        "at least 21.00 EUR 100.0% of the GPU-hours that were measured",
        "Waste in the others is unknown",
    ] {
        assert_says(&dashboard, part);
    }
    let csv = site.sh(&format!("gpuacct report {MARCH} -A a --csv"));
    assert!(!csv.stdout.contains("energy_coverage"));
    csv.succeeds_saying("Energy was measured for 10.0% of the GPU-hours");
    let only_hours = site.sh(&format!("gpuacct report {MARCH} --csv -o user,gpu_hours"));
    assert_eq!(only_hours.stderr, "");
    for command in ["report", "jobs", "fleet", "fleet --by day", "underused", "jobs --finding any"]
    {
        assert_says(
            &unwrapped(&site.sh(&format!("gpuacct {command} {MARCH}")).ok()),
            "was measured for 9.5% of the GPU-hours",
        );
    }
    std::fs::write(site.path("awards.csv"), AWARDS).unwrap();
    site.configure(&format!("{PRICED}{RATE}budgets = 'awards.csv'"));
    site.sh("gpuacct budget --csv").succeeds_saying("in 1 row (10.0%). Costs include no energy");
    let compared = site.sh("gpuacct compare 1 2").ok();
    assert_says(&compared, "Job 2: 0.0% of the GPU time was measured");

    let unknown = site.sh(&format!("gpuacct underused {MARCH} -A b --json"));
    assert_says(&unknown.stderr, "waste is unknown");
    assert_eq!(unknown.json()["total"]["wasted_gpu_seconds"], Value::Null);
    let listed = site.sh(&format!("gpuacct jobs {MARCH} -A b -o findings --json")).json();
    assert_eq!(listed["rows"], json!([{"findings": null}]));
}

#[test]
fn an_array_says_how_much_of_it_its_totals_cover() {
    let task = |index| {
        Job::new(10 + index, "al", "a", 0, 10)
            .with(|job| job.facts.array = Some(Member { leader_id: 10, index }))
    };
    let site = site(&[task(0), unmeasured(task(1))], RATE);
    site.ingest(&[Record::Job(task(2).facts)]);
    let left_out = "without 1 run of unknown GPU time";
    let shown = unwrapped(&site.sh("gpuacct job 10").ok());
    for part in [
        "at least 5.00 GPU-hours idle",
        "CO2e at least 0.50 kg",
        "50.0% of the GPU time was measured",
        left_out,
    ] {
        assert_says(&shown, part);
    }
    assert_says(&page(&site, "job 10"), &format!("at least 5.00 idle; {left_out}"));
    assert_eq!(
        site.sh("gpuacct job 10 --json").json()["arrays"][0]["energy_coverage_percent"],
        50.0
    );
}

#[test]
fn a_finding_has_one_price_whatever_the_power_and_the_rates() {
    // It works on its first day, and then idles at a lower power.
    let job = Job::new(1, "al", "a", 0, 48);
    let [Record::Segment(whole), facts] = <[Record; 2]>::try_from(job.records()).unwrap() else {
        panic!()
    };
    let day = |position: u32, busy_ms, watts| {
        let mut segment = whole.clone();
        segment.start_ms += i64::from(position) * 86_400_000;
        segment.end_ms = segment.start_ms + 86_400_000;
        (segment.index, segment.revision) = (position, position + 1);
        Record::Segment(segment.watched(busy_ms, Some(watts)))
    };
    let site = site(&[], RATE);
    site.ingest(&[day(0, 21_600_000, 400), day(1, 0, 100), facts]);
    let costs = || {
        let job = site.sh("gpuacct job 1 --json").json();
        let listed = site.sh(&format!("gpuacct underused {MARCH} --json")).json();
        [
            &job["rows"][0]["findings"][0]["cost"],
            &listed["rows"][0]["wasted_cost"],
            &listed["total"]["wasted_cost"],
        ]
        .map(Value::clone)
    };
    // 42 idle hours at the job's mean of 2 + 0.25 kWh.
    assert_eq!(costs(), ["94.50"; 3]);
    site.configure(&format!(
        "{PRICED}rate = [{{ per_gpu_hour = 1 }}, {{ per_gpu_hour = 3, from = 2026-03-02 }}]"
    ));
    assert_eq!(costs(), ["90.00"; 3]);

    // Each of two projects has the waste of its own day.
    std::fs::write(
        site.path("map.csv"),
        "account,from,until,project\na,,2026-03-01,Old\na,2026-03-02,,New",
    )
    .unwrap();
    site.configure(&format!("{PRICED}{RATE}mapping = 'map.csv'"));
    let hours = |choice| {
        site.sh(&format!("gpuacct underused {MARCH} {choice} --csv -n -o wasted_gpu_hours")).ok()
    };
    assert_eq!(
        ["--by project", "--project New", "--project Old"].map(hours),
        ["24\n18\n", "24\n", "18\n"]
    );
}

#[test]
fn the_main_cause_is_the_one_that_cost_most() {
    let cheap = Job::new(1, "al", "a", 0, 20).with(|job| job.busy_percent = Some(0));
    let dear = Job::new(2, "al", "a", 0, 10)
        .with(|job| (job.gpu_type, job.busy_percent) = ("h100", Some(10)));
    let site = site(
        &[cheap, dear],
        "rate = [{ per_gpu_hour = 1 }, { gpu_type = 'h100', per_gpu_hour = 9 }]",
    );
    let cause = site.sh(&format!("gpuacct underused {MARCH} --by user --csv -n -o cause")).ok();
    assert_eq!(cause, "low-utilization\n");
    assert_says(
        &page(&site, &format!("dashboard {MARCH}")),
        "80.2% of the wasted money: “Idle most of the time”",
    );
}

#[test]
fn a_cost_says_what_it_is_and_why_it_is_missing() {
    let site = site(&[Job::new(1, "al", "a", 0, 10)], RATE);
    for command in ["job 1", &format!("report {MARCH}"), &format!("jobs {MARCH} -o +cost")] {
        assert_says(&unwrapped(&site.sh(&format!("gpuacct {command}")).ok()), LABEL);
    }
    assert_says(&page(&site, "job 1"), &format!("Cost 21.00 EUR {LABEL}"));
    site.configure(&format!("{PRICED}rate = [{{ gpu_type = 'h100', per_gpu_hour = 9 }}]"));
    assert_says(
        &page(&site, &format!("dashboard {MARCH}")),
        "Cost - unknown: some usage has no price",
    );
    site.sh(&format!("gpuacct report {MARCH} --csv")).succeeds_saying("has no price");
}

#[test]
fn the_dashboard_of_a_node_tells_its_own_hours_from_those_of_its_jobs() {
    let spread = Job::new(1, "al", "a", 0, 10).with(|job| {
        (job.gpus, job.busy_percent, job.facts.node_list) = (2, None, Some("n[1-2]".into()));
    });
    let dashboard = page(&site(&[spread], RATE), "dashboard -N n1 --month 2026-03");
    assert_says(&dashboard, "20.00 in 1 job; whole jobs, of which 10.00 on these nodes");
}

#[test]
fn running_now_has_the_whole_job_and_a_clipped_row_says_so() {
    let start_h = (clock::now_ms() / 1000 - MARCH_S) / HOUR_S - 240;
    let uid = rustix::process::getuid().as_raw();
    let mut records =
        Job::new(7, "al", "a", start_h, 240).with(|job| job.facts.uid = Some(uid)).records();
    let [Record::Segment(segment), Record::Job(facts)] = &mut records[..] else { panic!() };
    (segment.status, facts.observed_ms) = (Status::Running, segment.end_ms);
    (facts.end_s, facts.state) = (None, None);
    let site = site(&[], RATE);
    site.ingest(&records);
    let start =
        words(&site.sh("REQUEST_METHOD=GET PATH_INFO=/ QUERY_STRING=days=7 gpuacct web").ok());
    let (running, recent) = start.split_once("Recent jobs").unwrap();
    assert_says(running, " 240.00 504.00 ");
    assert!(!running.contains("partly outside"));
    assert_says(recent, "1 job ran partly outside this window: 7.");
    site.sh("gpuacct jobs -S now-2days --csv").succeeds_saying("partly outside");
}

#[test]
fn the_page_of_projects_has_every_budget_that_the_command_has() {
    let site = site(&[Job::new(1, "al", "a", 0, 500)], &format!("{RATE}budgets = 'awards.csv'"));
    std::fs::write(site.path("awards.csv"), AWARDS).unwrap();
    std::fs::write(site.path("sshare"), "#!/bin/sh\necho 'other||gres/gpu=120000|gres/gpu=60'")
        .unwrap();
    let run = |command| site.sh(&format!("chmod +x sshare; PATH=$PWD:$PATH {command}")).ok();
    assert_eq!(run("gpuacct budget --csv -n -o account,left"), "a,-150.00\nother,1999\n");
    let projects = words(&run("REQUEST_METHOD=GET PATH_INFO=/projects gpuacct web"));
    for part in
        ["116.7% Ended overdrawn −150.00", "other GPU-hours, Slurm", "1,999.00 1.00 2,000.00"]
    {
        assert_says(&projects, part);
    }
    let others =
        "\nnext,2190-01-01,2190-12-31,5\nnow,2020-01-01,2189-12-31,5\nold,2020-01-01,2020-12-31,5";
    std::fs::write(site.path("awards.csv"), format!("{AWARDS}{others}")).unwrap();
    let projects = words(&run("REQUEST_METHOD=GET PATH_INFO=/projects gpuacct web"));
    let rows = [" a EUR", "other GPU-hours", "now EUR", "next EUR", "old EUR"];
    assert!(rows.map(|row| projects.find(row).expect(row)).is_sorted(), "{projects}");
}

#[test]
fn a_statement_shows_its_rounding_and_its_page_keeps_its_notes() {
    let third = |id, user| unmeasured(Job::new(id, user, "a", 0, 1));
    let failed =
        Job::new(5, "al", "a", 0, 4).with(|job| job.facts.state = Some("NODE_FAIL".into()));
    let jobs = [third(1, "al"), third(2, "bo"), Job::new(4, "cy", "stray", 0, 1), failed];
    let site = site(
        &jobs,
        "mapping = 'map.csv'\nexempt_states = ['NODE_FAIL']\nrate = [{ per_gpu_hour = '0.333', per_kwh = 1 }]",
    );
    std::fs::write(site.path("map.csv"), "account,user,project\na,,Host\na,bo,Guest").unwrap();
    let lines =
        site.sh(&format!("gpuacct chargeback {MARCH} -A a --by project -n -o amount,calculation"));
    assert_eq!(lines.ok(), "0.34,1 GPU-h x 0.333 + 0.01 (rounding)\n0.33,1 GPU-h x 0.333\n");

    let statement = |flags| site.sh(&format!("gpuacct chargeback {MARCH} {flags}"));
    let html = statement("--html -");
    assert_eq!(html.stderr, statement("").stderr);
    assert_eq!(html.stderr.lines().count(), 3, "{}", html.stderr);
    let pages = Vec::from_iter(
        html.stdout.split("<article").skip(1).map(|it| words(&format!("</style><a{it}"))),
    );
    let notes = [
        "(rounding)",
        "Energy was not measured for 1.00 GPU-hours",
        "4.00 GPU-hours of jobs in exempt",
        "not in the mapping",
    ];
    let has = Vec::from_iter(pages.iter().map(|page| notes.map(|note| page.contains(note))));
    assert_eq!(
        has,
        [[true, true, false, false], [false, true, true, false], [false, false, false, true]]
    );
    assert!(!statement("--project Guest").stderr.contains("exempt"));

    statement("--close --force").ok();
    let database = rusqlite::Connection::open(site.path("gpuacct.db")).unwrap();
    let sql = "SELECT sum(unmeasured_gpu_hours) FROM billed";
    assert_eq!(database.query_row(sql, [], |row| row.get::<_, f64>(0)).unwrap(), 2.0);
}

/// Writes a dump of jobs of ten hours, each with its node, its GRES and its AdminComment.
fn dump(site: &Site, jobs: &[[&str; 3]]) {
    let mut text =
        "JobID|Cluster|User|Account|State|Start|End|NodeList|AllocTRES|AdminComment\n".to_owned();
    for ([node, gres, comment], id) in jobs.iter().zip(1..) {
        let end_s = MARCH_S + 10 * HOUR_S;
        text +=
            &format!("{id}|lab|al|a|COMPLETED|{MARCH_S}|{end_s}|{node}|cpu=1,{gres}|{comment}\n");
    }
    std::fs::write(site.path("dump"), text).unwrap();
}

#[test]
fn imported_shares_are_billed_if_their_size_is_known_and_named_if_not() {
    let site = site(&[], "budgets = 'awards.csv'\nrate = [{ per_gpu_hour = 2 }]");
    std::fs::write(site.path("awards.csv"), AWARDS).unwrap();
    let card = InventoryItem {
        number: Some(0),
        gpu_type: Some("a100".into()),
        device: Device { uuid: "GPU-1".into(), ..Device::default() },
        shares: SharesPerCard { shards: Some(8), mps: None },
    };
    let (cluster, node) = ("lab".into(), "n1".into());
    site.ingest(&[Record::Node(NodeReport {
        cluster,
        node,
        observed_ms: MARCH_S * 1000,
        gpus: vec![card],
    })]);
    dump(
        &site,
        &[
            ["n1", "gres/shard=2", ""],
            ["n2", "gres/shard=4", ""],
            ["n1", "gres/mps=50", ""],
            ["n1", "mem=1G", ""],
        ],
    );
    let imported = site.sh("gpuacct import dump");
    assert_says(
        &imported.stdout,
        "3 runs added, 0 updated, 0 unchanged; also read: 1 job without GPUs",
    );
    imported.succeeds_saying("job 2 held gres/shard=4, whose part of a card is unknown");

    let named = "2 jobs with shards or MPS whose share of a card is unknown (2, 3)";
    let bill =
        || site.sh(&format!("gpuacct chargeback {MARCH} --detail -n -o job_id,gpu_type,amount"));
    assert_eq!(bill().stdout, "1,a100,5.00\n");
    bill().succeeds_saying(named);
    site.sh(&format!("gpuacct report {MARCH} --csv")).succeeds_saying(named);
    for command in ["chargeback", "dashboard"] {
        assert_says(&page(&site, &format!("{command} {MARCH}")), named);
    }
    site.sh(&format!("gpuacct chargeback {MARCH} --close")).fails(1, named);
    site.sh("gpuacct budget").succeeds_saying("The use of a leaves out 2 jobs");

    site.sh("gpuacct import dump --shards-per-gpu 8 --mps-per-gpu 100").ok();
    assert_says(&site.sh("gpuacct import dump").ok(), "3 unchanged");
    assert_eq!(bill().stdout, "2,,10.00\n3,,10.00\n1,a100,5.00\n");
    site.sh(&format!("gpuacct chargeback {MARCH} --close --dry-run")).ok();
    site.sh("gpuacct import --undo 3 && gpuacct import --undo 2").ok();
    bill().succeeds_saying(named);
}

#[test]
fn reconcile_sizes_a_shard_job_that_no_node_measured_by_the_cards_that_the_node_lists() {
    let cluster = cluster![
        "--dbd",
        "--gres",
        "gpu:1,shard:4",
        "--gres-conf",
        "Name=gpu File=@DEV@/nvidia0",
        "--gres-conf",
        "Name=shard Count=4",
        "--conf",
        "AccountingStorageTRES=gres/gpu,gres/shard"
    ];
    let plugstack = cluster.edit("etc/plugstack.conf", "optional", "# optional");
    cluster.sh("bob", "srun -w n1 --gres=shard:3 sleep 2");
    cluster.await_state("1", "COMPLETED");
    cluster.write("etc/plugstack.conf", &plugstack);
    cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=shard:1", "sleep 2"));
    cluster.await_inventory();
    let rows = wait_for("sacct to have both jobs", || {
        cluster.sh("root", "gpuacct reconcile");
        let rows = cluster.gpuacct("jobs -a -S now-1hour --json").json()["rows"].take();
        (column(&rows, "state") == json!(["COMPLETED", "COMPLETED"])).then_some(rows)
    });
    assert_eq!(column(&rows, "gpu_count"), json!([0.75, 0.25]));
    for row in rows.as_array().unwrap() {
        assert_near(
            &row["gpu_seconds"],
            number(&row["gpu_count"]) * number(&row["elapsed_seconds"]),
            0.01,
        );
    }
}

#[test]
fn an_imported_job_with_half_its_gpus_at_zero_has_unused_gpus() {
    let gpu_utilization = [(0, 90.0), (1, 90.0), (2, 0.0), (3, 0.0)].into();
    let nodes = [("n1".into(), NodeStats { gpu_utilization, ..NodeStats::default() })].into();
    let summary = jobstats::write(&Stats { gpus: 4, total_time: 10 * HOUR_S, nodes }).unwrap();
    let site = site(&[], RATE);
    dump(&site, &[["n1", "gres/gpu=4", &summary]]);
    site.sh("gpuacct import dump").ok();
    let shown = page(&site, "job 1");
    for part in [
        "20.00 GPU-hours, 40.00 EUR wasted 2 of 4 GPUs never did any work.",
        "Not judged in full",
        "22.00 idle",
    ] {
        assert_says(&shown, part);
    }
    let listed = site.sh(&format!("gpuacct underused {MARCH} --csv -n -o causes,wasted_gpu_hours"));
    assert_eq!(listed.ok(), "unused-gpus,20\n");
}
