//! What all commands share: periods, filters, dry runs, and advice when a report is empty.

use crate::queries::with_history;
use crate::support::records::{Job, Site};
use crate::support::*;

const RATE: &str = "[[billing.rate]]\nper_gpu_hour = 1";

/// Each job is a power of two hours long, so a sum says which jobs it has.
fn site_with_projects() -> Site {
    let jobs = [
        ("al", "lab", None),
        ("Cy", "LAB", None),
        ("cy", "lab", Some("EU")),
        ("al", "lab", Some("eu")),
        ("al", "lab", Some("other")),
        ("di", "bio", None),
        ("di", "solo", None),
        ("", "lab", None),
    ];
    let job = |((user, account, wckey), id): ((&str, &str, Option<&str>), u32)| {
        Job::new(id, user, account, 0, 1 << (id - 1)).with(|job| {
            job.facts.user.take_if(|name| name.is_empty());
            job.facts.wckey = wckey.map(Into::into);
        })
    };
    let site = Site::new(&Vec::from_iter(jobs.into_iter().zip(1..).map(job)));
    let mapping = "account,user,wckey,project\nlab,,,Tokamak\nlab,cy,,Guests\n\
        lab,,eu,\"Grant, EU\"\nlab,cy,eu,Tokamak\nbio,,,Guests\n";
    std::fs::write(site.path("payers.csv"), mapping).unwrap();
    site.configure(&format!(
        "timezone = 'UTC'\n[billing]\nmapping = 'payers.csv'\nyear_starts = 7\n{RATE}"
    ));
    site
}

#[test]
fn a_project_has_the_same_jobs_in_every_report() {
    let site = site_with_projects();
    for step in ["true", "gpuacct db rebuild", "gpuacct chargeback --month 2026-03 --close --force"]
    {
        site.sh(step).ok();
        for (projects, hours) in [
            ("tokamak", 1 + 4 + 16 + 128),
            ("Guests", 2 + 32),
            ("Grant, EU", 8),
            ("solo", 64),
            ("solo,guests", 64 + 2 + 32),
        ] {
            for report in ["jobs", "report", "fleet", "chargeback"] {
                let words = format!("gpuacct {report} -a --month 2026-03 --project '{projects}'");
                let total = &site.sh(&format!("{words} --json")).json()["total"];
                assert_eq!(number(&total["gpu_seconds"]), f64::from(hours * 3600), "{words}");
            }
        }
        site.sh("gpuacct report -a --month 2026-03 --project lab")
            .succeeds_saying("To list the projects");
    }
}

#[test]
fn an_award_belongs_to_its_accounts_own_project() {
    let site = site_with_projects();
    let awards = ["lab", "bio", "solo"].map(|name| format!("{name},2026-01-01,2026-12-31,9\n"));
    std::fs::write(
        site.path("awards.csv"),
        format!("account,from,until,gpu hours\n{}", awards.concat()),
    )
    .unwrap();
    site.configure("[billing]\nmapping = 'payers.csv'\nbudgets = 'awards.csv'");
    let accounts = site.sh("gpuacct budget --project guests,solo -nPo account | sort").ok();
    assert_eq!(accounts, "bio\nsolo\n");
}

#[test]
fn every_report_counts_a_year_from_the_fiscal_years_start() {
    let site = site_with_projects();
    for report in ["jobs", "report", "fleet", "chargeback"] {
        for (period, hours) in [
            ("--year 2025", 255),
            ("--year 2026", 0),
            ("--quarter 2026-Q1", 255),
            ("--quarter 2026-Q2", 0),
        ] {
            let total = &site.sh(&format!("gpuacct {report} -a {period} --json")).json()["total"];
            let seconds = total["gpu_seconds"].as_f64().unwrap_or_default();
            assert_eq!(seconds, f64::from(hours * 3600), "{report} {period}");
        }
    }
}

#[test]
fn a_period_or_a_filter_that_cannot_apply_is_refused() {
    let site = site_with_projects();
    for (words, reason) in [
        ("top --year 2026", "only this moment"),
        ("budget -u al", "all of an account's jobs"),
        ("chargeback -S 2026-03", "whole months"),
        ("report --month 2026", "--year 2026"),
        ("chargeback --month 2026-03 --project solo --close", "leave the filters out"),
        ("reclaim -A lab", "for --history and --what-if"),
        ("reclaim --enforce --month 2026-03", "for --history and --what-if"),
        ("credit -A lab --amount 1 --reason x --year 2026", "one month's statement"),
        ("credit --list -M lab", "cannot be used with"),
    ] {
        site.sh(&format!("gpuacct {words}")).fails(2, reason);
    }
}

