//! `gpuacct db merge`, on the released formats and on files that are not what they should be.

use std::fs;
use std::process::Stdio;

use gpuacct_store::{Access, Store};

use crate::promises::{assert_answers_as_then, formats, unpacked};
use crate::support::records::{Job, Site};
use crate::support::*;

const LISTING: &str = "gpuacct jobs -a -S 2026-03-01 -E 2027-01-01 --json";

fn job(job_id: u32) -> Job {
    Job::new(job_id, "alice", "physics", job_id.into(), 1)
}

fn job_count(site: &Site) -> usize {
    site.sh(LISTING).json()["rows"].as_array().unwrap().len()
}

#[test]
fn every_released_database_gives_its_old_answers_after_a_merge_into_an_empty_one() {
    for format in formats() {
        let site = unpacked(&format);
        let sum = site.sh("mv gpuacct.db old.db; sha256sum old.db*").ok();
        let tried = site.sh("gpuacct db merge --dry-run old.db").ok();
        assert!(!site.path("gpuacct.db").exists());
        let merged = site.sh("gpuacct db merge old.db").ok();
        assert_says(
            &merged,
            "runs added, 0 updated, 0 unchanged; 1 closed month taken over (2026-03)",
        );
        assert_says(&tried, merged.trim());
        assert_says(&site.sh("gpuacct db merge old.db").ok(), "old.db: 0 runs added, 0 updated");
        assert_answers_as_then(&format, &site);
        assert_eq!(site.sh("sha256sum old.db*").ok(), sum);
    }
}

#[test]
fn a_log_that_was_never_checkpointed_is_read_whole_and_no_file_changes() {
    let source = Site::new(&[job(1)]);
    let mut writer = Store::open_for_writing(&source.path("gpuacct.db"), Access::Everyone).unwrap();
    writer.ingest(&job(2).records()).unwrap();
    assert!(source.path("gpuacct.db-wal").metadata().unwrap().len() > 0);
    let folder = source.path("").display().to_string();
    // In use, as a crash leaves it, and copied without its -shm file.
    for prepare in ["ln -s $from old", "cp -r $from old", "cp -r $from old; rm old/*-shm"] {
        let site = Site::new(&[]);
        let state = "sha256sum old/*; stat -c %y old/*";
        let before = site.sh(&format!("from={folder}; {prepare}; {state}")).ok();
        assert_says(&site.sh("gpuacct db merge old/gpuacct.db").ok(), "2 runs added");
        assert_eq!(site.sh(state).ok(), before, "{prepare}");
        assert_eq!(site.sh(LISTING).json()["rows"], source.sh(LISTING).json()["rows"]);
    }
}

#[test]
fn a_wrong_file_changes_nothing_and_the_database_itself_is_passed_over() {
    let (site, source) = (Site::new(&[job(1)]), Site::new(&[job(2)]));
    fs::copy(source.path("gpuacct.db"), site.path("good.db")).unwrap();
    fs::copy(source.path("gpuacct.db"), site.path("newer.db")).unwrap();
    let newer = rusqlite::Connection::open(site.path("newer.db")).unwrap();
    newer.pragma_update(None, "user_version", 999).unwrap();
    drop(newer);
    site.sh("touch empty.db; mkfifo fifo; ln -s gpuacct.db link.db").ok();
    for (file, saying) in [
        ("typo.db", "there is no database at typo.db; check the name"),
        ("gpuacct.toml", "is not a gpuacct database"),
        ("empty.db", "is not a gpuacct database"),
        ("fifo", "cannot read fifo: it is not a file"),
        ("newer.db", "is from a newer release (format 999)"),
    ] {
        site.sh(&format!("gpuacct db merge good.db {file}")).fails(1, saying);
    }
    assert_eq!(job_count(&site), 1);
    assert_says(
        &site.sh("gpuacct db merge link.db good.db").ok(),
        "link.db: it is this database itself",
    );
    assert_eq!(job_count(&site), 2);
}

#[test]
fn a_damaged_run_is_named_and_the_others_are_merged() {
    let (site, source) = (Site::new(&[]), Site::new(&[job(1), job(2)]));
    let damaged = rusqlite::Connection::open(source.path("gpuacct.db")).unwrap();
    damaged.execute("UPDATE run SET summary = '{' WHERE job_id = 1", []).unwrap();
    let merge = format!("gpuacct db merge {}", source.path("gpuacct.db").display());
    site.sh(&merge).fails(1, "the records of job 1 are damaged");
    assert_eq!(job_count(&site), 1);
}

#[test]
fn a_merge_that_is_killed_is_finished_by_the_next() {
    let (site, source) = (Site::new(&[]), Site::new(&Vec::from_iter((1..=2_000).map(job))));
    let merge = format!("exec gpuacct db merge {}", source.path("gpuacct.db").display());
    let mut first = site.command(&merge).stdout(Stdio::null()).spawn().unwrap();
    wait_until("the first runs", || job_count(&site) > 0);
    first.kill().and_then(|()| first.wait()).unwrap();
    site.sh(&merge).ok();
    site.sh("gpuacct db check").ok();
    assert_eq!(site.sh(LISTING).json()["rows"], source.sh(LISTING).json()["rows"]);
}
