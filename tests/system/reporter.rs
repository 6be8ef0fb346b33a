//! The `gpuacct` command, on a made-up history.

use gpuacct_record::Record;
use serde_json::json;

use crate::support::records::{Job, Site};
use crate::support::*;

const MARCH: &str = "-a -S 2026-03-01 -E 2026-04-01";

fn history() -> Site {
    Site::new(&[
        Job::new(1, "alice", "physics", 0, 10)
            .with(|job| (job.gpus, job.busy_percent) = (4, Some(90))),
        // Two hours in March, and one in April.
        Job::new(2, "bob", "physics", 742, 3)
            .with(|job| (job.gpu_type, job.busy_percent) = ("t4", Some(0))),
        Job::new(3, "carol", "bio", 20, 8).with(|job| {
            (job.facts.state, job.facts.node_list) = (Some("FAILED".into()), Some("n2".into()));
            (job.facts.partition, job.facts.qos) = (Some("long".into()), Some("high".into()));
        }),
        Job::new(4, "carol", "bio", 30, 5)
            .with(|job| (job.busy_percent, job.facts.cluster) = (None, "far".into())),
    ])
}

#[test]
fn reports_add_up_by_any_keys_and_clip_jobs_to_the_window() {
    let site = history();
    let report = site.sh(&format!("gpuacct report {MARCH} --by account,gpu-type --json")).json();
    assert_eq!(report["schema"], 1);
    assert_eq!(column(&report["rows"], "gpu_type"), json!(["a100", "a100", "t4"]));
    assert_eq!(column(&report["rows"], "gpu_seconds"), json!([144_000.0, 46_800.0, 7200.0]));
    assert_eq!(column(&report["rows"], "gpu_util_percent"), json!([90.0, 50.0, 0.0]));
    let total = ["jobs", "gpu_util_percent", "energy_joules", "coverage_percent"]
        .map(|f| &report["total"][f]);
    assert_eq!(json!(total), json!([4, 80.0, 18e6, 90.909091]));

    for key in ["user", "project", "partition", "qos", "node", "cluster", "day", "month"] {
        let other = site.sh(&format!("gpuacct report {MARCH} --by {key} --json")).json();
        assert_eq!(other["total"], report["total"], "{key}");
        let sum: f64 =
            other["rows"].as_array().unwrap().iter().map(|row| number(&row["gpu_seconds"])).sum();
        assert_eq!(sum, 198_000.0, "{key}");
    }
    let months =
        site.sh("gpuacct report -u bob -S 2026-01-01 --by month -P -o month,gpu_hours,jobs").ok();
    assert_eq!(months, "month|gpu_hours|jobs\n2026-03|2|1\n2026-04|1|1\n");
}

#[test]
fn filters_and_sorting_follow_sacct() {
    let site = history();
    for (flags, ids) in [
        ("-u carol,bob", "3 4 2"),
        ("-a -A physics", "1 2"),
        ("-a -r long", "3"),
        ("-a -q high -X", "3"),
        ("-a -M far", "4"),
        ("-a -s F,to", "3"),
        ("-a -N n[2-9]", "3"),
        ("-j 2,4", "4 2"),
        ("-a --name job1", "1"),
        ("-a -E 2026-03-01T20:00", "1"),
        ("-a --sort gpu_util_percent", "1 3 2 4"),
        ("-a --sort +Efficiency", "2 3 1 4"),
        ("-a --sort -user,start", "3 4 2 1"),
    ] {
        let listed = site.sh(&format!("gpuacct jobs -S 03/01/26 {flags} -n -o JobID")).ok();
        assert_eq!(listed.trim().replace('\n', " "), ids, "{flags}");
    }
    assert_eq!(
        site.sh("gpuacct jobs -a -S 2026-03-01T10:00 -E 2026-03-01T20:00 --csv -n").ok(),
        ""
    );
}

