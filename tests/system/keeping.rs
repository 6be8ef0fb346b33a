//! Nothing that was stored is lost: not by looking at it, copying it, moving it or repairing it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use gpuacct_store::{Access, Store};

use crate::promises::{formats, unpacked};
use crate::support::records::{Job, Site};
use crate::support::*;

/// Every command that has `--dry-run`, with arguments that make it try a change, and what it says.
const DRY_RUNS: [(&str, &str, &str); 14] = [
    ("chargeback", "-a --month 2026-04 --close --force", "2026-04 would be closed"),
    ("credit", "-A physics --amount 5 --reason x", "would come off the bill of physics"),
    ("db backup", "gpuacct.db.copy", "would copy"),
    ("db merge", "other.db", "0 runs added"),
    (
        "db prune",
        "--jobs 0d --timelines 0d --force",
        "gpuacct: this would lose the corrections of 2026-03",
    ),
    ("db rebuild", "", "would rebuild"),
    ("db restore", "other.db", "would replace"),
    ("db rollback", "", "there is no"),
    ("import", "dump", "1 run added"),
    ("nodes", "--repaired n1:0", "would be marked as repaired"),
    ("notify", "--send --only faults,digest", "would be sent"),
    // It needs Slurm, so `reclaim.rs` tries it further.
    ("reclaim", "--history", "no job was warned"),
    ("reconcile", "-S 2026-03-01", "1 run added"),
    // `setup.rs` tries it further.
    ("setup", "", "Nothing was changed"),
];

/// A sacct that has one new job, for `reconcile`.
const SACCT: &str = r#"while [ "$1" != --delimiter ]; do shift; done
echo '900|900|lab|bob|2|bio|gpu|normal||COMPLETED|0:0|1780000000|1780000000|1780000000|1780003600|00:00:00|60|n1|gres/gpu=1||x|3600' |
    awk -F'|' -v OFS="$2" '{ $1 = $1; print }'"#;

/// Puts a shell script in the site's `bin`.
fn add_program(site: &Site, name: &str, script: &str) {
    let write =
        format!("mkdir -p bin; printf '#!/bin/sh\\n%s\\n' \"$0\" >bin/{name}; chmod +x bin/*");
    Ran::of(site.command(&write).arg(script)).ok();
}

#[test]
fn a_dry_run_a_report_or_a_backup_changes_no_byte_of_any_released_format() {
    let reference = fs::read_to_string(repository().join("docs/commands.md")).unwrap();
    let sections = reference.split("\n## gpuacct ").skip(1);
    let mut offered = Vec::from_iter(
        sections.filter(|it| it.contains("`--dry-run`")).flat_map(|it| it.lines().next()),
    );
    offered.sort();
    assert_eq!(offered, DRY_RUNS.map(|(command, ..)| command));

    for format in formats() {
        let site = unpacked(&format);
        add_program(&site, "sacct", SACCT);
        let dump = "JobID|Cluster|User|State|Start|End|AllocTRES\n\
            900|lab|bob|COMPLETED|2026-06-01T00:00:00|2026-06-01T01:00:00|gres/gpu=1\n";
        fs::write(site.path("dump"), dump).unwrap();
        fs::copy(site.path("gpuacct.db"), site.path("other.db")).unwrap();
        let files = || site.sh("sha256sum gpuacct.db*").ok();
        let before = files();

        for (command, arguments, says) in DRY_RUNS {
            let script = format!(
                "PATH=bin:$PATH; SLURM_CONF=/dev/null gpuacct {command} {arguments} --dry-run 2>&1"
            );
            assert_says(&site.sh(&script).stdout, says);
        }
        for report in ["db check", "db backup copy.db", "import --list", "nodes", "notify"] {
            site.sh(&format!("gpuacct {report}")).ok();
        }
        let jobs = |file| site.sh(&format!("gpuacct --db {file} jobs -a -S 2026-01-01 -P")).ok();
        assert_says(&jobs("gpuacct.db"), "alice");
        assert_eq!(jobs("copy.db"), jobs("gpuacct.db"));
        assert_eq!(files(), before, "{}", format.display());

        let version = |file| site.sh(&format!("sqlite3 {file} 'PRAGMA user_version'")).ok();
        assert_eq!(version("copy.db"), version("gpuacct.db"));
    }
}

#[test]
fn upgrades_at_the_same_time_all_succeed_and_keep_a_copy_in_the_old_format() {
    let site = unpacked(&formats()[0]);
    let rebuild = || site.sh("gpuacct db rebuild").ok();
    std::thread::scope(|threads| drop([(); 4].map(|()| threads.spawn(rebuild))));
    let copy = "ls *.backup*; sqlite3 gpuacct.db.format3.backup 'PRAGMA user_version'";
    assert_eq!(site.sh(copy).ok(), "gpuacct.db.format3.backup\n3\n");
}

fn one_job() -> Site {
    Site::new(&[Job::new(1, "alice", "physics", 0, 2)])
}

