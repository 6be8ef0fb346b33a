//! The mapping and the awards: their columns, and files that are not what they should be.

use serde_json::json;

use crate::support::records::{Job, Site};
use crate::support::*;

const MARCH: &str = "gpuacct chargeback -a --month 2026-03";

/// Physics has 40 GPU-hours on north and 10 on south, and Acme 10 on north, at 1 EUR each.
fn site(mapping: &str, awards: &str) -> Site {
    let site = Site::new(&[]);
    site.configure(
        "timezone = 'UTC'\n[billing]\ncurrency = 'EUR'\nmapping = 'map.csv'\nbudgets = 'awards.csv'
        rate = [{ per_gpu_hour = 1 }]",
    );
    let job = |id, account, cluster: &str, hours| {
        Job::new(id, "alice", account, 0, hours).with(|job| job.facts.cluster = cluster.into())
    };
    site.add(&[
        job(1, "physics", "north", 40),
        job(2, "physics", "south", 10),
        job(3, "acme", "north", 10),
    ]);
    write(&site, "map.csv", mapping);
    write(&site, "awards.csv", awards);
    site
}

fn write(site: &Site, name: &str, text: &str) {
    std::fs::write(site.path(name), text).unwrap();
}

#[test]
fn a_cluster_narrows_a_row_of_either_file_and_a_partition_is_refused() {
    let site = site(
        "account,cluster,project,email\nphysics,,Own,\nphysics,south,Grant,pi@example.org\nacme,,Acme,",
        "account,cluster,from,until,gpu hours\nphysics,north,2026-01-01,9999-12-31,100\n\
        physics,south,2026-01-01,9999-12-31,12",
    );
    let by_project = format!("{MARCH} --by project --totals -n -o project,amount");
    assert_eq!(site.sh(&by_project).ok(), "Acme,10.00\nGrant,10.00\nOwn,40.00\n");
    let budget =
        |flags| site.sh(&format!("gpuacct budget -P -n -o cluster,limit,used {flags}")).ok();
    assert_eq!(budget(""), "north|100|40\nsouth|12|10\n");
    assert_eq!(budget("--project grant"), "south|12|10\n");
    assert_says(&site.sh("gpuacct budget").ok(), "Cluster");
    let mails = site.sh("gpuacct notify --only budgets").ok();
    assert_eq!(mails.matches("Subject: ").count(), 1);
    assert_says(&mails, "To: pi@example.org");
    assert_says(&mails, "12 GPU-hours on south");

    write(&site, "map.csv", "account,partition,project\nacme,,Acme\nphysics,gpulong,Grant");
    site.sh(&format!("{by_project} --close --force")).fails(1, "line 3: the column `partition`");
}

#[test]
fn other_columns_of_the_mapping_are_printed_as_text_and_frozen_with_their_month() {
    let site = site(
        "account,project,Cost Centre Code,reason,class\nphysics,P,=1+1,\"\u{1b}[2Jwhy\",Firm\nacme,A,0042,,",
        "",
    );
    let plain = site.sh(MARCH).ok();
    assert!(!plain.contains("0042"));
    let named =
        format!("{MARCH} --totals -o 'account,Cost Centre Code,mapping_reason,class,amount'");
    let printed = site.sh(&named).ok();
    assert!(printed.starts_with(
        "account,cost_centre_code,mapping_reason,class,amount\nacme,0042,,,10.00\nphysics,'=1+1,"
    ));
    assert!(printed.ends_with("why,firm,50.00\n") && !printed.contains('\u{1b}'), "{printed}");
    site.sh(&format!("{MARCH} -o +grant")).fails(2, "cost_centre_code");

    site.sh(&format!("{MARCH} --close --force")).ok();
    write(&site, "map.csv", "account,project,grant\nphysics,P,new\nacme,A,");
    assert_eq!((site.sh(MARCH).ok(), site.sh(&named).ok()), (plain, printed));
    let rows =
        site.sh(&format!("{MARCH} --detail --json -o +grant,cost_centre_code")).json()["rows"]
            .take();
    assert_eq!(column(&rows, "grant"), json!([null, null, null]));
    assert_eq!(column(&rows, "cost_centre_code"), json!(["0042", "=1+1", "=1+1"]));
}

#[test]
fn two_equal_awards_are_two_rows_that_overlap() {
    let row = |grant| format!("\nphysics,{grant},2026-01-01,2199-12-31,45,EU");
    let awards = format!("account,grant,from,until,gpu hours,source{}{}", row("A-1"), row("B-2"));
    let site = site("account,project\nphysics,P", &awards);
    let ran = site.sh("gpuacct budget -P -n -o grant,limit,source,award_source,overlaps");
    assert_eq!(ran.stdout, "A-1|45|award|EU|true\nB-2|45|award|EU|true\n");
    ran.succeeds_saying(
        "overlap others, and each counts all the use: physics on line 2, physics on line 3",
    );
    let rows = site.sh("gpuacct budget --json").json()["rows"].take();
    assert_eq!(column(&rows, "grant"), json!(["A-1", "B-2"]));
    assert!(!site.sh("gpuacct budget --csv").ok().contains("A-1"));
    site.sh("gpuacct budget -A acme -o +grant").ok();
    let mails = site.sh("gpuacct notify --only budgets").ok();
    assert_eq!(mails.matches("overlaps").count(), 1);
}

#[test]
fn a_fifo_or_a_directory_is_refused_at_once() {
    let site = site("", "");
    for make in ["mkfifo", "mkdir"] {
        site.sh(&format!("rm -r map.csv awards.csv && {make} map.csv awards.csv")).ok();
        site.sh(MARCH).fails(1, "map.csv: it is not a regular file");
        site.sh("gpuacct budget").fails(1, "awards.csv: it is not a regular file");
    }
}

#[test]
fn a_config_of_countless_tables_is_refused_before_it_is_parsed() {
    let site = Site::new(&[]);
    site.configure(&format!("x = [{}]", "{a=1},".repeat(100_001)));
    site.sh(MARCH).fails(1, "limit of 100000 brackets and dots");
}