#[test]
fn unknown_is_null_or_empty_or_a_dash_and_never_idle() {
    let site = history();
    let row = |format| {
        site.sh(&format!("gpuacct job 4 -n -o job_id,energy_joules,gpu_util_percent {format}")).ok()
    };
    assert_eq!([row("--csv"), row("--table")], ["4,,\n", "4  -  -\n"]);
    assert_says(&row("--json"), r#"{"job_id":"4","energy_joules":null,"gpu_util_percent":null}"#);
    site.configure("timezone = 'UTC'\n[findings]\nlow_utilization_percent = 100");
    let ranked = site.sh(&format!("gpuacct underused {MARCH} --json")).json();
    assert_eq!(column(&ranked["rows"], "job_id"), json!(["1", "3", "2"]));
    assert_eq!(column(&ranked["rows"], "idle_gpu_seconds"), json!([14_400.0, 14_400.0, 7200.0]));
}

#[test]
fn chargeback_prices_a_month_in_the_sites_zone() {
    let site = history();
    let unpriced = site.sh("gpuacct chargeback -a --month 2026-03");
    assert_says(&unpriced.stdout, "2026-03,physics,t4,2,0.2,,,0,\n");
    unpriced.succeeds_saying("no rates are configured");

    let a100 = "timezone = 'Europe/Oslo'\n[billing]\ncurrency = 'EUR'\n\
        [[billing.rate]]\ngpu_type = 'a100'\nfrom = 2026-01-01\nper_gpu_hour = '1.20'\nper_kwh = '0.25'\n";
    site.configure(a100);
    site.sh("gpuacct chargeback -a --month 2026-04")
        .fails(1, "no rate covers GPU type t4 on 2026-04-01");
    site.configure(&format!("{a100}[[billing.rate]]\nper_gpu_hour = '0.335'"));
    // Oslo's March ends two hours before UTC's.
    let march = site.sh("gpuacct chargeback -a --month 2026-03");
    assert_eq!(
        march.stdout,
        "period,account,gpu_type,gpu_hours,energy_kwh,amount,currency,unmeasured_gpu_hours,corrects\n\
         2026-03,bio,a100,13,0.8,15.80,EUR,5,\n2026-03,physics,a100,40,4,49.00,EUR,0,\n"
    );
    march.succeeds_saying("energy was not measured for 5.00 GPU-hours");
    assert_eq!(
        site.sh("gpuacct chargeback -a --month 2026-04 --json").json()["total"]["amount"],
        "1.01"
    );
}

#[test]
fn users_text_stays_text() {
    let name = "=cmd|' /C calc'!A0,\"\u{1b}]0;x\u{7}\n\u{9b}\u{202e}";
    let site = Site::new(&[
        Job::new(1, "alice", "@sum", 0, 1).with(|job| job.facts.name = Some(name.repeat(5)))
    ]);
    for words in
        ["job 1", "jobs -j 1", "jobs -j 1 --csv", "jobs -j 1 -P", "job 1 --json", "underused -j 1"]
    {
        let output = site.sh(&format!("gpuacct {words}")).ok();
        assert!(
            !output.contains(|c| c != '\n' && gpuacct_units::text::is_harmful(c)),
            "{words}: {output:?}"
        );
    }
    assert!(site.sh("gpuacct job 1").ok().lines().all(|line| line.chars().count() <= 80));
    assert_eq!(site.sh("gpuacct job 1 --json").json()["rows"][0]["name"], name.repeat(5));
    assert_eq!(site.sh("gpuacct jobs -j 1 -P -n -o name,account").ok().split('|').count(), 2);
    let text = site.sh("gpuacct jobs -j 1 --csv -o name,account").ok();
    let row = csv::Reader::from_reader(text.as_bytes()).records().next().unwrap().unwrap();
    assert!(row[0].starts_with("'=cmd") && &row[1] == "'@sum", "{row:?}");
    assert_eq!(site.sh("gpuacct jobs -S 2026-01-01 -u \"x') OR 1=1 --\" --csv -n").ok(), "");
}

#[test]
fn colour_is_for_terminals_and_a_closed_pipe_is_no_error() {
    let site =
        Site::new(&Vec::from_iter((1..6000).map(|id| Job::new(id, "alice", "physics", 0, 1))));
    let is_coloured = |script| site.sh(script).ok().contains('\u{1b}');
    assert!(is_coloured("CI= script -qec 'gpuacct job 1' /dev/null"));
    assert!(
        !is_coloured("NO_COLOR=1 script -qec 'gpuacct job 1' /dev/null")
            && !is_coloured("gpuacct job 1")
    );
    for format in ["--csv", "--json", "--table"] {
        site.sh(&format!("(gpuacct jobs {MARCH} {format}; echo status $? >&2) | head -1"))
            .succeeds_saying("status 0");
    }
    assert_eq!(
        site.sh(&format!("gpuacct jobs {MARCH} --csv -n -o job_id | sort -u | wc -l")).ok(),
        "5999\n"
    );
}

#[test]
fn a_closed_pipe_changes_no_exit_status_and_cuts_no_change_short() {
    let site = Site::new(&[Job::new(1, "alice", "physics", 0, 1)]);
    let unread = |script: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        Ran::of(site.command(script).stdout(writer))
    };
    for words in ["job 1", "job 1 --html -", "jobs -j 1", "fleet -S 2026-03-01", "db check"] {
        let ran = unread(&format!("gpuacct {words}"));
        assert_eq!((ran.status, ran.stderr.as_str()), (Some(0), ""), "{words}");
    }
    let dump = "JobID|Cluster|User|State|Start|End|AllocTRES
2|lab|bob|COMPLETED|2026-03-02T00:00:00|2026-03-02T01:00:00|gres/gpu=1
3|lab|bob|COMPLETED|never|2026-03-02T01:00:00|gres/gpu=1
";
    std::fs::write(site.path("dump"), dump).unwrap();
    unread("gpuacct import dump").fails(1, "bad row");
    unread("head -2 dump | gpuacct import -").ok();
    unread("gpuacct job 2 3").fails(1, "job 3 was not found");
    assert_eq!(unread("gpuacct --config missing.toml doctor").status, Some(1));
    unread("mkdir bin; ln -s /bin/false bin/sacct; PATH=$PWD/bin:$PATH gpuacct reconcile --csv")
        .fails(1, "sacct failed");
    site.sh("sqlite3 gpuacct.db 'UPDATE ledger SET busy_ms = 1'").ok();
    unread("gpuacct db check").fails(1, "db rebuild");
}