#[test]
fn a_restored_backup_takes_writes_while_a_reader_that_came_first_is_reading() {
    let site = one_job();
    let modes = || site.sh("sqlite3 gpuacct.db 'PRAGMA journal_mode; PRAGMA auto_vacuum'").ok();
    let original = modes();
    site.sh("gpuacct db backup copy.db && rm gpuacct.db* && mv copy.db gpuacct.db").ok();
    assert_eq!(modes(), original);

    let mut sqlite = site.command("exec sqlite3 -readonly gpuacct.db");
    let mut reader = sqlite.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(reader.stdin.as_ref().unwrap(), "BEGIN; SELECT count(*) FROM jobs;").unwrap();
    let first_line = BufReader::new(reader.stdout.as_mut().unwrap()).lines().next();
    assert_eq!(first_line.unwrap().unwrap(), "1");
    site.add(&[Job::new(2, "bob", "physics", 0, 2)]);
    assert_eq!(site.sh("gpuacct db check").ok(), "ok: 2 runs checked\n");
    assert!(reader.wait().unwrap().success());
}

#[test]
fn a_backup_is_not_put_beside_the_log_of_another_database() {
    let site = one_job();
    site.sh("touch copy.db-wal; gpuacct db backup copy.db").fails(1, "copy.db-wal exists");
    site.sh("gpuacct db backup nowhere/copy.db")
        .fails(1, "cannot write the backup nowhere/copy.db");
    assert_eq!(site.sh("ls -d copy* nowhere*; true").ok(), "copy.db-wal\n");
}

#[test]
fn only_the_last_days_backups_are_kept_and_only_after_a_good_one() {
    let site = one_job();
    site.sh(
        "mkdir days; cd days; touch notes gpuacct-2026-03-0$(seq -s '.db gpuacct-2026-03-0' 3).db",
    )
    .ok();
    let listing = || site.sh("ls days | sed s/$(date -u +%F)/today/").ok();
    let before = listing();
    site.sh("gpuacct --db missing.db db backup --keep 2 days").fails(1, "no database");
    assert_says(&site.sh("gpuacct db backup --keep 2 days --dry-run").ok(), "would remove");
    assert_eq!(listing(), before);
    site.sh("touch days/gpuacct-2026-03-04.db.partial7; gpuacct db backup --keep 2 days && gpuacct db backup --keep 2 days").ok();
    assert_eq!(listing(), "gpuacct-2026-03-03.db\ngpuacct-today.db\nnotes\n");
}

#[test]
fn the_copies_outlive_a_loss_until_it_is_accepted() {
    let backup = "gpuacct db backup --keep 1 days";
    let site = closed_month();
    site.sh("gpuacct credit -A physics --amount 1 --reason x; gpuacct db backup whole.db").ok();
    site.sh("mkdir days; cp whole.db days/gpuacct-2026-03-01.db; touch days/gpuacct-2026-03-02.db")
        .ok();
    let copies = || site.sh("cksum days/*").ok();
    let before = copies();
    for (loss, what) in [
        ("DELETE FROM run WHERE job_id = 1", "1 job"),
        ("DELETE FROM stay", "2 jobs"),
        ("DELETE FROM statement", "1 closed month"),
    ] {
        site.sh(&format!("cp whole.db less.db; sqlite3 less.db '{loss}'; {backup} --db less.db"))
            .fails(1, what);
    }
    site.sh("rm gpuacct.db*").ok();
    site.add(&[Job::new(1, "carol", "physics", 900, 2)]);
    site.sh(backup).fails(1, "2 jobs, 1 closed month, 1 credit");
    site.sh(&format!("{backup} --accept-loss --dry-run")).ok();
    assert_eq!(copies(), before);

    site.sh(&format!("{backup} --accept-loss && {backup}")).ok();
    assert_eq!(site.sh("gpuacct --db days/*before-loss1.db db check").ok(), "ok: 2 runs checked\n");
}

#[test]
fn a_prune_an_undo_and_an_upgrade_are_no_loss() {
    let backup = "gpuacct db backup --keep 1 days";
    let site = one_job();
    let dump = "JobIDRaw|Cluster|User|Account|Start|End|State|AllocTRES\n\
        7|lab|bob|bio|2026-03-05T00:00:00|2026-03-05T01:00:00|COMPLETED|gres/gpu=1\n";
    fs::write(site.path("dump"), dump).unwrap();
    for change in ["import dump", "import --undo 1", "db prune --jobs 0d"] {
        site.sh(&format!("gpuacct {change} && {backup}")).ok();
    }
    assert_eq!(site.sh("gpuacct --db days/* db check").ok(), "ok: 0 runs checked\n");
    for format in formats() {
        let site = unpacked(&format);
        site.sh(&format!("{backup} && {backup} && gpuacct db rebuild && {backup}")).ok();
    }
}