#[test]
fn an_empty_report_says_when_the_last_job_was() {
    let site = site_with_projects();
    for report in [
        "jobs",
        "report",
        "underused",
        "fleet",
        "chargeback",
        "dashboard --html -",
        "reclaim --what-if",
    ] {
        let said = site.sh(&format!("gpuacct {report} -a 2>&1 | tr -s ' \n' ' '")).ok();
        assert_says(&said, "started at 2026-03-01 00:00; to see it, use --month 2026-03");
    }
    let without_waste = site.sh("gpuacct underused -a --month 2026-03");
    assert!(!without_waste.stderr.contains("last job"), "{without_waste:?}");
}

#[test]
fn gpus_are_places_in_both_job_and_jobs() {
    let site = Site::new(&[Job::new(1, "al", "lab", 0, 1).with(|job| job.gpus = 2)]);
    for command in ["job", "jobs"] {
        let printed = site.sh(&format!("gpuacct {command} 1 -nPo gpus,gpu_count")).ok();
        assert_eq!(printed, "n1:0,n1:1|2\n");
    }
}

#[test]
fn a_dry_run_of_an_undo_counts_what_the_undo_does() {
    let site = Site::new(&[Job::new(1, "al", "lab", 0, 1)]);
    let row = |id, account| {
        format!(
            "{id}|lab|al|{account}|COMPLETED|2026-03-01T00:00:00|2026-03-01T01:00:00|gres/gpu:a100=1\n"
        )
    };
    let header = "JobID|Cluster|User|Account|State|Start|End|AllocTRES\n";
    let first = [header, &row(1, "moved"), &row(2, "lab"), &row(3, "lab")].concat();
    std::fs::write(site.path("first"), first).unwrap();
    std::fs::write(site.path("second"), [header, &row(3, "lab")].concat()).unwrap();
    site.sh("gpuacct import first --timezone UTC && gpuacct import second").ok();
    let counts = "1 run removed, 1 put back as before, 1 kept";
    assert_says(&site.sh("gpuacct import --undo 1 --dry-run").ok(), counts);
    assert_says(&site.sh("gpuacct import --undo 1").ok(), counts);
    site.sh("gpuacct import --undo 1 --dry-run").fails(1, "undone already");
}

/// carol coordinates physics, which is all of Tokamak and a part of Shared.
#[test]
fn a_collector_keeps_projects_private_and_dry_runs_dry() {
    let toml = format!(
        "[collector.coordinators]\ncarol = ['physics']\n[billing]\nmapping = 'payers.csv'\n{RATE}"
    );
    let cluster = cluster!["--collector", "--toml", &toml];
    cluster.write(
        "etc/payers.csv",
        "account,user,project\nphysics,,Tokamak\nphysics,bob,Shared\nbiology,,Shared\n",
    );
    with_history(&cluster);
    for (user, project, ids, is_partial) in [
        ("carol", "--project tokamak", "1\n", false),
        ("carol", "-a --project Shared", "2\n", true),
        ("alice", "-a --project Shared", "", true),
        ("alice", "-a --project none", "", true),
    ] {
        for report in ["jobs", "chargeback --detail"] {
            let words = format!("gpuacct {report} --month 2026-03 {project} -nPo job_id");
            let ran = cluster.run(user, &words, &[]);
            assert_eq!(ran.stderr.contains("may be only part"), is_partial, "{user}: {words}");
            assert!(!ran.stderr.contains("last job"), "{ran:?}");
            assert_eq!(ran.ok(), ids, "{user}: {words}");
        }
    }
    cluster.run("carol", "gpuacct report", &[]).succeeds_saying("use -a --month 2026-03");
    cluster
        .run("carol", "gpuacct report -a --month 2026-03 --csv", &[])
        .succeeds_saying("This covers the jobs of user carol and of account physics.");

    cluster.sh("root", "gpuacct chargeback --month 2026-03 --close --dry-run");
    let tried = cluster.sh("root", "gpuacct credit --job 2 --reason x --dry-run");
    assert_says(&tried, "1.00 would come off the bill of physics");
    cluster.run("root", "gpuacct credit --list", &[]).succeeds_saying("there are no credits");
    cluster
        .run("root", "gpuacct chargeback --month 2026-03 --close", &[])
        .succeeds_saying("is now closed");
    let pass = cluster.run("root", "gpuacct reclaim --enforce --dry-run --json", &[]).json();
    assert_eq!(pass["enforced"], false);
}