#[test]
fn filters_and_pipes_work_as_in_sacct() {
    let site = Site::new(&[
        Job::new(1, "alice", "physics", 0, 1),
        Job::new(2, "Alice", "Physics", 1, 1),
        Job::new(3, "bob", "biology", 48, 1),
    ]);
    let listed = |flags: &str| site.sh(&format!("gpuacct jobs -a -n -p -o job_id {flags}")).ok();
    assert_eq!(listed("-S 2026-03-01 -A PHYSICS -r Main -q NORMAL -M Lab"), "1|\n2|\n");
    assert_eq!(listed("-S 2026-03-01 --name JOB3 -M ALL"), "3|\n");
    assert_eq!(listed("-S 2026-03-01 -u alice"), "1|\n");
    assert_eq!(listed("-S 2026-03-01 -E 2026-03-02 -s R"), "1|\n2|\n");
    assert_eq!(listed("-S 2026-03-01 -s R"), "");

    let sums = || {
        ["report -S 2026-03-01 --by cluster", "chargeback --month 2026-03", "fleet -S 2026-03-01"]
            .map(|words| {
                let flags = "-a -A PHYSICS -r MAIN -M LAB --json";
                let total = site.sh(&format!("gpuacct {words} {flags}")).json()["total"].take();
                total
                    .get("gpu_seconds")
                    .map_or_else(|| number(&total["gpu_hours"]), |s| number(s) / 3600.0)
            })
    };
    assert_eq!(sums(), [2.0; 3]);
    site.sh("gpuacct db rebuild && gpuacct chargeback --month 2026-03 --close").ok();
    assert_eq!(sums(), [2.0; 3], "from rollups and a closed month");
}

#[test]
fn mistakes_and_empty_results_are_explained() {
    let site = history();
    site.sh("gpuacct jobs -a -S 2025-01-01 -E 2025-02-01 -A x").succeeds_saying(
        "no GPU jobs from 2025-01-01 00:00:00 to 2025-02-01 00:00:00 (UTC), account x",
    );
    site.sh("gpuacct job 1 99").fails(1, "job 99 was not found");
    site.sh("gpuacct job train").fails(2, "123_4");
    site.sh("gpuacct jobs -S lastweek").fails(2, "now-7days");
    site.sh("gpuacct jobs -E 2020-01-01").fails(2, "give an earlier -S");
    site.sh("gpuacct jobs -o colour").fails(2, "the fields are job_id");
    site.sh("gpuacct jobs -N 'n[1-99999999]'").fails(2, "100000 names");
    site.sh("gpuacct report --by colour").fails(2, "gpu-type");
    site.sh("gpuacct --db nothing.db jobs").fails(1, "there is no database at nothing.db");
    site.configure("\n[samplr]");
    site.sh("gpuacct jobs").fails(1, "gpuacct.toml, line 3: unknown key `samplr`");
}