#[test]
fn a_restore_takes_only_a_sound_backup_and_keeps_what_it_replaces() {
    let site = one_job();
    site.sh("gpuacct db backup good.db; touch empty.db; cp good.db bad.db").ok();
    site.sh("sqlite3 bad.db 'DELETE FROM gpu_segment'").ok();
    // The second job is only in the log, as after a crash.
    let mut store = Store::open_for_writing(&site.path("gpuacct.db"), Access::Owner).unwrap();
    store.ingest(&Job::new(2, "bob", "physics", 0, 2).records()).unwrap();
    site.sh("gpuacct db restore good.db").fails(1, "is in use");
    drop(store);
    for (file, why) in [
        ("bad.db", "it is damaged"),
        ("empty.db", "no database"),
        ("gpuacct.toml", "not a gpuacct database"),
        ("./gpuacct.db", "the database itself"),
    ] {
        site.sh(&format!("gpuacct db restore {file}")).fails(1, why);
    }
    let runs = |file: &str| site.sh(&format!("gpuacct --db {file} db check")).ok();
    assert_eq!(runs("gpuacct.db"), "ok: 2 runs checked\n");

    site.sh("chmod 640 gpuacct.db; gpuacct db restore good.db").ok();
    assert_eq!(runs("gpuacct.db"), "ok: 1 run checked\n");
    assert_eq!(runs("gpuacct.db.replaced-*[0-9]"), "ok: 2 runs checked\n");
    assert_eq!(site.sh("stat -c %a gpuacct.db gpuacct.db.replaced-*[0-9]").ok(), "640\n600\n");
    for loss in ["echo junk >gpuacct.db", "rm gpuacct.db"] {
        site.sh(&format!("rm *replaced*; {loss}; gpuacct db restore good.db")).ok();
        assert_eq!(runs("gpuacct.db"), "ok: 1 run checked\n");
    }
}

#[test]
fn a_rollback_brings_the_earlier_format_back_and_keeps_the_newer_jobs() {
    let site = unpacked(&formats()[1]);
    let dump =
        || site.sh("sqlite3 -readonly gpuacct.db 'PRAGMA user_version' 'SELECT * FROM jobs'").ok();
    let before = dump();
    site.sh("gpuacct db rollback").fails(1, "did not change the database's format");
    site.add(&[Job::new(900, "carol", "physics", 2000, 2)]);
    assert_ne!(dump(), before);
    assert_says(&site.sh("gpuacct db rollback").ok(), "install the earlier release");
    assert_eq!(dump(), before);
    assert_says(&site.sh("gpuacct --db gpuacct.db.replaced-*[0-9] job 900").ok(), "carol");
}

/// Two jobs in a month that is closed, with every kind of derived data.
fn closed_month() -> Site {
    let idle = Job::new(2, "bob", "bio", 0, 9).with(|job| job.busy_percent = Some(0));
    let site = Site::new(&[Job::new(1, "alice", "physics", 0, 2), idle]);
    site.configure("timezone = 'UTC'\n[[billing.rate]]\nper_gpu_hour = 1");
    site.sh("gpuacct chargeback -a --month 2026-03 --close && gpuacct db rebuild").ok();
    site
}

#[test]
fn wrong_derived_data_is_rebuilt_and_needs_no_backup() {
    let site = closed_month();
    let figures =
        "gpuacct report -a --month 2026-03 --by user -P; gpuacct underused -a --month 2026-03 -P
        gpuacct chargeback -a --month 2026-04; sqlite3 -readonly gpuacct.db 'SELECT * FROM billed'";
    let before = site.sh(figures).ok();
    for damage in [
        "UPDATE rollup SET cells = x'00'",
        "UPDATE rollup SET cells = 7",
        "UPDATE ledger SET allocated_ms = 1",
        "UPDATE ledger SET busy_ms = 'text'",
        "DELETE FROM ledger",
        "UPDATE run SET findings = 0, wasted = NULL",
        "UPDATE statement_line SET amount = '1.00'",
        "DELETE FROM statement_line",
    ] {
        let check = site.sh(&format!("sqlite3 gpuacct.db \"{damage}\" && gpuacct db check"));
        assert!(!check.stderr.contains("backup"), "{damage}: {check:?}");
        check.fails(1, "run `gpuacct db rebuild`");
        site.sh("gpuacct db rebuild && gpuacct db check").ok();
        assert_eq!(site.sh(figures).ok(), before, "{damage}");
    }
}

#[test]
fn damage_to_records_needs_a_backup_and_a_rebuild_does_not_hide_it() {
    for damage in [
        "DELETE FROM run WHERE job_id = 1",
        "DELETE FROM gpu_segment",
        "UPDATE device SET description = '{'",
        "UPDATE statement_item SET items = substr(items, 2)",
    ] {
        let site = closed_month();
        site.sh(&format!("sqlite3 gpuacct.db \"{damage}\"")).ok();
        site.sh("gpuacct db check").fails(1, "restore a backup");
        site.sh("gpuacct db rebuild; gpuacct db check").fails(1, "restore a backup");
    }
    let site = closed_month();
    let overwrite = "dd if=/dev/zero of=gpuacct.db bs=4096 seek=3 count=20 conv=notrunc";
    site.sh(&format!("{overwrite} && gpuacct db check")).fails(1, "restore a backup");
}