#[test]
fn filters_ignore_case_in_any_alphabet() {
    let named = |id, account: &str| {
        Job::new(id, "alice", account, 0, 1).with(|job| job.facts.name = Some(account.into()))
    };
    let site = Site::new(&[named(1, "Økonomi"), named(2, "okonomi")]);
    for filter in ["-A øKONOMI", "--name øKONOMI", "--name 'ø*'"] {
        let ids = site.sh(&format!("gpuacct jobs -a --month 2026-03 -P -n -o job_id {filter}"));
        assert_eq!(ids.ok(), "1\n", "{filter}");
    }
}

#[test]
fn other_files_and_newer_databases_are_refused_untouched() {
    let site = history();
    site.sh("echo notes >text; sqlite3 other.db 'PRAGMA journal_mode=WAL; CREATE TABLE t(x)'
        cp gpuacct.db newer.db; sqlite3 newer.db 'PRAGMA user_version=999'")
        .ok();
    let state = || site.sh("ls; sha256sum text other.db newer.db").ok();
    let before = state();
    for (file, why) in [
        ("text", "not a gpuacct database"),
        ("other.db", "not a gpuacct database"),
        ("newer.db", "newer release"),
    ] {
        site.sh(&format!("gpuacct --db {file} jobs")).fails(1, why);
        let writer = gpuacct_store::Store::open_for_writing(
            &site.path(file),
            gpuacct_store::Access::Everyone,
        );
        assert_says(&writer.unwrap_err().to_string(), why);
    }
    assert_eq!(state(), before);
}

#[test]
fn the_sql_views_agree_with_the_reporter() {
    let site = history();
    let sql = |query: &str| site.sh(&format!("sqlite3 -readonly gpuacct.db \"{query}\"")).ok();
    assert_eq!(
        sql(
            "SELECT job_id, user, state, gpu_seconds, gpu_util_percent, coverage_percent FROM jobs WHERE account = 'bio' ORDER BY 1"
        ),
        "3|carol|FAILED|28800.0|50.0|100.0\n4|carol|COMPLETED|18000.0||0.0\n"
    );
    assert_eq!(sql("SELECT sum(energy_joules) FROM usage WHERE gpu_type = 't4'"), "1080000.0\n");
    assert_eq!(sql("SELECT count(*), max(uuid) FROM job_gpus WHERE job_id = '1'"), "4|GPU-3\n");
}

#[test]
fn store_records_answers_for_each_record_despite_a_typo_or_a_collector() {
    let site = Site::new(&[]);
    let good = Job::new(1, "alice", "physics", 0, 2).records();
    let invalid = Record::Job(Default::default());
    let input = [good[0].encode(), b"not a\nrecord\n".to_vec(), invalid.encode(), good[1].encode()];
    std::fs::write(site.path("records"), input.concat()).unwrap();
    let store = || site.sh("gpuacct --config gpuacct.toml store-records <records");

    site.configure(
        "[collector]\nurl = 'http://collector.invalid:6840'\n[billing]\ncurrrency = 'EUR'",
    );
    let outcomes = store().json();
    assert_eq!(outcomes.as_array().unwrap().len(), 4);
    assert_eq!([&outcomes[0], &outcomes[3]], ["stored", "stored"]);
    assert!(
        outcomes[1]["rejected"].is_string() && outcomes[2]["rejected"].is_string(),
        "{outcomes}"
    );
    assert_eq!(store().json(), outcomes);
    site.configure("");
    assert_eq!(site.sh("gpuacct job 1 -P -n -o user,gpu_hours").ok(), "alice|2\n");

    site.sh("rm gpuacct.db*; echo notes >gpuacct.db").ok();
    let failed = store();
    assert_eq!((&*failed.stdout, failed.stderr.lines().count()), ("", 1));
    failed.fails(1, "not a gpuacct database");
}
